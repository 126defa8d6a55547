"""What the steps that write shards share: their options, and their base class."""

import re
from typing import Any

import releasebuild.api as rb
from releasebuild.conventions.tensor_names import PRECISIONS

_FILE_NAME = re.compile(r"[^./\\\0-\x1f][^/\\\0-\x1f]*")

SHARD_OPTIONS: dict[str, Any] = {
    "drop": {
        "type": "array",
        "items": {"type": "string", "format": "pattern"},
        "default": [],
        "description": "Patterns of tensor names to leave out.",
    },
    "strip_prefix": {
        "type": "array",
        "items": {"type": "string", "minLength": 1},
        "default": [],
        "description": "Prefixes to remove from tensor names, such as `module.`.",
    },
    "rename": {
        "type": "array",
        "items": {"type": "array", "items": {"type": "string"}, "minItems": 2, "maxItems": 2},
        "default": [],
        "description": "Pairs of a regular expression and its replacement. They apply in order, after `strip_prefix`.",
    },
    "dtype": {
        "type": "string",
        "description": "Cast floats to `bf16`, `fp16` or `fp32`. torch's names work too. By default nothing is cast.",
    },
    "keep_dtype": {
        "type": "array",
        "items": {"type": "string", "format": "pattern"},
        "default": [],
        "description": "Patterns of tensor names that are not cast.",
    },
    "max_shard_size": {
        "format": "size",
        "default": "5GB",
        "description": "The largest size of a file, header included.",
    },
    "prefix": {
        "type": "string",
        "description": "How the file names start. By default `model`, or the source's name if loaders know it.",
    },
    "variant": {
        "type": "string",
        "description": "A word such as `fp16` in the file names. By default the source's. An empty one removes it.",
    },
    "manifest": {
        "type": "string",
        "description": "The manifest's file name. By default `reshard_manifest.json`, with the variant.",
    },
    "always_index": {
        "type": "boolean",
        "default": False,
        "description": "Write a numbered name and an index even for a single shard.",
    },
    "oversize": {
        "enum": ["refuse", "own-shard"],
        "default": "refuse",
        "description": "What to do with a tensor that does not fit in `max_shard_size`.",
    },
    "source": {
        "type": "array",
        "items": {"type": "string", "format": "pattern"},
        "minItems": 1,
        "description": "Patterns that pick checkpoints by the name of their index or file. By default all are picked.",
    },
    "sidecars": {
        "type": "boolean",
        "default": True,
        "description": "Copy the other inputs, except training state and the same weights in other formats.",
    },
    "card": {"type": "boolean", "default": True, "description": "Write a model card if no `README.md` is copied."},
    "kind": {
        "type": "string",
        "minLength": 1,
        "default": "checkpoint",
        "description": "What the weights are: the card's title, and a field of the manifest.",
    },
    "base_model": {"type": "string", "description": "The base model's name, for the card and the manifest."},
    "verify": {
        "type": "boolean",
        "default": True,
        "description": "Read every shard back and compare it with the source, tensor by tensor.",
    },
}

TORCH_OPTIONS: dict[str, Any] = {
    "select": {
        "type": ["string", "array"],
        "items": {"type": "string"},
        "description": "The key of the mapping to convert, such as `state_dict`. Needed if several hold tensors.",
    },
    "tied": {
        "enum": ["keep", "drop"],
        "default": "keep",
        "description": "For a tensor with several names: write it under each, or only under the first.",
    },
    **SHARD_OPTIONS,
}


class WeightsStep(rb.Step):
    """`run` imports the readers itself, so that a build with nothing to do does not load them."""

    produces = "folder"
    unique_names = True

    def configure(self, setup: rb.Setup) -> None:
        _check_options(setup)


def _check_options(setup: rb.Setup) -> None:
    check_file_names(setup.options.get("prefix", "model"), setup.options.get("variant", ""))
    if not _FILE_NAME.fullmatch(manifest := setup.options.get("manifest", "a.json")) or not manifest.endswith(".json"):
        raise rb.OptionError("manifest", "must be the name of a .json file, without a folder or a leading dot")
    if (dtype := setup.options.get("dtype", "fp32")).lower() not in PRECISIONS:
        raise rb.OptionError("dtype", f"must be bf16, fp16 or fp32, not {dtype!r}")
    for pattern, replacement in setup.options["rename"]:
        try:
            re.sub(pattern, replacement, "")
        except (re.error, IndexError, OverflowError) as error:
            hint = r"a replacement names a group as \1 or \g<name>; TOML keeps backslashes between single quotes"
            raise rb.OptionError(
                "rename", f"cannot turn '{pattern}' into '{replacement}': {error}", hint=hint
            ) from None


def check_file_names(prefix: str, variant: str) -> None:
    if not _FILE_NAME.fullmatch(prefix):
        raise rb.OptionError("prefix", "must be the start of a file name, without a folder or a leading dot")
    if not re.fullmatch(r"[\w-]*", variant, re.ASCII):
        raise rb.OptionError("variant", "may hold only letters, digits, - and _")

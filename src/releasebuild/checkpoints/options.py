"""What the steps that write shards share: their options, and their base class."""

import re
from typing import Any

import releasebuild.api as rb
from releasebuild.conventions.tensor_names import PRECISIONS

_FILE_NAME = re.compile(r"[^./\\\0-\x1f][^/\\\0-\x1f]*")
_STRING = {"type": "string"}
_PATTERN = {"type": "string", "format": "pattern"}


def _text(description: str, **schema: object) -> dict[str, object]:
    return {"type": "string", **schema, "description": description}


def _flag(default: bool, description: str) -> dict[str, object]:
    return {"type": "boolean", "default": default, "description": description}


def _list_of(items: object, description: str) -> dict[str, object]:
    return {"type": "array", "items": items, "default": [], "description": description}


def _choice(words: list[str], description: str) -> dict[str, object]:
    return {"enum": words, "default": words[0], "description": description}


SHARD_OPTIONS: dict[str, Any] = {
    "drop": _list_of(_PATTERN, "Patterns of tensor names to leave out."),
    "strip_prefix": _list_of({**_STRING, "minLength": 1}, "Prefixes to remove from tensor names, such as `module.`."),
    "rename": _list_of(
        {"type": "array", "items": _STRING, "minItems": 2, "maxItems": 2},
        "Pairs of a regular expression and its replacement. They apply in order, after `strip_prefix`.",
    ),
    "dtype": _text("Cast floats to `bf16`, `fp16` or `fp32`. torch's names work too. By default nothing is cast."),
    "keep_dtype": _list_of(_PATTERN, "Patterns of tensor names that are not cast."),
    "max_shard_size": {"format": "size", "default": "5GB", "description": "The largest size of a shard, with header."},
    "prefix": _text("How the file names start. By default `model`, or the source's name if loaders know it."),
    "variant": _text("A word such as `fp16` in the file names. By default the source's. An empty one removes it."),
    "manifest": _text("The manifest's file name. By default `reshard_manifest.json`, with the variant."),
    "always_index": _flag(False, "Write a numbered name and an index even for a single shard."),
    "oversize": _choice(["refuse", "own-shard"], "What to do with a tensor that does not fit in `max_shard_size`."),
    "source": {
        "type": "array",
        "items": _PATTERN,
        "minItems": 1,
        "description": "Patterns that pick checkpoints by the name of their index or file. By default all are picked.",
    },
    "sidecars": _flag(True, "Copy the other inputs, except training state and the same weights in other formats."),
    "card": _flag(True, "Write a model card if no `README.md` is copied."),
    "kind": _text("What the weights are: the card's title, and a manifest field.", minLength=1, default="checkpoint"),
    "base_model": _text("The base model's name, for the card and the manifest."),
    "verify": _flag(True, "Read every shard back and compare it with the source, tensor by tensor."),
}

_TORCH_OPTIONS: dict[str, Any] = {
    "select": {
        "type": ["string", "array"],
        "items": _STRING,
        "description": "The key of the mapping to convert, such as `state_dict`. Needed if several hold tensors.",
    },
    "tied": _choice(["keep", "drop"], "Whether a tensor with several names is written under each, or only the first."),
}

SHARD_SCHEMA = {"properties": SHARD_OPTIONS}
TORCH_SCHEMA = {"properties": _TORCH_OPTIONS | SHARD_OPTIONS}


class WeightsStep(rb.Step):
    """`run` imports the readers itself, so that a build with nothing to do does not load them."""

    produces = "folder"
    unique_names = True

    def configure(self, setup: rb.Setup) -> None:
        options = setup.options
        check_file_names(options.get("prefix", "model"), options.get("variant", ""))
        if not _FILE_NAME.fullmatch(manifest := options.get("manifest", "a.json")) or not manifest.endswith(".json"):
            raise rb.OptionError("manifest", "must be the name of a .json file, without a folder or a leading dot")
        if (dtype := options.get("dtype", "fp32")).lower() not in PRECISIONS:
            raise rb.OptionError("dtype", f"must be bf16, fp16 or fp32, not {dtype!r}")
        for pattern, replacement in options["rename"]:
            try:
                re.sub(pattern, replacement, "")
            except (re.error, IndexError, OverflowError) as error:
                message = f"cannot turn '{pattern}' into '{replacement}': {error}"
                hint = r"a replacement names a group as \1 or \g<name>; TOML keeps backslashes between single quotes"
                raise rb.OptionError("rename", message, hint=hint) from None


def check_file_names(prefix: str, variant: str) -> None:
    if not _FILE_NAME.fullmatch(prefix):
        raise rb.OptionError("prefix", "must be the start of a file name, without a folder or a leading dot")
    if not re.fullmatch(r"[\w-]*", variant, re.ASCII):
        raise rb.OptionError("variant", "may hold only letters, digits, - and _")

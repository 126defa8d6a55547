"""The options of every step that writes shards."""

import re
from typing import Any

import releasebuild.api as rb

SHARD_OPTIONS: dict[str, Any] = {
    "max_shard_size": {"format": "size", "default": "5GB", "description": "The size of a file, header included."},
    "prefix": {
        "type": "string",
        "description": "The stem of the files' names. By default `model`, or the source's if that is `adapter_model` "
        "or `diffusion_pytorch_model`.",
    },
    "variant": {
        "type": "string",
        "description": "Such as `fp16`, in the names of the shards, the index and the manifest. By default the "
        "source's; an empty one is none.",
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
        "description": "Carry the other inputs along, except training state and the same weights in other formats.",
    },
    "card": {"type": "boolean", "default": True, "description": "Write a model card if no `README.md` is carried."},
    "kind": {
        "type": "string",
        "minLength": 1,
        "default": "checkpoint",
        "description": "What the weights are: the card's title, and a field of the manifest.",
    },
    "base_model": {"type": "string", "description": "The model that this one derives from, for card and manifest."},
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
        "description": "The dotted key, or the list of keys, of the mapping to convert. By default the only "
        "one that holds tensors.",
    },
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
    "tied": {
        "enum": ["keep", "drop"],
        "default": "keep",
        "description": "Whether a tensor with several names is written under each, or only under the first.",
    },
    **SHARD_OPTIONS,
}


def check_shard_options(setup: rb.Setup) -> None:
    check_file_names(setup.options.get("prefix", "model"), setup.options.get("variant", ""))


def check_file_names(prefix: str, variant: str) -> None:
    if not re.fullmatch(r"[^./\\\0-\x1f][^/\\\0-\x1f]*", prefix):
        raise rb.OptionError("prefix", "must be the start of a file name, without a folder or a leading dot")
    if not re.fullmatch(r"[\w-]*", variant, re.ASCII):
        raise rb.OptionError("variant", "may hold only letters, digits, - and _")

"""The little that the weights steps read and change in a `config.json`."""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.checkpoints.checkpoint import Checkpoint
from releasebuild.checkpoints.discovery import Files
from releasebuild.conventions.model_files import CONFIG
from releasebuild.conventions.tensor_names import PRECISIONS

TIED = "tie_word_embeddings"

_DTYPE_KEYS = ("dtype", "torch_dtype")
_MEMBER = re.compile(r'\s*,?\s*("(?:[^"\\]|\\.)*")\s*:\s*')
_value_at = json.JSONDecoder().raw_decode


def named_weights(files: Files) -> set[str]:
    """The paths that a config's `transformers_weights` makes transformers load, instead of `model.safetensors`."""
    configs = {name: read_config(file) for name, file in files.items() if posixpath.basename(name) == CONFIG}
    return {
        posixpath.normpath(posixpath.join(posixpath.dirname(name), named))
        for name, config in configs.items()
        if isinstance(named := config.get("transformers_weights"), str)
    }


def read_config(file: rb.InputFile | None) -> dict[str, Any]:
    """One that is absent or cannot be parsed says nothing. `model-check` judges a damaged one."""
    try:
        config = json.loads(file.path.read_bytes()) if file else None
    except (ValueError, RecursionError):
        return {}
    return config if isinstance(config, dict) else {}


def text_config(config: dict[str, Any]) -> dict[str, Any]:
    """The part that describes the language model, which is all of it unless the model also takes images or sound."""
    return inner if isinstance(inner := config.get("text_config"), dict) else config


def edit_config(ctx: rb.Context, checkpoint: Checkpoint, file: rb.InputFile, dtype: str) -> bytes | None:
    """The config's new content, if it no longer describes the weights. `dtype` is the option, or empty."""
    content = _with_values(read_config(file), checkpoint.config_changes) if checkpoint.config_changes else None
    precision = PRECISIONS.get(dtype.lower())
    if not precision or all(weight.dtype != precision.dtype for weight in checkpoint.weights.values()):
        return content
    if checkpoint.cast and not ctx.options["keep_dtype"] and read_config(file).get("quantization_config"):
        hint = "list the tensors that must keep their precision in keep_dtype"
        ctx.warn("describes a quantised model, and dtype has cast its scales too", file=file, hint=hint)
    try:
        return with_dtype((content or ctx.read(file)).decode(), precision.torch).encode()
    except (ValueError, RecursionError) as error:
        raise rb.StepError(f"is not JSON in UTF-8, so its dtype cannot be set: {error}", file=file) from None


def _with_values(config: dict[str, Any], values: Mapping[str, object]) -> bytes:
    """Versions of transformers differ in which level of a config they read these from, so both get them."""
    text_config(config).update(values)
    config.update({key: value for key, value in values.items() if key in config or key == TIED})
    return f"{json.dumps(config, indent=2)}\n".encode()


def with_dtype(text: str, dtype: str) -> str:
    """Change the dtype that a config states, and no other character."""
    config = json.loads(text.removeprefix("\ufeff"))
    if not isinstance(config, dict):
        raise ValueError("it is not an object")
    start = text.index("{") + 1
    for begin, end in reversed(list(_dtype_spans(text, start))):
        text = f'{text[:begin]}"{dtype}"{text[end:]}'
    # Only transformers is known to take the key: diffusers warns of it, and other code may fail.
    if config.keys() & {"model_type", "architectures"} and config.keys().isdisjoint(_DTYPE_KEYS):
        indent = text[start : text.index('"', start)]
        text = f'{text[:start]}{indent}"dtype": "{dtype}",{text[start:]}'
    return text


def _dtype_spans(text: str, position: int) -> Iterator[tuple[int, int]]:
    """In the object whose members start here, and in the configs of its parts, which have a `model_type` or say so."""
    while member := _MEMBER.match(text, position):
        key, (value, position) = json.loads(member[1]), _value_at(text, member.end())
        if key in _DTYPE_KEYS and (value is None or isinstance(value, str)):
            yield member.end(), position
        elif isinstance(value, dict) and "quant" not in key and (key.endswith("_config") or "model_type" in value):
            yield from _dtype_spans(text, member.end() + 1)

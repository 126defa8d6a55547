"""How transformers, diffusers and PEFT read their JSON files."""

import codecs
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from releasebuild.formats.errors import FormatError
from releasebuild.formats.impostors import HEAD_SIZE, reject_placeholder_file

Config: TypeAlias = Mapping[str, Any]

_TOKEN_ID = re.compile(r"\w+_token_(id|index)")
_POSITIONAL = re.compile(r"(?<![a-z])(m?rope|rotary|alibi|position|positions|relative_attention)(?![a-z])")


def parse_config(data: bytes, *, is_object: bool = True) -> Any:
    """As loaders do. They accept NaN and repeated keys, and only plain UTF-8."""
    reject_placeholder_file(data[:HEAD_SIZE])
    hint = "save it as UTF-8 without a byte order mark"
    if data.startswith(codecs.BOM_UTF8):
        raise FormatError("starts with a byte order mark, which loaders cannot parse", hint)
    if (encoding := json.detect_encoding(data)) != "utf-8":
        raise FormatError(f"is {encoding.upper()} text, which loaders cannot parse", hint)
    try:
        document = json.loads(data.decode())
    except (ValueError, RecursionError) as error:
        raise FormatError(f"is not JSON that loaders can parse: {error}") from None
    if is_object and not isinstance(document, dict):
        raise FormatError("is not a JSON object")
    return document


def as_table(value: object) -> Config:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> Sequence[Any]:
    return value if isinstance(value, list) else []


def is_quantised(config: Config) -> bool:
    return any(config.get(key) for key in ("quantization_config", "compression_config", "quantization"))


def stated_ids(config: Config) -> dict[str, list[int]]:
    """The values of `eos_token_id` and the like. A multimodal model may state them for its language model."""
    found = {}
    for part in (as_table(config.get("decoder")), as_table(config.get("text_config")), config):
        for key in filter(_TOKEN_ID.fullmatch, part):
            values = as_list(part[key]) or [part[key]]
            if ids := [int(each) for each in values if type(each) in (int, float) and each % 1 == 0]:
                found[key] = ids
    return found


def positional_settings(config: Config) -> dict[str, list[Any]]:
    """The values that decide how positions are encoded, by their own key.

    transformers 4 has `rope_theta` and `rope_scaling` where transformers 5 has `rope_parameters`, which may have a
    table for each kind of layer. Both give the same result here.
    """
    language = {**config, **as_table(config.get("text_config"))}
    pending = [(key, value) for key, value in language.items() if _POSITIONAL.search(key)]
    found: dict[str, list[Any]] = {}
    for key, value in pending:
        if isinstance(value, dict):
            pending += value.items()
        elif value and value not in ("default", "absolute") and value == value:  # NaN is not JSON
            found.setdefault("rope_type" if key == "type" else key, []).append(value)
    return {"rope_type": ["default"], **found} if "rope_theta" in found else found

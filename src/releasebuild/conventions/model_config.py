"""How transformers, diffusers and PEFT read their JSON files."""

from __future__ import annotations

import codecs
import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from releasebuild.formats.errors import FormatError
from releasebuild.formats.impostors import HEAD_SIZE, reject_placeholder_file

Config: TypeAlias = Mapping[str, Any]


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

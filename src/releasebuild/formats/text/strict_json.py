"""JSON that has one meaning and a bounded cost."""

import json
import math
from collections import Counter
from typing import Any

from releasebuild.formats.errors import FormatError

MAX_DEPTH = 64
MAX_PUNCTUATION = 4_000_000
"""Of commas and opening brackets, which bound the number of values, and so the memory, before any is made."""


def parse_object(text: str, what: str) -> dict[str, Any]:
    """Parse a JSON object, refusing duplicate keys and numbers that are not finite. `what` names it in errors."""
    if sum(map(text.count, ",[{")) > MAX_PUNCTUATION:
        raise FormatError(f"{what} exceeds the limit of {MAX_PUNCTUATION:,} JSON values")
    too_deep = FormatError(f"{what} exceeds the limit of {MAX_DEPTH} levels of nesting")
    try:
        value = json.loads(text, object_pairs_hook=_unique, parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise FormatError(f"{what} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise FormatError(f"{what} is not a JSON object")
    if is_too_deep(value):
        raise too_deep
    return value


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"duplicate key {key!r}")
    return value


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(f"{text[:30]} is not a finite number")
    return value


def is_too_deep(value: object) -> bool:
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
    return bool(level)

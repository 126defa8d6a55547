"""The values of a column as text and as digests, which are the same whatever type a file gives them."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from releasebuild.formats.text.rows import text_of

DIGEST_SIZE = 16
"""How much of a SHA-256 is kept for each row."""


def values_in(batch: pa.Table, name: str) -> Iterator[Any]:
    """Those that are not null. A name that is no column's may go on, after a dot, to a field in one."""
    column, *fields = [name] if name in batch.column_names else name.split(".")
    if column in batch.column_names:
        values = batch[column]
        if pa.types.is_temporal(values.type) and not pa.types.is_duration(values.type):
            values = values.cast(pa.string())  # Python has no nanoseconds
        for value in values.to_pylist():
            if (found := _field(value, fields) if fields else value) is not None and found == found:  # not NaN
                yield found


def as_text(value: Any) -> str:
    if isinstance(value, str | int | float):
        return text_of(value)
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    return json.dumps(value, sort_keys=True, default=as_text) if isinstance(value, dict | list) else str(value)


def digest_of(value: Any) -> bytes:
    data = value if isinstance(value, bytes) else as_text(value).encode("utf-8", "surrogatepass")
    return hashlib.sha256(data).digest()[:DIGEST_SIZE]


def _field(value: Any, fields: Sequence[str]) -> Any:
    for field in fields:
        if isinstance(value, str):  # objects that differ in their keys are held as JSON text
            with suppress(ValueError):
                value = json.loads(value)
        value = value.get(field) if isinstance(value, dict) else None
    return value

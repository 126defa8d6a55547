"""The values of a column as text and as digests, which are the same whatever type a file gives them."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from releasebuild.data.rows.arrays import plain
from releasebuild.data.rows.digests import DIGEST_SIZE
from releasebuild.formats.text.rows import text_of


def values_in(batch: pa.Table, name: str) -> Iterator[Any]:
    """Those that are not null. A name may go on to a field or an item, as `messages.0.content` does."""
    column, *fields = [name] if name in batch.column_names else name.split(".")
    if column in batch.column_names:
        for value in plain(batch[column]).to_pylist():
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
        if isinstance(value, list) and re.fullmatch("-?[0-9]{1,9}", field):
            value = value[int(field)] if -len(value) <= int(field) < len(value) else None
        else:
            value = value.get(field) if isinstance(value, dict) else None
    return value

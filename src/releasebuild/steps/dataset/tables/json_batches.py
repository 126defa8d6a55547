"""JSON Lines as `datasets` reads them: by pyarrow, 10 MiB at a time, with what has no one type held as JSON text."""

import codecs
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.json

from releasebuild.formats.errors import FormatError
from releasebuild.formats.text.json_syntax import parse_json

_BATCH_SIZE = 10 * 1024**2
_FREE = b"free"

Place = list[str | None]
"""The keys that lead to a value in a row. None stands for the items of a list."""


def json_batches(stream: BinaryIO, free: Sequence[Place] | None, field: str | None) -> Iterator[pa.Table]:
    """`free` is None for the batch that sets the types. `free_places` then tells what it chose."""
    line = 1
    while data := stream.read(_BATCH_SIZE) + stream.readline():
        if line == 1:
            data = data.removeprefix(codecs.BOM_UTF8)
            if field or data.lstrip().startswith(b"["):
                data = _as_lines(parse_json(data + stream.read()), field)
        if data.strip():
            yield _batch(data, line, free)
        line += data.count(b"\n")


def free_places(batch: pa.Table) -> list[Place]:
    places: list[Place] = json.loads((batch.schema.metadata or {}).get(_FREE, "[]"))
    return places


def _as_lines(document: Any, field: str | None) -> bytes:
    if field:
        document = document.get(field) if isinstance(document, dict) else None
    if not isinstance(document, list):
        raise FormatError(f"has no list of rows under the field {field}")
    return "\n".join(json.dumps(row if isinstance(row, dict) else {"text": row}) for row in document).encode()


def _batch(data: bytes, line: int, free: Sequence[Place] | None) -> pa.Table:
    """Python parses the rows only where pyarrow cannot, or to name the line that is wrong."""
    refusal = None
    if not free and data.lstrip().startswith(b"{"):
        try:
            batch = _parse(data)
        except pa.ArrowException as error:
            refusal = error
        else:
            if free is not None or not any("struct<" in str(kind) for kind in batch.schema.types):
                return batch
            with suppress(FormatError):  # an object on several lines, which pyarrow has read
                return _reparsed(_rows(data, line), free)
            return batch
    rows = _rows(data, line)
    if refusal and not any(_mixed(rows, [], keys_too=False)):
        raise FormatError(f"cannot be read from line {line} on: {refusal}")
    return _reparsed(rows, free)


def _reparsed(rows: list[dict[str, Any]], free: Sequence[Place] | None) -> pa.Table:
    for place in free or ():
        rows = [_as_text(row, place) for row in rows]
    mixed = list(_mixed(rows, [], keys_too=free is None))
    for place in mixed:
        rows = [_as_text(row, place) for row in rows]
    try:
        batch = _parse("\n".join(map(json.dumps, rows)).encode())
    except pa.ArrowException as error:
        raise FormatError(f"cannot be read: {error}") from None
    return batch.replace_schema_metadata({_FREE: json.dumps(mixed)})


def _parse(data: bytes) -> pa.Table:
    options = pyarrow.json.ReadOptions(block_size=len(data) + 1, use_threads=False)
    batch = pyarrow.json.read_json(io.BytesIO(data), options)
    batch.validate(full=True)
    return batch


def _rows(data: bytes, first_line: int) -> list[dict[str, Any]]:
    rows = []
    for number, line in enumerate(data.split(b"\n"), first_line):
        if line.strip():
            rows.append(parse_json(line, number))
            if not isinstance(rows[-1], dict):
                raise FormatError(f"line {number} is not a JSON object, so it is no row")
    return rows


def _mixed(values: list[Any], place: Place, *, keys_too: bool) -> Iterator[Place]:
    """Where values are of several kinds, or, with `keys_too`, are objects that differ in their keys."""
    values = [value for value in values if value is not None]
    kinds = {float if type(value) is int else type(value) for value in values}
    if len(kinds) > 1:
        yield place
    elif kinds == {list}:
        yield from _mixed([item for value in values for item in value], [*place, None], keys_too=keys_too)
    elif kinds == {dict}:
        if keys_too and place and any(not value or value.keys() != values[0].keys() for value in values):
            yield place
            return
        for key in dict.fromkeys(key for value in values for key in value):
            yield from _mixed([value.get(key) for value in values], [*place, key], keys_too=keys_too)


def _as_text(value: Any, place: Place) -> Any:
    if not place:
        return value if isinstance(value, str | None) else json.dumps(value, sort_keys=True)
    if place[0] is None and isinstance(value, list):
        return [_as_text(item, place[1:]) for item in value]
    if isinstance(value, dict) and place[0] in value:
        return {**value, place[0]: _as_text(value[place[0]], place[1:])}
    return value

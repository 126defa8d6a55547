"""JSON Lines as `datasets` reads them: by pyarrow, 10 MiB at a time, with what has no one type held as JSON text."""

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.json

from releasebuild.formats.errors import Flaw, FormatError
from releasebuild.formats.text.json_syntax import parse_json

_BATCH_SIZE = 10 * 1024**2
_FREE, _DOCUMENT = b"free", b"document"
"""Keys of a batch's metadata."""
_BLANK_LINE = re.compile(rb"\n(?:[ \t\r]*\n|[ \t]+\Z)")
# Where the loader parses rows itself, NaN and the infinities become null.
_decode = json.JSONDecoder(parse_constant=lambda _: None).decode

Place = list[str | None]
"""The keys that lead to a value in a row. None stands for the items of a list."""


def json_batches(
    stream: BinaryIO,
    free: Sequence[Place] | None,
    field: str | None,
    note: Callable[[Flaw], object],
    *,
    starts_split: bool,
) -> Iterator[pa.Table]:
    """`free` is None for the batch that sets the types. `free_places` then tells what it chose."""
    line, is_document = 1, False
    while data := stream.read(_BATCH_SIZE) + stream.readline():
        if line == 1:
            marked, data = data.startswith(codecs.BOM_UTF8), data.removeprefix(codecs.BOM_UTF8)
            is_list = data.lstrip().startswith(b"[")
            if marked and (field or (not starts_split and (is_list or free))):
                message = "starts with a byte order mark, on which datasets fails here"
                note(Flaw("json-layout", message, "save it as UTF-8 without one"))
            if is_document := bool(field or is_list):
                data = _as_lines(parse_json(data + stream.read(), decode=_decode), field)
        batch = _batch(data, line, free, note) if data.strip() else pa.table({})
        yield batch.replace_schema_metadata({**(batch.schema.metadata or {}), _DOCUMENT: b""}) if is_document else batch
        line += data.count(b"\n")


def free_places(batch: pa.Table) -> list[Place]:
    places: list[Place] = json.loads((batch.schema.metadata or {}).get(_FREE, "[]"))
    return places


def is_from_document(batch: pa.Table) -> bool:
    """Whether its file is one JSON document, rather than lines."""
    return _DOCUMENT in (batch.schema.metadata or {})


def _as_lines(document: Any, field: str | None) -> bytes:
    if field:
        document = document.get(field) if isinstance(document, dict) else None
    if not isinstance(document, list):
        raise FormatError(f"has no list of rows under the field {field}")
    if document and not isinstance(document[0], dict):
        document = [{"text": value} for value in document]
    for number, row in enumerate(document, 1):
        if not isinstance(row, dict):
            raise FormatError(f"item {number} of its list is not a JSON object, so it is no row")
    return "\n".join(map(json.dumps, document)).encode()


def _batch(data: bytes, line: int, free: Sequence[Place] | None, note: Callable[[Flaw], object]) -> pa.Table:
    """Python parses the rows only to settle the types, where pyarrow cannot, or to name the line that is wrong."""
    blank = _BLANK_LINE.search(b"\n" + data)
    if free is None:
        free = []
        with suppress(FormatError):  # an object on several lines, which pyarrow may still read
            free = [] if blank else list(_mixed(_rows(data, line), [], up_front=True))
    refusal = None
    if not free and data.lstrip().startswith(b"{"):
        try:
            return _parse(data)
        except (pa.ArrowException, UnicodeDecodeError) as error:  # the latter for a key, in older pyarrows
            refusal = error
    rows = _with_text(_rows(data, line), free)
    mixed = list(_mixed(rows, [], up_front=False))
    if refusal and not (mixed and "changed from" in str(refusal)):  # the loader mends only that, if it comes first
        raise _explained(data, line, str(refusal))
    if blank:
        number = line + data.count(b"\n", 0, blank.start())
        message = f"line {number} is blank, on which datasets fails where a column has no one type"
        note(Flaw("json-layout", message, "remove the blank lines"))
    try:
        batch = _parse("\n".join(map(json.dumps, _with_text(rows, mixed))).encode())
    except pa.ArrowException as error:
        raise FormatError(f"cannot be read: {error}") from None
    return batch.replace_schema_metadata({_FREE: json.dumps([*free, *mixed])})


def _explained(data: bytes, line: int, refusal: str) -> FormatError:
    """pyarrow does not name the line. What it most often refuses of Python's JSON is NaN."""
    constants: list[str] = []
    decode = json.JSONDecoder(parse_constant=constants.append).decode
    for number, text in enumerate(data.split(b"\n"), line):
        if text.strip() and parse_json(text, number, decode) and constants:
            return FormatError(f"has {constants[0]} on line {number}, which datasets cannot read", "write null instead")
    return FormatError(f"cannot be read from line {line} on: {refusal}")


def _with_text(rows: list[dict[str, Any]], places: Sequence[Place]) -> list[dict[str, Any]]:
    for place in places:
        rows = [_as_text(row, place) for row in rows]
    return rows


def _parse(data: bytes) -> pa.Table:
    options = pyarrow.json.ReadOptions(block_size=len(data) + 1, use_threads=False)
    batch = pyarrow.json.read_json(io.BytesIO(data), options)
    batch.validate(full=True)
    return batch


def _rows(data: bytes, first_line: int) -> list[dict[str, Any]]:
    rows = []
    for number, line in enumerate(data.split(b"\n"), first_line):
        if line.strip():
            rows.append(parse_json(line, number, _decode))
            if not isinstance(rows[-1], dict):
                raise FormatError(f"line {number} is not a JSON object, so it is no row")
    return rows


def _mixed(values: list[Any], place: Place, *, up_front: bool) -> Iterator[Place]:
    """Where values are of several kinds.

    `up_front` is the loader's look at the first batch: it overlooks mixed scalars, but finds differing keys.
    """
    values = [value for value in values if value is not None]
    kinds = {float if type(value) is int else type(value) for value in values}
    if len(kinds) > 1:
        if not up_front or kinds & {list, dict}:
            yield place
    elif kinds == {list}:
        yield from _mixed([item for value in values for item in value], [*place, None], up_front=up_front)
    elif kinds == {dict}:
        if up_front and place and any(not value or value.keys() != values[0].keys() for value in values):
            yield place
            return
        for key in dict.fromkeys(key for value in values for key in value):
            yield from _mixed([value.get(key) for value in values], [*place, key], up_front=up_front)


def _as_text(value: Any, place: Place) -> Any:
    if not place:
        return value if isinstance(value, str | None) else json.dumps(value, sort_keys=True)
    if place[0] is None and isinstance(value, list):
        return [_as_text(item, place[1:]) for item in value]
    if isinstance(value, dict) and place[0] in value:
        return {**value, place[0]: _as_text(value[place[0]], place[1:])}
    return value

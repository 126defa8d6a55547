"""JSON Lines and JSON lists. pyarrow parses them. Python steps in where pyarrow cannot, and to name a bad line."""

import codecs
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from releasebuild.data.rows.arrays import flat_arrays, map_types
from releasebuild.formats.errors import FormatError, LimitError
from releasebuild.formats.text.json_syntax import parse_json

BATCH_SIZE = 10 * 1024**2
"""As in `datasets`, whose first batch sets the types."""
REFUSALS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeDecodeError)
"""What pyarrow raises for JSON that it cannot read."""

_MOST_KEYS = 1000
_MOST_CELLS = 4_000_000
_EXACT = 2**53
"""A float holds every whole number below this."""
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_HALF_CHARACTER = re.compile('[^"]{0,30}[\ud800-\udfff]')
_CUT_EMOJI = "a program has cut the text inside an emoji: remove that escape"
_decode = json.JSONDecoder(parse_constant=lambda _: None).decode

KeyPath = list[str | None]
"""The keys that lead to a value in a row. None stands for the items of a list."""


class Block(NamedTuple):
    data: bytes
    """Whole lines."""
    line: int
    has_bom: bool = False
    is_document: bool = False
    """Whether the lines were made from one JSON document."""


def exact_blocks(stream: BinaryIO, field: str | None, size: int) -> Iterator[Block]:
    for whole in json_blocks(stream, field, size):
        for block in json_blocks(io.BytesIO(whole.data), None, size) if whole.is_document else [whole]:
            if block.data.lstrip():
                yield block


def exact_batch(block: Block, as_text: Sequence[KeyPath] = ()) -> pa.Table:
    """`as_text` are paths whose values are of other kinds in other batches."""
    if not as_text and block.data.lstrip().startswith(b"{"):
        with suppress(*REFUSALS, LimitError):
            if not _is_rounded(batch := parse_lines(block.data, dates=False)):
                return batch
    rows = with_text(parse_rows(block), as_text)
    return table_of(with_text(rows, mixed_paths(rows, exact=True)), dates=False)


def _is_rounded(batch: pa.Table) -> bool:
    floats = (values for _, values, _ in flat_arrays(batch, with_rows=False) if pa.types.is_floating(values.type))
    return not all(pc.all(pc.less(pc.abs(values), float(_EXACT)), min_count=0).as_py() for values in floats)


def json_blocks(stream: BinaryIO, field: str | None, size: int = BATCH_SIZE) -> Iterator[Block]:
    line = 1
    while data := stream.read(size) + stream.readline():
        has_bom = line == 1 and data.startswith(codecs.BOM_UTF8)
        data = data[3:] if has_bom else data
        if is_document := line == 1 and bool(field or data.lstrip().startswith(b"[")):
            data = _as_lines(parse_json(data + stream.read(), decode=_decode), field)
        yield Block(data, line, has_bom, is_document)
        line += data.count(b"\n")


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


def parse_lines(data: bytes, *, dates: bool) -> pa.Table:
    """With `dates`, text that looks like a date becomes one. Raises one of `REFUSALS`, or `LimitError`."""

    def types_of(batch: pa.Table) -> pa.Schema:
        kept = map_types(pa.struct(batch.schema), lambda kind: pa.string() if pa.types.is_temporal(kind) else kind)
        return batch.schema if dates else pa.schema(kept)

    # pyarrow gives every new key a column. Held to the keys of the first lines, it cannot run out of memory.
    with suppress(*REFUSALS):
        return _read(data, types_of(_read(b"".join(islice(io.BytesIO(data), 100)))))
    keys = {part[part.rfind(b'"') :] for part in data.split(b'":') if not part.endswith(b"\\")}
    if len(keys) > _MOST_KEYS and len(keys) * data.count(b"\n") > _MOST_CELLS:
        hint = 'give all rows the same keys, such as {"name": "17.jpg", "text": "a cat"}'
        raise LimitError(f"has more than {_MOST_KEYS:,} different keys, and each would be a column", hint)
    batch = _read(data)
    return batch if types_of(batch) == batch.schema else _read(data, types_of(batch))


def _read(data: bytes, schema: pa.Schema | None = None) -> pa.Table:
    reading = pyarrow.json.ReadOptions(block_size=len(data) + 1, use_threads=False)
    parsing = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="infer" if schema is None else "error")
    pool = pa.system_memory_pool() if len(data) >= BATCH_SIZE else None  # the default pool keeps what it frees
    batch = pyarrow.json.read_json(pa.BufferReader(data), reading, parsing, pool)
    batch.validate(full=True)
    return batch


def parse_rows(block: Block) -> list[dict[str, Any]]:
    """NaN and the infinities become null."""
    rows = []
    for number, line in enumerate(block.data.split(b"\n"), block.line):
        if line.strip():
            rows.append(parse_json(line, number, _decode))
            if not isinstance(rows[-1], dict):
                raise FormatError(f"line {number} is not a JSON object, so it is no row")
            if _SURROGATE.search(line) and (half := _HALF_CHARACTER.search(json.dumps(rows[-1], ensure_ascii=False))):
                raise FormatError(f"has half of a character in the text {half[0]!a}", _CUT_EMOJI)
    return rows


def table_of(rows: list[dict[str, Any]], *, dates: bool) -> pa.Table:
    try:
        return parse_lines("\n".join(map(json.dumps, rows)).encode(), dates=dates)
    except REFUSALS as error:
        raise FormatError(f"cannot be read: {error}") from None


def nested_values(values: list[Any], path: KeyPath) -> Iterator[tuple[KeyPath, list[Any]]]:
    """One level down from values that are all lists, or all objects."""
    if isinstance(values[0], list):
        yield [*path, None], [item for value in values for item in value if item is not None]
    elif isinstance(values[0], dict):
        fields = defaultdict(list)
        for value in values:
            for key, field in value.items():
                if field is not None:
                    fields[key].append(field)
        yield from (([*path, key], found) for key, found in fields.items())


def kinds_of(values: Iterable[Any]) -> set[type]:
    return {float if kind is int else kind for kind in set(map(type, values))}


def mixed_paths(values: list[Any], path: KeyPath | None = None, *, exact: bool) -> Iterator[KeyPath]:
    """Where values are of several kinds. With `exact`, also where no Arrow type would hold them as they are."""
    if len(kinds := kinds_of(values)) > 1 or (exact and path and _fits_no_type(values, kinds)):
        yield path or []
    elif values:
        for inner, found in nested_values(values, path or []):
            yield from mixed_paths(found, inner, exact=exact)


def _fits_no_type(values: list[Any], kinds: set[type]) -> bool:
    if kinds == {float}:
        integers = [value for value in values if type(value) is int]
        limit = 2**63 if len(integers) == len(values) else _EXACT
        return not all(-limit <= value < limit for value in integers)
    return kinds == {dict} and len(set().union(*values)) > _MOST_KEYS


def with_text(rows: list[dict[str, Any]], paths: Iterable[KeyPath]) -> list[dict[str, Any]]:
    """The values at these paths become JSON text, unless they are text already."""
    for path in paths:
        rows = [_as_text(row, path) for row in rows]
    return rows


def _as_text(value: Any, path: KeyPath) -> Any:
    if not path:
        return value if isinstance(value, str | None) else json.dumps(value, sort_keys=True, ensure_ascii=False)
    if path[0] is None and isinstance(value, list):
        return [_as_text(item, path[1:]) for item in value]
    if isinstance(value, dict) and path[0] in value:
        return {**value, path[0]: _as_text(value[path[0]], path[1:])}
    return value

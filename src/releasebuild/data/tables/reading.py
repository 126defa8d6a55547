"""A table file as batches of rows, of the types that `datasets` gives them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import Any, TypedDict

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import releasebuild.api as rb
from releasebuild.conventions.data_files import own_format
from releasebuild.data.rows import json_rows
from releasebuild.data.rows.csv_rows import CHUNK_ROWS, Note, csv_batches
from releasebuild.data.rows.json_rows import Block, KeyPath
from releasebuild.data.rows.reader import open_parquet, open_text, parquet_batches
from releasebuild.formats.errors import Flaw, FormatError
from releasebuild.formats.tar.window import Progress
from releasebuild.formats.text.json_syntax import parse_json

_MOST_IN_MEMORY = 16 * 1024**2
_MISSING = r"^(|#N/A|#N/A N/A|#NA|-?1\.#IND|-?1\.#QNAN|-?NaN|-?nan|<NA>|N/A|NA|NULL|None|n/a|null)$"
_INTEGER = r"^[ \t]*[-+]?\d+[ \t]*$"
_FLOAT = r"(?i)^[ \t]*[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)[ \t]*$"
_BOOLEAN = "(?i)^(true|false)$"
_BLANK_LINE = re.compile(rb"\n(?:[ \t\r]*\n|[ \t]+\Z)")


class TableFile(TypedDict):
    file: rb.InputFile
    delimiter: str
    field: str | None
    """The key under which a JSON document holds the rows."""
    starts_split: bool
    as_text: list[KeyPath] | None
    """Where JSON values have no one type, and are held as text. None until the first batch has decided that."""


class TableReader:
    """Iterates once over the batches. Raises `FormatError` unless the file can be read to its end."""

    def __init__(self, table: TableFile, progress: Progress) -> None:
        self.flaws: list[Flaw] = []
        self.as_text: list[KeyPath] = []
        """Where the last batch holds JSON values as text."""
        self.is_document = False
        self._table, self._progress = table, progress

    def __iter__(self) -> Iterator[pa.Table]:
        table, progress, note = self._table, self._progress, self.flaws.append
        with table["file"].open() as stream:
            if (kind := own_format(table["file"].name)) == "Parquet":
                with open_parquet(stream) as file:
                    self.flaws += _unloadable(file)
                    yield file.schema_arrow.empty_table()
                    yield from parquet_batches(file, progress)
            elif kind == "JSON":
                yield from map(self._json_batch, json_rows.json_blocks(open_text(stream, progress), table["field"]))
            else:
                yield from _csv_batches(csv_batches(open_text(stream, progress), table["delimiter"], note), note)

    def _json_batch(self, block: Block) -> pa.Table:
        """What has no one type in the first batch is held as JSON text."""
        table, as_text = self._table, self._table["as_text"]
        self.is_document, self.as_text = block.is_document, []
        if block.has_bom and (table["field"] or ((block.is_document or as_text) and not table["starts_split"])):
            message = "starts with a byte order mark, and datasets fails on that"
            self.flaws.append(Flaw("json-layout", message, "save it as UTF-8 without one"))
        if not block.data.lstrip():
            return pa.table({})
        if as_text is None and not _blank_line(block):
            with suppress(FormatError):  # an object on several lines, which pyarrow may still read
                as_text = list(_irregular(json_rows.parse_rows(block), []))
        as_text, refusal = as_text or [], None
        if not as_text and block.data.lstrip().startswith(b"{"):
            try:
                return json_rows.parse_lines(block.data, dates=True)
            except json_rows.REFUSALS as error:
                refusal = str(error)
        rows = json_rows.with_text(json_rows.parse_rows(block), as_text)
        mixed = list(json_rows.mixed_paths(rows, exact=False))
        if refusal and not (mixed and "changed from" in refusal):  # the loader mends only that, if it comes first
            raise _explained(block, refusal)
        if number := _blank_line(block):
            message = f"line {number} is blank, and datasets fails on that if a column has values of several types"
            self.flaws.append(Flaw("json-layout", message, "remove the blank lines"))
        self.as_text = [*as_text, *mixed]
        return json_rows.table_of(json_rows.with_text(rows, mixed), dates=True)


def _blank_line(block: Block) -> int | None:
    found = _BLANK_LINE.search(b"\n" + block.data)
    return block.line + block.data.count(b"\n", 0, found.start()) if found else None


def _irregular(values: list[Any], path: KeyPath) -> Iterator[KeyPath]:
    """The loader's look at the first batch. It overlooks mixed scalars, but finds objects whose keys differ."""
    if len(kinds := json_rows.kinds_of(values)) > 1:
        yield from [path] if kinds & {list, dict} else ()
    elif path and kinds == {dict} and any(not value or value.keys() != values[0].keys() for value in values):
        yield path
    elif values:
        for inner, found in json_rows.nested_values(values, path):
            yield from _irregular(found, inner)


def _explained(block: Block, refusal: str) -> FormatError:
    """pyarrow does not name the line. What it most often refuses of Python's JSON is NaN."""
    constants: list[str] = []
    decode = json.JSONDecoder(parse_constant=constants.append).decode
    for number, text in enumerate(block.data.split(b"\n"), block.line):
        if text.strip() and parse_json(text, number, decode) and constants:
            return FormatError(f"has {constants[0]} on line {number}, which datasets cannot read", "write null instead")
    return FormatError(f"cannot be read from line {block.line} on: {refusal}")


def _csv_batches(batches: Iterator[pa.Table], note: Note) -> Iterator[pa.Table]:
    """pandas guesses the types anew for every 10,000 rows. Until they are known, long texts wait on disk."""
    for first in batches:
        undecided: dict[str, list[pa.Array]] = {name: [] for name in first.column_names}
        with SpooledTemporaryFile(_MOST_IN_MEMORY) as spool:
            rows = 0
            with pa.ipc.new_stream(spool, first.schema) as writer:
                for batch in chain([first], batches):
                    cells = [pc.if_else(pc.match_substring_regex(column, _MISSING), None, column) for column in batch]
                    writer.write_table(texts := pa.table(cells, schema=first.schema))
                    undecided = {n: held + texts[n].chunks for n, held in undecided.items() if not _is_text(texts[n])}
                    if (rows := rows + len(batch)) == CHUNK_ROWS:
                        break
            if not rows:
                yield pa.table({})
                return
            typed = {name: _typed(name, pa.concat_arrays(held), note) for name, held in undecided.items()}
            spool.seek(start := 0)
            for texts in pa.ipc.open_stream(spool):
                names = texts.schema.names
                yield pa.table({n: typed[n].slice(start, len(texts)) if n in typed else texts[n] for n in names})
                start += len(texts)


def _all_match(texts: pa.Array, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(texts, pattern)).as_py() is not False


def _is_text(texts: pa.Array) -> bool:
    return not (_all_match(texts, _FLOAT) or _all_match(texts, _BOOLEAN))


def _typed(name: str, texts: pa.Array, note: Note) -> pa.Array:
    if not _all_match(texts, _FLOAT):
        return texts.cast(pa.bool_()) if _all_match(texts, _BOOLEAN) else texts
    numbers = pc.utf8_ltrim(pc.utf8_trim_whitespace(texts), "+")
    if not _all_match(texts, _INTEGER):
        return numbers.cast(pa.float64())
    with suppress(pa.ArrowInvalid):
        integers = numbers.cast(pa.int64())
        return integers.cast(pa.float64(), safe=False) if integers.null_count else integers
    with suppress(pa.ArrowInvalid):
        return texts if (unsigned := numbers.cast(pa.uint64())).null_count else unsigned
    if not all(-(2**63) <= Decimal(text) < 2**64 for text in numbers.drop_null().to_pylist()):
        message = f"its column {name} has integers beyond 64 bits, which datasets cannot load"
        note(Flaw("unsupported-type", message, "write them as strings, in Parquet or JSON Lines"))
    return texts


def _unloadable(file: pq.ParquetFile) -> Iterator[Flaw]:
    for field in file.schema_arrow:
        if _has_map(field.type):
            message = f"its column {field.name} holds maps, which datasets cannot load"
            yield Flaw("unsupported-type", message, "write it as a list of structs, or as JSON text")
    if file.num_row_groups and not file.metadata.row_group(0).num_rows:
        hint = "write it again without that group" if file.metadata.num_rows else None
        yield Flaw("empty-table", "starts with a row group without rows, which datasets cannot load", hint)


def _has_map(kind: pa.DataType) -> bool:
    return pa.types.is_map(kind) or any(_has_map(kind.field(number).type) for number in range(kind.num_fields))

"""CSV as `datasets` reads it with pandas, which guesses the types anew for every 10,000 rows."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import count, islice
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from releasebuild.formats.errors import Flaw, FormatError

MAX_CELL_SIZE = 64 * 1024**2

_BATCH_ROWS = 10_000
_ONE_CELL = "the first line must be the header, and another delimiter needs sep in the card's configs"
_TOO_MANY = "quote cells that hold the delimiter"
_MISSING = r"^(|#N/A|#N/A N/A|#NA|-?1\.#IND|-?1\.#QNAN|-?NaN|-?nan|<NA>|N/A|NA|NULL|None|n/a|null)$"
_INTEGER = r"^[ \t]*[-+]?\d+[ \t]*$"
_FLOAT = r"(?i)^[ \t]*[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)[ \t]*$"
_BOOLEAN = "(?i)^(true|false)$"


def csv_batches(stream: BinaryIO, delimiter: str, note: Callable[[Flaw], object]) -> Iterator[pa.Table]:
    rows = _rows(stream, delimiter, note)
    if (header := next(rows, None)) is None:
        raise FormatError("has no header")
    if len(header) == 1 and (other := next((mark for mark in ";\t|," if mark in header[0]), None)):
        note(Flaw("delimiter", f"is read as one column, though its header has {other!r} in it"))
    names = _column_names(header)
    if not (batch := list(islice(rows, _BATCH_ROWS))):
        yield pa.table({})
    while batch:
        columns = zip(names, zip(*batch, strict=True), strict=True)
        table = pa.table({name: _typed(name, cells, note) for name, cells in columns})
        batch.clear()
        yield table
        batch += islice(rows, _BATCH_ROWS)


def _rows(stream: BinaryIO, delimiter: str, note: Callable[[Flaw], object]) -> Iterator[list[str]]:
    """The header and the rows, all of one width."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_SIZE))
    lines = _Lines(stream)
    width, first_short, start = 0, 0, 1
    try:
        for row in csv.reader(lines, delimiter=delimiter):
            if lines.ended:
                raise FormatError(f"ends inside a quoted cell of the row that starts on line {start}")
            if len(row) > 1 or (row and lines.last.strip()):
                width = width or len(row)
                if len(row) > width or (len(row) < width and not lines.last.endswith(("\n", "\r"))):
                    hint = "it seems to be cut short" if len(row) < width else _ONE_CELL if width == 1 else _TOO_MANY
                    raise FormatError(f"has {len(row)} cells on line {start}, but {width} in its first line", hint)
                if len(row) < width:
                    first_short = first_short or start
                    row += [""] * (width - len(row))
                yield row
            start = lines.number + 1
    except csv.Error as error:
        raise FormatError(f"is not valid CSV on line {start}: {error}") from None
    if first_short:
        note(Flaw("short-row", f"has fewer cells on line {first_short} than in its header"))


class _Lines:
    """The `csv` module does not tell that a file ended inside quotes, or in the middle of a line."""

    def __init__(self, stream: BinaryIO) -> None:
        self._text = io.TextIOWrapper(stream, "utf-8-sig", newline="")
        self.last = ""
        self.number = 0
        self.ended = False

    def __iter__(self) -> Iterator[str]:
        try:
            for self.number, self.last in enumerate(self._text, 1):  # noqa: B020
                yield self.last
        except UnicodeDecodeError as error:
            line = self.number + 1 + error.object.count(b"\n", 0, error.start)
            raise FormatError(
                f"is not UTF-8 text (line {line}), so datasets cannot read it", "save it as UTF-8"
            ) from None
        self.ended = True


def _column_names(header: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    for number, name in enumerate(header):
        if (name := name or f"Unnamed: {number}") in names:
            name = next(new for n in count(1) if (new := f"{name}.{n}") not in names and new not in header)
        names[name] = None
    return list(names)


def _typed(name: str, cells: Sequence[str], note: Callable[[Flaw], object]) -> pa.Array:
    texts = pa.array(cells, pa.string())
    texts = pc.if_else(pc.match_substring_regex(texts, _MISSING), None, texts)

    def all_match(pattern: str) -> bool:
        return pc.all(pc.match_substring_regex(texts, pattern)).as_py() is not False

    if not all_match(_FLOAT):
        return texts.cast(pa.bool_()) if all_match(_BOOLEAN) else texts
    numbers = pc.utf8_ltrim(pc.utf8_trim_whitespace(texts), "+")
    if not all_match(_INTEGER):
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

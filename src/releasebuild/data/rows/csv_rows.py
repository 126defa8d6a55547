"""CSV and TSV, split into cells as pandas splits them."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import BinaryIO

import pyarrow as pa

from releasebuild.formats.errors import Flaw, FormatError

MAX_CELL_SIZE = 64 * 1024**2
CHUNK_ROWS = 10_000
"""No batch crosses a multiple of this, because pandas guesses the types anew there."""

_BATCH_SIZE = 4 * 1024**2
_ONE_CELL = "the first line must be the header; for another delimiter, set sep in the card's configs"
_DELIMITER = "use commas in CSV and tabs in TSV, or set sep in the card's configs"
_TOO_MANY = "quote cells that hold the delimiter"

Note = Callable[[Flaw], object]


def csv_batches(stream: BinaryIO, delimiter: str, note: Note) -> Iterator[pa.Table]:
    """Every cell is text. A file without rows gives one empty batch."""
    lines = _Lines(stream)
    rows = _rows(lines, delimiter, note)
    if (header := next(rows, None)) is None:
        raise FormatError("has no header" if lines.number else "is empty")
    if len(header) == 1 and (other := next((mark for mark in ";\t|," if mark in header[0]), None)):
        note(Flaw("delimiter", f"is read as one column, though its header has {other!r} in it", _DELIMITER))
    names, batch, number, full_at = _column_names(header), [], 0, _BATCH_SIZE
    for number, row in enumerate(rows, 1):
        batch.append(row)
        if lines.size >= full_at or number % CHUNK_ROWS == 0:
            yield _table(names, batch)
            batch, full_at = [], lines.size + _BATCH_SIZE
    if batch or not number:
        yield _table(names, batch)


def _table(names: list[str], rows: list[list[str]]) -> pa.Table:
    columns = zip(*rows, strict=True) if rows else [()] * len(names)
    return pa.table([pa.array(cells, pa.string()) for cells in columns], names)


def _rows(lines: "_Lines", delimiter: str, note: Note) -> Iterator[list[str]]:
    """The header and the rows, all of one width."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_SIZE))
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
        self.number = self.size = 0
        self.ended = False

    def __iter__(self) -> Iterator[str]:
        try:
            for self.number, self.last in enumerate(self._text, 1):  # noqa: B020
                self.size += len(self.last)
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

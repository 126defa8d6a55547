"""Tables and lists as people save them: CSV, TSV, JSON Lines, and one entry on each line."""

import csv
import json
import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import Any, BinaryIO, NamedTuple

from releasebuild.formats.errors import FormatError
from releasebuild.formats.impostors import HEAD_SIZE, reject_placeholder_file
from releasebuild.formats.text.decoding import decode_text
from releasebuild.formats.text.strict_json import MAX_DEPTH, is_too_deep

MAX_SIZE = 64 << 20
DELIMITERS = "\t;,"
"""A later one is likelier to be part of a cell."""

_MOST_TITLE_LINES = 100

Line = tuple[int, list[str]]
"""Its number, and its cells."""


class Entry(NamedTuple):
    """A line of a list."""

    line: int
    readings: tuple[str, ...]
    """What it may stand for: the whole line, or else what comes before a second column or a remark."""

    @property
    def is_comment(self) -> bool:
        return self.readings[0].startswith("#")


class Row(NamedTuple):
    line: int
    values: dict[str, Any]
    problem: str | None = None


def read_text(file: BinaryIO, limit: int | None = MAX_SIZE) -> str:
    data = file.read(limit + 1) if limit else file.read()
    if limit and len(data) > limit:
        raise FormatError(f"is larger than the limit of {limit >> 20} MiB")
    reject_placeholder_file(data[:HEAD_SIZE])
    if data.startswith((b"PK\3\4", b"PAR1")):
        raise FormatError("is a workbook or a Parquet file, not text", "save it as CSV")
    return decode_text(data).replace("\r", "\n")


def looks_like_json(text: str) -> bool:
    """Python's spelling of a list counts, so that it is called bad JSON. A token such as `[UNK]` does not."""
    return re.match(r"""\s*(\{|\[\s*([][{"']|-?\d+\s*,|\d+\s*]\s*$|$))""", text) is not None


def parse_json(text: str) -> Any:
    """NaN and the infinities, which Python writes and JSON lacks, become None."""
    try:
        value = _decode_json(text)
    except FormatError:
        raise
    except (ValueError, RecursionError) as error:
        raise FormatError(f"is not valid JSON: {error}") from None
    if isinstance(value, dict | list) and len(text) > 2 * MAX_DEPTH and is_too_deep(value):
        raise FormatError(f"is nested deeper than the limit of {MAX_DEPTH} levels")
    return value


def text_of(value: str | float) -> str:
    """A column of ids with one gap comes out of pandas as floats, and 3.0 is still object 3."""
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")


def as_id(cell: str) -> str:
    """The same for a cell of a table."""
    return cell[:-2] if cell.endswith(".0") and cell[:-2].removeprefix("-").isdecimal() else cell


def read_list(file: BinaryIO) -> list[Entry]:
    """One entry on each line, or a JSON list. An empty file is an empty list."""
    if not file.read(1):
        return []
    file.seek(0)
    text = read_text(file)
    if looks_like_json(text) and text.lstrip()[0] == "[":
        values = parse_json(text)
        if any(value is None or isinstance(value, dict | list) for value in values):
            raise FormatError("is a JSON list of something other than names")
        return [Entry(number, (text_of(value),)) for number, value in enumerate(values, 1)]
    lines = ((number, line.strip()) for number, line in enumerate(text.split("\n"), 1))
    return [Entry(number, tuple(dict.fromkeys(_readings(line)))) for number, line in lines if line.strip(DELIMITERS)]


def _readings(line: str) -> Iterator[str]:
    yield line
    line = line.lstrip(DELIMITERS + " ")
    if quoted := re.match(r'"((?:[^"]|"")*)"', line):
        yield quoted[1].replace('""', '"').strip()
    elif not line.startswith("# "):
        for separator in (r"\s+#", *DELIMITERS):
            yield re.split(separator, line, maxsplit=1)[0].strip()


def read_rows(file: BinaryIO, column: str) -> list[Row]:
    """JSON Lines, a JSON list of objects, or a table whose header has this column. A table's values stay text.

    A bad row is returned with its problem, so that all of them can be reported.
    """
    text = read_text(file, None)
    if looks_like_json(text) and text.lstrip()[0] == "[":
        return [_json_row(number, value) for number, value in enumerate(parse_json(text), 1)]
    lines = text.split("\n")
    if looks_like_json(next((line for line in lines if line.strip() and not line.startswith(("#", "//", "```"))), "")):
        return [_json_line(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    start, delimiter = _find_header(lines, column)
    (_, raw_header), *body = _split([""] * start + lines[start:], delimiter)[start:]
    header = _trimmed(raw_header)
    if twice := next((name for name in header if name and header.count(name) > 1), None):
        raise FormatError(f"has two columns named {twice}")
    rows = []
    for number, raw in body:
        cells, problem = _trimmed(raw), None
        if not cells or cells == header or (len(raw) == 1 < len(header) and cells[0].startswith("#")):
            continue
        if len(cells) > len(header):
            problem = f"has {len(cells)} cells, but the header has {len(header)}"
        elif len(raw) < len(header) and number == len(lines):
            problem = f"ends after {len(raw)} of {len(header)} cells, so the file seems to be cut short"
        # A column without a name is a margin, or the row numbers that pandas writes.
        rows.append(
            Row(number, {name: cell for name, cell in zip_longest(header, cells, fillvalue="") if name}, problem)
        )
    return rows


def column_of(rows: Sequence[Row], name: str) -> str:
    """The column with this name, if need be in another letter case."""
    if any(name in row.values for row in rows) or not any(row.values for row in rows):
        return name
    names = dict.fromkeys(column for row in rows for column in row.values)
    if found := next((column for column in names if column.casefold() == name.casefold()), None):
        return found
    raise FormatError(f"has no column {name}", f"its columns are {', '.join(islice(names, 30))}")


def _json_line(number: int, line: str) -> Row:
    try:
        return _json_row(number, parse_json(line))
    except FormatError as error:
        return Row(number, {}, str(error).replace("line 1 ", ""))


def _json_row(number: int, value: Any) -> Row:
    return Row(number, value) if isinstance(value, dict) else Row(number, {}, "is not a JSON object")


def _find_header(lines: list[str], column: str) -> tuple[int, str]:
    """The first line that has the column, and its delimiter. Titles and comments may stand above it."""
    for at, line in enumerate(lines[:_MOST_TITLE_LINES]):
        for delimiter in sorted(DELIMITERS + "|", key=line.count, reverse=True):
            if column.casefold() in (cell.strip().strip('"').strip().casefold() for cell in line.split(delimiter)):
                return at, delimiter
    first = next((line for line in lines if line.strip()), "")
    raise FormatError(f"has no header with the column {column}", f"it starts with: {first[:200]}")


def split_cells(lines: list[str], delimiter: str) -> list[Line]:
    """The rows that have any cell, without spaces around the cells or empty cells at the end."""
    return [(number, cells) for number, raw in _split(lines, delimiter) if (cells := _trimmed(raw))]


def _split(lines: list[str], delimiter: str) -> list[Line]:
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [(reader.line_num, cells) for cells in reader]
        if delimiter != "\t" or not any("\t" in cell and "\n" in cell for _, cells in rows for cell in cells):
            return rows
    except csv.Error as error:
        if delimiter != "\t":
            raise FormatError(f"is not valid CSV on line {reader.line_num}: {error}") from None
    # TSV that no spreadsheet wrote has no quoting: its quotes do not pair up, or would swallow whole rows.
    return [(number, line.split("\t")) for number, line in enumerate(lines, 1)]


def _trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if fields.setdefault(key, value) != value:
            raise FormatError(f"has the key {key!r} twice, with different values")
    return fields


def _finite(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None


_decode_json = json.JSONDecoder(object_pairs_hook=_unambiguous, parse_float=_finite, parse_constant=_finite).decode

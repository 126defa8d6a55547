"""Tables and lists as people save them: CSV, TSV, JSON Lines, and one entry on each line."""

import csv
import json
import math
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from releasebuild.formats.errors import FormatError
from releasebuild.formats.impostors import HEAD_SIZE, refuse_impostor
from releasebuild.formats.text.decoding import decode_text
from releasebuild.formats.text.strict_json import MAX_DEPTH, is_too_deep

MAX_SIZE = 64 << 20
DELIMITERS = "\t;,"
"""A later one is likelier to be part of a cell."""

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


def read_text(file: BinaryIO, limit: int | None = MAX_SIZE) -> str:
    data = file.read(limit + 1) if limit else file.read()
    if limit and len(data) > limit:
        raise FormatError(f"is larger than the limit of {limit >> 20} MiB")
    refuse_impostor(data[:HEAD_SIZE])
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


def split_cells(lines: list[str], delimiter: str) -> list[Line]:
    """The rows that have any cell, without spaces around the cells or empty cells at the end."""
    return [(number, cells) for number, raw in split_raw(lines, delimiter) if (cells := trimmed(raw))]


def split_raw(lines: list[str], delimiter: str) -> list[Line]:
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


def trimmed(cells: list[str]) -> list[str]:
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

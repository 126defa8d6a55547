"""The small files that describe a dataset, as people save them: names of categories, and `dataset_info.json`."""

from __future__ import annotations

import csv
import json
import math
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from releasebuild.formats.errors import FormatError
from releasebuild.formats.impostors import HEAD_SIZE, refuse_impostor
from releasebuild.formats.text.decoding import decode_text
from releasebuild.formats.text.strict_json import MAX_DEPTH, is_too_deep

MAX_SIZE = 64 << 20

_SHAPES = 'write {"<id>": "<name>"}, {"synsets": {"<id>": {"name": "<name>"}}}, or two columns of TSV or CSV'
_DELIMITERS = "\t;,"  # a later one is likelier to be part of a name
_ID_HEADING = re.compile(r"((class|category|label|synset)[ _-]?)?id|synset|wnid|stem", re.IGNORECASE)
_NAME_HEADING = re.compile(r"((class|category|label|synset|display)[ _-]?)?name|words", re.IGNORECASE)


def read_labels(file: BinaryIO) -> dict[str, str]:
    """Names by id, from JSON, TSV or CSV, told apart by content."""
    text = _read_text(file)
    pairs = _json_pairs(_parse_object(text)) if re.match(r'\s*(\{|\[\s*[]["{])', text) else _table_pairs(text)
    labels: dict[str, str] = {}
    for id_, name in pairs:
        if name and labels.setdefault(id_, name) != name:
            raise FormatError(f"gives {id_} two names: {labels[id_]!r} and {name!r}")
    if not labels:
        raise FormatError("holds no labels", _SHAPES)
    return labels


def read_info(file: BinaryIO) -> dict[str, Any]:
    """A JSON object. NaN and the infinities, which Python writes and JSON lacks, become None."""
    return _parse_object(_read_text(file))


def _read_text(file: BinaryIO) -> str:
    data = file.read(MAX_SIZE + 1)
    if len(data) > MAX_SIZE:
        raise FormatError(f"is larger than the limit of {MAX_SIZE >> 20} MiB")
    refuse_impostor(data[:HEAD_SIZE])
    return decode_text(data).replace("\r", "\n")


def _parse_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text, object_pairs_hook=_unambiguous, parse_float=_finite, parse_constant=_finite)
    except FormatError:
        raise
    except (ValueError, RecursionError) as error:
        raise FormatError(f"is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise FormatError("is JSON, but not an object")
    if is_too_deep(value):
        raise FormatError(f"is nested deeper than the limit of {MAX_DEPTH} levels")
    return value


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if fields.setdefault(key, value) != value:
            raise FormatError(f"has the key {key!r} twice, with different values")
    return fields


def _finite(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None


def _json_pairs(document: dict[str, Any]) -> Iterator[tuple[str, str]]:
    synsets = document.get("synsets")
    for id_, entry in (synsets if isinstance(synsets, dict) else document).items():
        name = entry.get("name") if isinstance(entry, dict) else entry
        if isinstance(name, str):
            yield id_.strip(), name.strip()
        elif name is not None:
            raise FormatError(f"gives {id_} a name that is not a string", _SHAPES)


def _table_pairs(text: str) -> Iterator[tuple[str, str]]:
    rows = _rows(text)
    # Titles have one cell, and stand above the table.
    rows = rows[next((at for at, (_, cells) in enumerate(rows) if len(cells) > 1), len(rows)) :]
    id_column, name_column, width = 0, 1, 2
    if rows and (columns := _headed_columns(rows[0][1])):
        (id_column, name_column), width = columns, len(rows.pop(0)[1])
    for number, cells in rows:
        if len(cells) > width:
            raise FormatError(
                f"has {len(cells)} columns on line {number}, not {width}",
                'quote a name that holds the separator, or head the columns to use "id" and "name"',
            )
        cells += [""] * (width - len(cells))
        yield cells[id_column], cells[name_column]


def _rows(text: str) -> list[tuple[int, list[str]]]:
    """The cells of each row that has any, with its line number."""
    lines = ["" if line.startswith(("#", "sep=")) else line.strip(" ") for line in text.split("\n")]
    # An id holds no separator, so the one that separates is the first on most lines.
    firsts = [found[0] for line in lines if (found := re.search(f"[{_DELIMITERS}]", line))]
    split = _split(lines, max(_DELIMITERS, key=firsts.count))
    rows = [(number, cells) for number, raw in split if (cells := _trimmed(raw))]
    # A spreadsheet's table need not start in the first column.
    margin = min((next(at for at, cell in enumerate(cells) if cell) for _, cells in rows), default=0)
    return [(number, cells[margin:]) for number, cells in rows]


def _split(lines: list[str], delimiter: str) -> list[tuple[int, list[str]]]:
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


def _headed_columns(cells: list[str]) -> tuple[int, int] | None:
    """Where the id and the name are, if this row is a header that says so."""
    ids = [at for at, cell in enumerate(cells) if _ID_HEADING.fullmatch(cell)]
    names = [at for at, cell in enumerate(cells) if _NAME_HEADING.fullmatch(cell)]
    return (ids[0], names[0]) if len(ids) == len(names) == 1 else None

"""The table beside images, audio or video, whose rows name the files."""

import csv
import io
import json
import posixpath
import re
from collections.abc import Container, Generator, Iterator
from contextlib import closing, suppress
from typing import Any

import releasebuild.api as rb

TABLE_NAMES = ("metadata.csv", "metadata.jsonl")


def absent_files(table: rb.InputFile, folder: str, paths: Container[str]) -> Iterator[str]:
    """The names in a table that are not among `paths`. They start at the table's `folder`."""
    names = (name for row in _rows(table) for name in _file_names(row))
    return (name for name in names if posixpath.normpath(posixpath.join(folder, name.replace("\\", "/"))) not in paths)


def names_no_files(table: rb.InputFile) -> bool:
    """Whether its first row lacks the column that `datasets` insists on. In JSON that may lie at any depth."""
    with closing(_rows(table)) as rows:
        first = next(rows, None)
    return first is not None and not re.search(r'["_]file_names?":', json.dumps(first, skipkeys=True))


def _rows(table: rb.InputFile) -> Generator[Any, None, None]:
    """As far as they can be read. Syntax is the matter of other checks."""
    with (
        io.TextIOWrapper(table.open(), "utf-8-sig", newline="") as text,
        suppress(ValueError, csv.Error, RecursionError),
    ):
        yield from csv.DictReader(text) if table.name.endswith(".csv") else map(json.loads, filter(str.strip, text))


def _file_names(row: Any) -> Iterator[str]:
    for column, value in row.items() if isinstance(row, dict) else ():
        if f"_{column}".endswith("_file_name") and isinstance(value, str) and value:
            yield value
        elif f"_{column}".endswith("_file_names") and isinstance(value, list):
            yield from (name for name in value if isinstance(name, str))

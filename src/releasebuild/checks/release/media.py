"""Whether the table beside images, audio or video names files that the release has."""

import csv
import io
import json
import posixpath
import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, suppress
from typing import Any

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing
from releasebuild.checks.release import rules
from releasebuild.formats.findings import Finding

TABLE_NAMES = ("metadata.csv", "metadata.jsonl")


def missing_media(path: str, files: Mapping[str, rb.InputFile]) -> Iterator[Finding]:
    """`path` is the table's, among `files`. The names in it start at its folder."""
    folder, missing = posixpath.dirname(path), []
    for row in _rows(files[path]):
        for name in _file_names(row):
            if posixpath.normpath(posixpath.join(folder, name.replace("\\", "/"))) not in files:
                missing.append(name)
    if missing:
        message = f"names {counted(len(missing), 'file')} that the release lacks: {listing(missing)}"
        yield rules.MISSING_MEDIA(message, files[path].spelled)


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

"""What `inspect` says of a Parquet, JSON Lines or CSV file."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from releasebuild.api.files import InputFile
from releasebuild.api.wording import columns, counted, shortened
from releasebuild.cli.answer import Answer
from releasebuild.conventions.data_files import holds_rows, own_format
from releasebuild.data.records import Record, as_text, read_records, read_tables, unless_secret
from releasebuild.formats.errors import FormatError


def describe(path: str, name: str | None = None) -> Answer:
    """It reads every row. `name` gives the format, where the path does not."""
    file = InputFile(name or path, path, os.path.abspath(path), os.path.getsize(path), False)
    if not holds_rows(file):
        raise FormatError("is one JSON document, not rows")
    rows, filled, types = 0, Counter[str](), dict[str, dict[str, None]]()
    for batch in read_tables(file, {}):
        rows += len(batch)
        for column, values in zip(batch.column_names, batch.columns, strict=True):
            filled[column] += len(values) - values.null_count
            types.setdefault(column, {})[str(values.type)] = None
    named = {column: " or ".join(kind for kind in kinds if kind != "null") or "null" for column, kinds in types.items()}
    kind, sample = (own_format(file.name) or "").lower().replace("json", "jsonl"), first_rows(file)
    fields = {column: {"type": type_, "nulls": rows - filled[column]} for column, type_ in named.items()}
    table = [[column, shortened(type_, 70), f"{rows - filled[column]:,}"] for column, type_ in named.items()]
    lines = [f"  {line}" for line in columns([["column", "type", "nulls"], *table], numbers_from=2)]
    lines = [f"{path}: {kind}, {counted(rows, 'row')}", *lines, *sample_lines(sample, "row")]
    return Answer({"format": kind, "rows": rows, "columns": fields, "sample": sample}, lines)


def first_rows(file: InputFile) -> list[dict[str, str]]:
    rows = islice(read_records(file), 3)
    return [{key: as_text(unless_secret(key, value), 200) for key, value in row.items()} for row in rows]


def sample_lines(rows: Sequence[Record], noun: str) -> Iterator[str]:
    for number, row in enumerate(rows, 1):
        yield f"  {noun} {number}:"
        yield from (f"    {line}" for line in columns([[key, shortened(text, 90)] for key, text in row.items()]))

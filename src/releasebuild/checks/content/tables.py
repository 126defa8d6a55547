"""Columns, conversations and the layout of a table's file."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.checks.content.base import ContentRule, Findings, Mark, Scan, ScannedConfig
from releasebuild.conventions.data_files import card_delimiter, own_format
from releasebuild.data.content.batches import Batch, file_of
from releasebuild.data.rows.fields import Field

_USER, _ASSISTANT, _SYSTEM = 1, 2, 3
_ROLES = {"user": _USER, "human": _USER, "system": _SYSTEM}
_ROLES |= dict.fromkeys(("assistant", "gpt", "model", "bot"), _ASSISTANT)
_CONVERSATION = re.compile(r"(?i)messag|convers|dialog|chat|turns|content|value|text|parts|utterance")
_ROLE_FIELD = re.compile(r"([^\[]*)\[\]\.(role|from)")
_PROMPT = re.compile(r"(?i)prompt|context|input|question|history")
_ANSWER = re.compile(r"(?i)(chosen|rejected|completion|response|answer|output|target|ideal|solution|truth)s?$")
_NUMBER = re.compile(r"[-+]?[0-9]*\.?[0-9]+")
_VIEWER_LIMIT = 300_000_000


class EmptyColumn(ContentRule):
    """A column has no value in any split: every row is null or empty.

    The script that made the table has probably used a wrong name for it.
    """

    name = "empty-column"
    severity = "warning"
    hint = "fill it or drop it"

    def mark(self, batch: Batch, scan: Scan) -> Iterator[Mark]:
        if batch.table is not None and len(batch):
            from releasebuild.data.rows.arrays import has_values

            yield from (Mark(0, "", (name, has_values(batch.table, name))) for name in batch.table.column_names)

    def check(self, release: ScannedConfig) -> Findings:
        counts = release.marks[self.name].counts
        if empty := [name for name, _ in counts if (name, True) not in counts]:
            yield rb.Finding(f"no row has a value of {listing(empty)}")


class ChatRoles(ContentRule):
    """In a conversation, the user or the assistant speaks twice in a row, or the user's last message has no answer.

    Many chat templates refuse such a conversation. System and tool messages may come anywhere. A column of prompts
    needs no answer.
    """

    name = "chat-roles"
    severity = "warning"
    headline = "the roles in {0} do not alternate, or the assistant does not answer, in {rows}"

    def mark(self, batch: Batch, scan: Scan) -> Iterator[Mark]:
        columns = [field.path for field in batch.fields] if batch.table is None else batch.table.column_names
        has_answers = any(_ANSWER.search(column.partition("[")[0]) for column in columns)
        # A film's cast has roles too, but nothing that is said.
        chats = {field.path.partition("[")[0] for field in batch.fields if _CONVERSATION.search(field.path)}
        for field in batch.fields:
            if (found := _ROLE_FIELD.fullmatch(field.path)) and (column := found[1]) in chats:
                needs_answer = _ANSWER.search(column) or not (has_answers or _PROMPT.search(column))
                details = _bad_turns(field, needs_answer=bool(needs_answer))
                if needs_answer:
                    details = dict.fromkeys(_ending_blank(batch, column), "no answer") | details
                yield from (Mark(row, details[row], (column,)) for row in sorted(details))


def _ending_blank(batch: Batch, column: str) -> list[int]:
    """The rows whose last message has no text. One that calls a tool needs none."""
    last: dict[int, Any] = {}
    for field in batch.fields:
        if field.path in (f"{column}[].content", f"{column}[].value"):
            last = dict(zip(field.rows.tolist(), field.to_list(), strict=True))
        elif field.path.startswith(f"{column}[].") and "call" in field.path:
            return []
    return [row for row, text in last.items() if not text.strip()]


def _bad_turns(field: Field, *, needs_answer: bool) -> dict[int, str]:
    """By row, what is wrong with the roles in this field."""
    names, rows = field.to_list(), field.rows
    codes = {name: _ROLES.get(str(name).lower(), 0) for name in set(names)}
    roles = np.fromiter(map(codes.__getitem__, names), np.int8, len(names))
    twice = rows[1:][(rows[1:] == rows[:-1]) & (roles[1:] == roles[:-1]) & np.isin(roles[1:], (_USER, _ASSISTANT))]
    spoken = roles != _SYSTEM
    is_last = np.diff(rows[spoken], append=-1) != 0
    answered = rows[spoken][is_last & (roles[spoken] != _USER)]
    unanswered = np.setdiff1d(rows, answered).tolist() if needs_answer else []
    return dict.fromkeys(unanswered, "no answer") | dict.fromkeys(twice.tolist(), "one role twice")


class SuspectTable(ContentRule):
    """The header of a CSV or TSV file looks like data, or a stray quote has joined rows.

    Either way the file loads, but rows are lost.
    """

    name = "suspect-table"
    severity = "warning"

    def mark(self, batch: Batch, scan: Scan) -> Iterator[Mark]:
        file, settings = file_of(batch.part), batch.part["settings"]
        is_csv = own_format(file.name) in ("CSV", "TSV")
        if batch.table is None or not is_csv or settings.keys() & {"header", "names", "column_names"}:
            return
        columns = {name: [cell or "" for cell in cells] for name, cells in batch.table[:1000].to_pydict().items()}
        if not batch.start and len(batch) and _header_is_data(columns):
            yield Mark(0, "", ("header", file.spelled))
        import pyarrow.compute as pc

        delimiter, shapes = card_delimiter(settings, file), [set(map(_shape, cells)) for cells in columns.values()]
        for at, column in enumerate(batch.table.columns):
            spans = pc.and_(pc.match_substring(column, "\n"), pc.match_substring(column, delimiter)).fill_null(False)
            for row, cell in zip(np.flatnonzero(spans).tolist(), column.filter(spans).to_pylist(), strict=True):
                if _holds_rows(cell, at, delimiter, shapes):
                    yield Mark(row, f"in {batch.table.column_names[at]}", ("quote",))

    def check(self, release: ScannedConfig) -> Findings:
        marks = release.marks[self.name]
        for group, count in marks.counts.items():
            if group[0] == "header":
                message = "its header looks like data, so the first row is lost and names the columns"
                yield rb.Finding(message, group[1], hint="add a first line with the names of the columns")
            else:
                hint = 'put such a cell in quotes, and write each " inside it as ""'
                yield self.listed(release, "a stray quote has joined rows", marks.rows[group], count, hint=hint)


def _header_is_data(columns: dict[str, list[str]]) -> bool:
    """Some name is like the cells below it, and none is clearly unlike them."""
    numbers = [float(name) for name in columns if _NUMBER.fullmatch(name)]
    steps = [after - before for before, after in pairwise(numbers)]
    if set(steps) in ({1}, {5}, {10}) or (len(steps) > 6 and min(steps) > 0):
        return False  # 0, 1, 2, years or wavelengths
    verdicts = {_is_like(name, [cell for cell in cells if cell]) for name, cells in columns.items()}
    return True in verdicts and False not in verdicts


def _is_like(name: str, cells: Sequence[str]) -> bool | None:
    if not cells or name.startswith("Unnamed: "):
        return None
    if all(map(_NUMBER.fullmatch, cells)):
        return bool(re.fullmatch(rf"{_NUMBER.pattern}(\.[0-9]+)?", name))  # pandas numbers a name that comes twice
    if 2 * len(set(cells)) <= len(cells) > 4:
        return re.sub(r"\.[0-9]+$", "", name) in cells
    if 2 * sum(cell.count(" ") >= 3 for cell in cells) > len(cells):
        return name.count(" ") >= 4 or (None if " " in name else False)
    return (_shape(name) != name and _shape(name) in map(_shape, cells)) or None


def _holds_rows(cell: str, column: int, delimiter: str, shapes: Sequence[set[str]]) -> bool:
    """Whether its lines have the cells of whole rows. Commas are common in text, so those cells must fit too."""
    text = delimiter * column + cell + delimiter * (len(shapes) - 1 - column)
    rows = [line.split(delimiter) for line in text.replace("\r\n", "\n").split("\n") if line]
    if len(rows) < 2 or any(len(row) != len(shapes) for row in rows):
        return False
    others = [_shape(text) in shapes[at] for row in rows for at, text in enumerate(row) if text and at != column]
    return delimiter == "\t" or 2 * sum(others) > len(others)


def _shape(cell: str) -> str:
    return re.sub("[0-9]+", "0", cell[:100])


class LargeRowGroup(ContentRule):
    """A row group of Parquet holds more than 300 MB, so the Hub's viewer would not read it."""

    name = "large-row-group"
    severity = "warning"
    hint = "write it again with a smaller row_group_size, or with parquet-pack"

    def mark(self, batch: Batch, scan: Scan) -> Iterator[Mark]:
        if not batch.start and own_format((file := file_of(batch.part)).name) == "Parquet":
            import pyarrow.parquet as pq

            with file.open() as stream:
                footer = pq.read_metadata(stream)
            size = max((footer.row_group(at).total_byte_size for at in range(footer.num_row_groups)), default=0)
            if size > _VIEWER_LIMIT:
                yield Mark(0, "", (file.spelled, size))

    def check(self, release: ScannedConfig) -> Findings:
        for file, size in release.marks[self.name].counts:
            yield rb.Finding(f"has a row group of {rb.format_size(size)}, and the Hub's viewer reads 300 MB", file)

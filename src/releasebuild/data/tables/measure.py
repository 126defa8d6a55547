"""What is done with one table, perhaps on another machine."""

from base64 import b64encode
from collections import Counter
from typing import TypedDict

import releasebuild.api as rb
from releasebuild.conventions.data_files import own_format
from releasebuild.data.rows.arrays import class_names
from releasebuild.data.tables.columns import Columns, encode_schema, misfits
from releasebuild.data.tables.reading import TableFile, TableReader
from releasebuild.data.tables.values import as_text, digest_of, values_in
from releasebuild.formats.errors import Flaw, FormatError

_EXAMPLE_LENGTH = 64


class TableRequest(TypedDict):
    table: TableFile
    columns: Columns | None
    """What the rows must fit, if that is known."""
    in_first_split: bool
    category: str | None
    keys: list[str]
    """The columns whose values are compared."""


class TableCounts(TypedDict):
    rows: int
    types: dict[str, str]
    filled: dict[str, int]
    """For each column, the rows in which it is not null."""
    categories: dict[str, int]
    digests: dict[str, str]
    """For each key, those of its values, joined and in base64."""
    classes: dict[str, list[str]]
    flaws: list[Flaw]


class ValueSearch(TypedDict):
    table: TableFile
    key: str
    digests: list[str]


def first_columns(task: rb.Task, table: TableFile) -> Columns | None:
    """None if it is empty, or cannot be read, which measuring it reports. A text file without rows has no types."""
    reader = TableReader(table, lambda _: task.progress())
    try:
        batch = next(iter(reader), None)
    except FormatError:
        return None
    if batch is None:
        return None
    types = {field.name: "json" if [field.name] in reader.as_text else str(field.type) for field in batch.schema}
    name = table["file"].name
    return Columns(
        file=name,
        stated=False,
        types=types,
        schema=encode_schema(batch.schema),
        features={},
        classes={column: (name, names) for column, names in class_names(batch.schema).items()},
        as_text=reader.as_text,
        read_whole=reader.is_document,
    )


def measure_table(task: rb.Task, request: TableRequest) -> TableCounts | None:
    """None if it cannot be read, which fails the step without hiding the other bad files."""
    try:
        return _measure(task, request)
    except FormatError as error:
        task.check(False, str(error), file=request["table"]["file"], hint=error.hint)
        return None


def find_values(task: rb.Task, search: ValueSearch) -> list[str]:
    """Some of the values that have these digests, to show."""
    wanted, found = set(map(bytes.fromhex, search["digests"])), dict[bytes, object]()
    for batch in TableReader(search["table"], lambda _: task.progress()):
        found |= {digest: value for value in values_in(batch, search["key"]) if (digest := digest_of(value)) in wanted}
        if len(found) == len(wanted):
            break
    texts = (" ".join(as_text(value).split()) or '""' for value in found.values())
    return [text if len(text) <= _EXAMPLE_LENGTH else f"{text[:_EXAMPLE_LENGTH]}…" for text in texts]


def _measure(task: rb.Task, request: TableRequest) -> TableCounts:
    table, columns, category = request["table"], request["columns"], request["category"]
    rows, types, misfit = 0, dict[str, str](), dict[str, str]()
    filled, categories, classes = Counter[str](), Counter[str](), dict[str, list[str]]()
    digests = {key: bytearray() for key in request["keys"]}
    for batch in (reader := TableReader(table, task.progress)):
        rows += batch.num_rows
        for name, column in zip(batch.column_names, batch.columns, strict=True):
            types.setdefault(name, str(column.type))
            filled[name] += len(column) - column.null_count
        classes = classes or class_names(batch.schema)
        if columns and batch.num_rows:
            as_json = own_format(table["file"].name) == "JSON" and not (
                columns["read_whole"] and request["in_first_split"]
            )
            misfit = dict(misfits(batch, columns, objects_as_text=as_json)) | misfit
        for value in values_in(batch, category) if category else ():
            categories.update(
                {as_text(one) for one in (value if isinstance(value, list) else [value]) if one is not None}
            )
        for key, joined in digests.items():
            joined += b"".join(map(digest_of, values_in(batch, key)))
    return TableCounts(
        rows=rows,
        types=types,
        filled=dict(filled),
        categories=dict(categories),
        digests={key: b64encode(joined).decode() for key, joined in digests.items()},
        classes=classes,
        flaws=[*(Flaw("column-type", message) for message in misfit.values()), *dict.fromkeys(reader.flaws)],
    )

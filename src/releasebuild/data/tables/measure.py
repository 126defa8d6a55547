"""What is done with one table, perhaps on another machine."""

from base64 import b64encode
from collections import Counter
from typing import TypedDict

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.data.tables import rules
from releasebuild.data.tables.columns import Columns, class_names, encode_schema, misfits, renumbered_classes
from releasebuild.data.tables.json_batches import free_places, is_from_document
from releasebuild.data.tables.reading import Table, read_batches
from releasebuild.data.tables.values import as_text, digest_of, values_in
from releasebuild.formats.errors import FormatError
from releasebuild.formats.findings import Finding

_EXAMPLE_LENGTH = 64


class Request(TypedDict):
    table: Table
    columns: Columns | None
    """What the rows must fit, if that is known."""
    in_first_split: bool
    category: str | None
    keys: list[str]
    """The columns whose values are compared."""


class Measurement(TypedDict):
    rows: int
    types: dict[str, str]
    filled: dict[str, int]
    """For each column, the rows in which it is not null."""
    categories: dict[str, int]
    digests: dict[str, str]
    """For each key, those of its values, joined and in base64."""
    findings: list[Finding]


class Search(TypedDict):
    table: Table
    key: str
    digests: list[str]


def first_columns(task: rb.Task, table: Table) -> Columns | None:
    """None if it is empty, or cannot be read, which measuring it reports. A text file without rows has no types."""
    try:
        batch = next(read_batches(table, lambda _: task.progress(), lambda _: None), None)
    except FormatError:
        return None
    if batch is None:
        return None
    free = free_places(batch)
    types = {field.name: "json" if [field.name] in free else str(field.type) for field in batch.schema}
    name = table["file"].name
    return Columns(
        file=name,
        stated=False,
        types=types,
        schema=encode_schema(batch.schema),
        features={},
        classes={column: (name, names) for column, names in class_names(batch.schema).items()},
        free=free,
        read_whole=is_from_document(batch),
    )


def measure_table(task: rb.Task, request: Request) -> Measurement | None:
    """None if it cannot be read, which fails the step without hiding the other bad files."""
    try:
        return _measure(task, request)
    except FormatError as error:
        task.check(False, str(error), file=request["table"]["file"], hint=error.hint)
        return None


def find_values(task: rb.Task, search: Search) -> list[str]:
    """Some of the values that have these digests, to show."""
    wanted, found = set(map(bytes.fromhex, search["digests"])), dict[bytes, object]()
    for batch in read_batches(search["table"], lambda _: task.progress(), lambda _: None):
        found |= {digest: value for value in values_in(batch, search["key"]) if (digest := digest_of(value)) in wanted}
        if len(found) == len(wanted):
            break
    texts = (" ".join(as_text(value).split()) or '""' for value in found.values())
    return [text if len(text) <= _EXAMPLE_LENGTH else f"{text[:_EXAMPLE_LENGTH]}…" for text in texts]


def _measure(task: rb.Task, request: Request) -> Measurement:
    table, columns, category = request["table"], request["columns"], request["category"]
    rows, types, findings, misfit = 0, dict[str, str](), list[Finding](), dict[str, Finding]()
    filled, categories = Counter[str](), Counter[str]()
    digests = {key: bytearray() for key in request["keys"]}
    for batch in read_batches(table, task.progress, findings.append):
        if len(set(batch.column_names)) < batch.num_columns:
            raise FormatError(f"has two columns of one name: {listing(batch.column_names)}")
        rows += batch.num_rows
        for name, column in zip(batch.column_names, batch.columns, strict=True):
            types.setdefault(name, str(column.type))
            filled[name] += len(column) - column.null_count
        if columns and batch.num_rows:
            as_json = table["format"] == "JSON" and not (columns["read_whole"] and request["in_first_split"])
            misfit = (
                dict([*renumbered_classes(batch, columns), *misfits(batch, columns, objects_as_text=as_json)]) | misfit
            )
        for value in values_in(batch, category) if category else ():
            categories.update(
                {as_text(one) for one in (value if isinstance(value, list) else [value]) if one is not None}
            )
        for key, joined in digests.items():
            joined += b"".join(map(digest_of, values_in(batch, key)))
    # A row of JSON may well leave a field out.
    if columns and rows and table["format"] != "JSON" and (lacking := [n for n in columns["types"] if n not in types]):
        message = f"lacks columns of {columns['file']}, which load as null: {listing(lacking)}"
        findings.append(rules.MISSING_COLUMN(message))
    return Measurement(
        rows=rows,
        types=types,
        filled=dict(filled),
        categories=dict(categories),
        digests={key: b64encode(joined).decode() for key, joined in digests.items()},
        findings=[*misfit.values(), *dict.fromkeys(findings)],
    )

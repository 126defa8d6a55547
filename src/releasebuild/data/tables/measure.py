"""What is done with one table, perhaps on another machine."""

import json
import re
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple, TypedDict

import pyarrow as pa

import releasebuild.api as rb
from releasebuild.api.wording import shortened
from releasebuild.data.rows.arrays import class_names, plain
from releasebuild.data.rows.digests import DIGEST_SIZE
from releasebuild.data.tables.columns import Columns, encode_schema, misfits
from releasebuild.data.tables.reading import TableFile, TableReader
from releasebuild.formats.errors import Flaw, FormatError
from releasebuild.formats.text.rows import text_of


class TableRequest(NamedTuple):
    table: TableFile
    columns: Columns | None
    """What the rows must fit, if that is known."""
    objects_as_text: bool
    """Whether the loader turns a JSON object into text, where the column is one of text."""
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


def first_columns(task: rb.Task, table: TableFile) -> Columns | None:
    """None if it is empty, or cannot be read, which measuring it reports. A text file without rows has no types."""
    reader, name = TableReader(table, lambda _: task.progress()), table["file"].name
    with suppress(FormatError):
        for batch in reader:
            return Columns(
                file=name,
                features={},
                types={each.name: "json" if [each.name] in reader.as_text else str(each.type) for each in batch.schema},
                schema=encode_schema(batch.schema),
                classes={column: (name, names) for column, names in class_names(batch.schema).items()},
                as_text=reader.as_text,
                read_whole=reader.is_document,
            )
    return None


def measure_table(task: rb.Task, request: TableRequest) -> TableCounts | None:
    """None if it cannot be read, which fails the step without hiding the other bad files."""
    table, columns, objects_as_text, category, keys = request
    rows, types, misfit = 0, dict[str, str](), dict[str, str]()
    filled, categories, classes = Counter[str](), Counter[str](), dict[str, list[str]]()
    digests = {key: bytearray() for key in keys}
    reader = TableReader(table, task.progress)
    try:
        for batch in reader:
            rows += len(batch)
            for name, column in zip(batch.column_names, batch.columns, strict=True):
                types.setdefault(name, str(column.type))
                filled[name] += len(column) - column.null_count
            classes = classes or class_names(batch.schema)
            if columns and len(batch):
                misfit = dict(misfits(batch, columns, objects_as_text=objects_as_text)) | misfit
            for value in _values_in(batch, category) if category else ():
                values = value if isinstance(value, list) else [value]
                categories.update({_as_text(one) for one in values if one is not None})
            for key, joined in digests.items():
                joined += b"".join(map(digest_of, _values_in(batch, key)))
    except FormatError as error:
        task.check(False, str(error), file=table["file"], hint=error.hint)
        return None
    return TableCounts(
        rows=rows,
        types=types,
        filled=dict(filled),
        categories=dict(categories),
        digests={key: b64encode(joined).decode() for key, joined in digests.items()},
        classes=classes,
        flaws=[*(Flaw("column-type", message) for message in misfit.values()), *dict.fromkeys(reader.flaws)],
    )


def find_values(task: rb.Task, search: tuple[TableFile, str, list[str]]) -> list[str]:
    """The values of a table's column that have these digests, to show."""
    table, key, digests = search
    wanted, found = set(map(bytes.fromhex, digests)), dict[bytes, object]()
    for batch in TableReader(table, lambda _: task.progress()):
        found |= {digest: value for value in _values_in(batch, key) if (digest := digest_of(value)) in wanted}
        if len(found) == len(wanted):
            break
    return [shortened(" ".join(_as_text(value).split()) or '""', 64) for value in found.values()]


def _values_in(batch: pa.Table, name: str) -> Iterator[Any]:
    """Those that are not null. A name may go on to a field or an item, as `messages.0.content` does."""
    column, *fields = [name] if name in batch.column_names else name.split(".")
    if column in batch.column_names:
        for value in plain(batch[column]).to_pylist():
            if (found := _field(value, fields) if fields else value) is not None and found == found:  # not NaN
                yield found


def _as_text(value: Any) -> str:
    if isinstance(value, str | int | float):
        return text_of(value)
    if isinstance(value, bytes):
        return sha256(value).hexdigest()
    return json.dumps(value, sort_keys=True, default=_as_text) if isinstance(value, dict | list) else str(value)


def digest_of(value: Any) -> bytes:
    """It is the same whatever type a file gives the value."""
    data = value if isinstance(value, bytes) else _as_text(value).encode("utf-8", "surrogatepass")
    return sha256(data).digest()[:DIGEST_SIZE]


def _field(value: Any, fields: Sequence[str]) -> Any:
    for field in fields:
        if isinstance(value, str):  # objects that differ in their keys are held as JSON text
            with suppress(ValueError):
                value = json.loads(value)
        if isinstance(value, list) and re.fullmatch("-?[0-9]{1,9}", field):
            value = value[int(field)] if -len(value) <= int(field) < len(value) else None
        else:
            value = value.get(field) if isinstance(value, dict) else None
    return value

"""Whether a batch of rows fits the columns that `datasets` took from the card or from the first batch."""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from typing import TypedDict

import pyarrow as pa

from releasebuild.formats.findings import Finding
from releasebuild.steps.dataset.tables import rules
from releasebuild.steps.dataset.tables.json_batches import Place


class Columns(TypedDict):
    """What all rows of a dataset are cast to."""

    file: str
    """The table or the card that sets them."""
    stated: bool
    """Whether that is the card."""
    types: dict[str, str]
    schema: str
    """Those of the columns whose type is judged, as `encode_schema` gives them."""
    free: list[Place]


def encode_schema(schema: pa.Schema) -> str:
    return b64encode(schema.remove_metadata().serialize()).decode()


def has_map(kind: pa.DataType) -> bool:
    return pa.types.is_map(kind) or any(has_map(kind.field(number).type) for number in range(kind.num_fields))


def misfits(batch: pa.Table, columns: Columns, *, from_json: bool) -> Iterator[tuple[str, Finding]]:
    """Each column that would stop the loader."""
    first, schema = columns["file"], pa.ipc.read_schema(pa.py_buffer(b64decode(columns["schema"])))
    wanted_types = dict(zip(schema.names, schema.types, strict=True))
    for name, column in zip(batch.column_names, batch.columns, strict=True):
        if name not in columns["types"]:
            verb = "state" if columns["stated"] else "start with"
            yield name, rules.EXTRA_COLUMN(f"has the column {name}, which {first} does not {verb}")
        if (wanted := wanted_types.get(name)) is None:
            continue
        if from_json and pa.types.is_struct(column.type) and pa.types.is_string(wanted):
            continue  # it becomes JSON text
        if (cause := next(filter(None, (_refusal(chunk, wanted) for chunk in column.chunks)), None)) is not None:
            message = f"its column {name} is {column.type}, but {first} makes it {wanted}: {cause}"
            yield name, rules.COLUMN_TYPE(message)


def _refusal(values: pa.Array, wanted: pa.DataType) -> str | None:
    """Why the loader could not cast them. It fills in missing fields, and loses no value."""
    wanted = _plain(wanted)
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if values.type == wanted or pa.types.is_null(values.type):
        return None
    if pa.types.is_struct(values.type) and pa.types.is_struct(wanted):
        fields = {field.name: field.type for field in wanted}
        causes = (
            _refusal(child, fields[field.name]) if field.name in fields else f"the field {field.name} is new"
            for field, child in zip(values.type, values.flatten(), strict=True)
        )
        return next(filter(None, causes), None)
    if _is_list(values.type) and _is_list(wanted):
        if pa.types.is_fixed_size_list(wanted) and {*values.value_lengths().to_pylist()} - {wanted.list_size, None}:
            return "a list has another length"
        return _refusal(values.flatten(), wanted.value_type)
    if pa.types.is_null(wanted):
        return "it holds no value there"
    if pa.types.is_nested(values.type) or pa.types.is_nested(wanted):
        return "one cannot be cast to the other"
    try:
        values.cast(wanted)
    except pa.ArrowException as error:
        return str(error)[:200]
    return None


def _plain(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return kind.storage_type
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)

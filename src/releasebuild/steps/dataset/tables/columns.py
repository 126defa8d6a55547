"""Whether a batch of rows fits the columns that `datasets` took from the first one."""

from collections.abc import Iterator

import pyarrow as pa

from releasebuild.formats.findings import Finding
from releasebuild.steps.dataset.tables import rules


def misfits(batch: pa.Table, schema: pa.Schema, first: str, *, from_json: bool) -> Iterator[tuple[str, Finding]]:
    """Each column that would stop the loader. `first` names the file that the schema is from."""
    for name, column in zip(batch.column_names, batch.columns, strict=True):
        if name not in schema.names:
            yield name, rules.EXTRA_COLUMN(f"has the column {name}, which {first} does not start with")
            continue
        wanted = schema.field(name).type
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

"""Arrow's many types reduced to a few: structs, lists, text, bytes, numbers and booleans."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from releasebuild.data.rows.fields import Field, python_fields

RowNumbers = NDArray[np.int64]


def map_types(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """The type with `change` applied at every depth, and with one kind of list."""
    if isinstance(kind, pa.BaseExtensionType) and not isinstance(kind, pa.JsonType):
        return map_types(kind.storage_type, change)
    if pa.types.is_dictionary(kind):
        return map_types(kind.value_type, change)
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, map_types(field.type, change)) for field in kind])
    return pa.list_(map_types(kind.field(0).type, change)) if pa.types.is_nested(kind) else change(kind)


def plain(column: pa.ChunkedArray) -> pa.Array:
    """Times become text, because Python cannot hold all of them."""
    values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    kind = map_types(column.type, _plain)
    try:
        return values.cast(kind)
    except pa.ArrowInvalid:  # a time zone that this machine does not know
        local = map_types(column.type, lambda t: pa.timestamp(t.unit) if pa.types.is_timestamp(t) else t)
        return values.cast(local).cast(kind)


def _plain(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_temporal(kind) or kind in (pa.large_string(), pa.string_view()):
        return pa.string()
    is_bytes = pa.types.is_fixed_size_binary(kind) or kind in (pa.large_binary(), pa.binary_view())
    return pa.binary() if is_bytes else pa.float32() if kind == pa.float16() else kind


def python_rows(batch: pa.Table) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = pa.table([*map(plain, batch)], batch.column_names).to_pylist()
    return rows


def flat_arrays(batch: pa.Table, *, with_rows: bool = True) -> Iterator[tuple[str, pa.Array, RowNumbers]]:
    """Each field at any depth: its path, such as `messages[].content`, its values but null, and the row of each."""

    def below(path: str, values: pa.Array, rows: RowNumbers) -> Iterator[tuple[str, pa.Array, RowNumbers]]:
        if values.null_count:
            rows = rows[values.is_valid().to_numpy(zero_copy_only=False)] if with_rows else rows
            values = values.drop_null()
        if pa.types.is_struct(values.type):
            for field, child in zip(values.type, values.flatten(), strict=True):
                yield from below(f"{path}.{field.name}", child, rows)
        elif pa.types.is_list(values.type):
            rows = np.repeat(rows, values.value_lengths().to_numpy()) if with_rows else rows
            yield from below(f"{path}[]", values.flatten(), rows)
        elif len(values):
            yield path, values, rows

    for name, column in zip(batch.column_names, batch.columns, strict=True):
        yield from below(name, plain(column), np.arange(len(batch)))


def texts_in(batch: pa.Table) -> Iterator[tuple[str, list[str], RowNumbers]]:
    """The same for the fields that hold text."""
    for path, values, rows in flat_arrays(batch):
        if values.type in (pa.string(), pa.json_()):
            yield path, values.to_pylist(), rows


def text_and_bytes(batch: pa.Table) -> Iterator[Field]:
    """A column of the type JSON is parsed."""
    for path, values, rows in flat_arrays(batch):
        if isinstance(values.type, pa.JsonType):
            with suppress(ValueError, RecursionError):
                fields = python_fields(map(json.loads, values.to_pylist()), path)
                yield from (field._replace(rows=rows[field.rows]) for field in fields)
                continue
        if values.type in (pa.string(), pa.binary(), pa.json_()):
            yield Field(path, values, rows)


def has_values(batch: pa.Table, column: str) -> bool:
    """Whether it holds anything but null, NaN, empty lists and empty text."""
    for _, values, _ in flat_arrays(batch.select([column]), with_rows=False):
        is_empty = pc.equal(values, "") if values.type == pa.string() else pc.is_null(values, nan_is_null=True)
        if not pc.all(is_empty).as_py():
            return True
    return False


def stored_features(schema: pa.Schema) -> dict[str, dict[str, Any]]:
    """By column, as `datasets` records them in the Parquet files that it writes."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        return {name: each for name, each in features.items() if isinstance(each, dict) and name in schema.names}
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}


def class_names(schema: pa.Schema) -> dict[str, list[str]]:
    classes = ((name, each) for name, each in stored_features(schema).items() if each.get("_type") == "ClassLabel")
    return {name: list(map(str, each["names"])) for name, each in classes if isinstance(each.get("names"), list)}


def with_class_names(batch: pa.Table) -> pa.Table:
    """A class that has no name, such as -1, becomes null."""
    for name, names in class_names(batch.schema).items():
        if pa.types.is_integer(batch[name].type):
            known = pc.index_in(batch[name], pa.array(range(len(names)), pa.int64()))
            batch = batch.set_column(batch.column_names.index(name), name, pa.array(names, pa.string()).take(known))
    return batch

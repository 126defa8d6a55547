"""The columns that `datasets` takes from the card or from the first rows, and why it could not cast values to them."""

from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from typing import TypedDict

import pyarrow as pa

from releasebuild.conventions.features import MEDIA_FEATURES, Feature
from releasebuild.data.rows.json_rows import KeyPath

_NO_CAST = "one cannot be cast to the other"
_OTHER_TYPES = (*MEDIA_FEATURES, "bio_sequence", "bio_structure", "double", "float", "json")


class Columns(TypedDict):
    """What all rows of a dataset are cast to."""

    file: str
    """The card, if that states `features`, or else the first table."""
    features: dict[str, Feature]
    types: dict[str, str]
    schema: str
    """The columns that have an Arrow type, as `encode_schema` gives them."""
    classes: dict[str, tuple[str, list[str]]]
    """For a column of classes, the first file and the names that it has for them."""
    as_text: list[KeyPath]
    read_whole: bool
    """Whether the first file is one JSON document. The loader then has no types yet for the first split."""


def encode_schema(schema: pa.Schema) -> str:
    return b64encode(schema.remove_metadata().serialize()).decode()


def misfits(batch: pa.Table, columns: Columns, *, objects_as_text: bool) -> Iterator[tuple[str, str]]:
    """Each column whose values would stop the loader, and why."""
    schema = pa.ipc.read_schema(pa.py_buffer(b64decode(columns["schema"])))
    wanted_types = dict(zip(schema.names, schema.types, strict=True))
    for name, column in zip(batch.column_names, batch.columns, strict=True):
        if objects_as_text and pa.types.is_struct(column.type) and columns["types"].get(name) == "string":
            continue
        wanted = wanted_types.get(name)
        causes = (_refusal(chunk, columns["features"].get(name, wanted)) for chunk in column.chunks)
        if cause := next(filter(None, causes), None):
            instead = "states a feature that it does not fit" if wanted is None else f"makes it {wanted}"
            yield name, f"its column {name} is {column.type}, but {columns['file']} {instead}: {cause}"


def is_known(name: str) -> bool:
    """False for a word such as `int` or `str`."""
    return not name.isidentifier() or name.lower() in _OTHER_TYPES or hasattr(pa, name) or hasattr(pa, f"{name}_")


def arrow_type(feature: Feature) -> pa.DataType | None:
    """None for a feature that can be stored in several ways, such as an image or a class."""
    match feature:
        case str(name):
            try:
                return pa.type_for_alias(name)
            except ValueError:
                return None
        case {"struct": fields}:
            types = {name: arrow_type(field) for name, field in fields.items()}
            return pa.struct(types) if types and all(kind is not None for kind in types.values()) else None
        case {"list": item} if (kind := arrow_type(item)) is not None:
            return pa.list_(kind)
    return None


def _refusal(values: pa.Array, wanted: pa.DataType | Feature) -> str | None:
    """The loader fills in missing fields, and loses no value. A feature that is not known here passes."""
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if pa.types.is_null(values.type) or (isinstance(wanted, pa.DataType) and values.type == wanted):
        return None
    match wanted := _as_feature(wanted):
        case {"struct": fields} if pa.types.is_struct(values.type):
            causes = (
                _refusal(child, fields[field.name]) if field.name in fields else f"the field {field.name} is new"
                for field, child in zip(values.type, values.flatten(), strict=True)
            )
            return next(filter(None, causes), None)
        case {"list": item, "length": length} if _is_list(values.type):
            if length is not None and {*values.value_lengths().to_pylist()} - {length, None}:
                return "a list has another length"
            return _refusal(values.flatten(), item)
        case {"classes": names} if not pa.types.is_nested(values.type):
            return _unknown_class(values, names)
        case dict():
            return _NO_CAST
        case str(name) if name in MEDIA_FEATURES:
            return None if _may_be_media(values.type, name) else f"{name} needs a path or bytes"
    kind = arrow_type(wanted) if isinstance(wanted, str) else wanted
    return None if kind is None else _scalar_refusal(values, kind)


def _scalar_refusal(values: pa.Array, wanted: pa.DataType) -> str | None:
    if pa.types.is_null(wanted):
        return "it holds no value there"
    if pa.types.is_nested(values.type) or pa.types.is_nested(wanted):
        return _NO_CAST
    try:
        values.cast(wanted)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        return str(error)[:200]
    return None


def _as_feature(kind: pa.DataType | Feature) -> pa.DataType | Feature:
    if isinstance(kind, pa.BaseExtensionType):
        kind = kind.storage_type
    if isinstance(kind, pa.StructType):
        return {"struct": {field.name: field.type for field in kind}}
    if isinstance(kind, pa.DataType) and _is_list(kind):
        return {"list": kind.value_type, "length": getattr(kind, "list_size", None)}
    return kind.value_type if isinstance(kind, pa.DictionaryType) else kind


def _may_be_media(stored: pa.DataType, kind: str) -> bool:
    """A path, bytes, or a struct of the two; or else an image's pixels."""
    if not _is_list(stored):
        return not pa.types.is_primitive(stored)
    while _is_list(stored):
        stored = stored.value_type
    return kind == "image" and (pa.types.is_primitive(stored) or pa.types.is_null(stored))


def _unknown_class(values: pa.Array, names: Sequence[str]) -> str | None:
    """A class is a name or its number. A negative number, such as -1 or -100, stands for none."""
    known = {*names, *map(str, range(-1, len(names)))}
    for value in values.drop_null().unique().to_pylist():
        if isinstance(value, int | float):
            fits = value < len(names) and value % 1 == 0
        else:
            fits = value in known or str(value).strip() in known
        if not fits:
            return f"{str(value)[:64]} is none of its {len(names):,} classes"
    return None


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)

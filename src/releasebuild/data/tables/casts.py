"""Why `datasets` could not cast values to an Arrow type, or to a feature as a card states it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from releasebuild.data.tables.dataset_info import MEDIA, arrow_type, by_name

Refusal = Callable[[pa.Array, Any], str | None]

_NO_CAST = "one cannot be cast to the other"


def cast_refusal(values: pa.Array, wanted: pa.DataType) -> str | None:
    """The loader fills in missing fields, and loses no value."""
    wanted = _plain(wanted)
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if values.type == wanted or pa.types.is_null(values.type):
        return None
    if pa.types.is_struct(wanted):
        return _in_fields(values, {field.name: field.type for field in wanted}, cast_refusal)
    if _is_list(wanted):
        return _in_items(values, wanted.value_type, getattr(wanted, "list_size", None), cast_refusal)
    if pa.types.is_null(wanted):
        return "it holds no value there"
    if pa.types.is_nested(values.type) or pa.types.is_nested(wanted):
        return _NO_CAST
    try:
        values.cast(wanted)
    except pa.ArrowException as error:
        return str(error)[:200]
    return None


def feature_refusal(values: pa.Array, feature: Any) -> str | None:
    """A feature that is not known here passes."""
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if pa.types.is_null(values.type):
        return None
    match feature:
        case {"dtype": inner} | {"struct": list(inner)}:
            return feature_refusal(values, inner)
        case list(fields):
            return _in_fields(values, by_name(fields), feature_refusal)
        case {"sequence": list(fields)}:
            lists = {name: {"list": field} for name, field in by_name(fields).items()}
            return _in_fields(values, lists, feature_refusal)
        case {"list": item} | {"large_list": item} | {"sequence": item}:
            return _in_items(values, item, feature.get("length"), feature_refusal)
        case {"translation": {"languages": list(languages)}}:
            return _in_fields(values, dict.fromkeys(languages, "string"), feature_refusal)
        case {"class_label": {"names": dict(names) | list(names)}}:
            return _unknown_class(values, list(map(str, names.values() if isinstance(names, dict) else names)))
        case str() | dict() if (kind := feature if isinstance(feature, str) else next(iter(feature), None)) in MEDIA:
            return None if _may_be_media(values.type, kind) else f"{kind} needs a path or bytes"
    return None if (wanted := arrow_type(feature)) is None else cast_refusal(values, wanted)


def _may_be_media(stored: pa.DataType, kind: str) -> bool:
    """A path, bytes, or a struct of the two; or else an image's pixels."""
    if not _is_list(stored):
        return not pa.types.is_primitive(stored)
    while _is_list(stored):
        stored = stored.value_type
    return kind == "image" and (pa.types.is_primitive(stored) or pa.types.is_null(stored))


def _unknown_class(values: pa.Array, names: Sequence[str]) -> str | None:
    """A class is a name or its number. A negative number, such as -1 or -100, stands for none."""
    if pa.types.is_nested(values.type):
        return _NO_CAST
    known = {*names, *map(str, range(-1, len(names)))}
    for value in values.drop_null().unique().to_pylist():
        if isinstance(value, int | float):
            is_known = value < len(names) and value % 1 == 0
        else:
            is_known = value in known or str(value).strip() in known
        if not is_known:
            return f"{str(value)[:64]} is none of its {len(names):,} classes"
    return None


def _in_fields(values: pa.Array, fields: Mapping[str, Any], refusal: Refusal) -> str | None:
    if not pa.types.is_struct(values.type):
        return _NO_CAST
    causes = (
        refusal(child, fields[field.name]) if field.name in fields else f"the field {field.name} is new"
        for field, child in zip(values.type, values.flatten(), strict=True)
    )
    return next(filter(None, causes), None)


def _in_items(values: pa.Array, item: Any, length: Any, refusal: Refusal) -> str | None:
    if not _is_list(values.type):
        return _NO_CAST
    if isinstance(length, int) and length >= 0 and {*values.value_lengths().to_pylist()} - {length, None}:
        return "a list has another length"
    return refusal(values.flatten(), item)


def _plain(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return kind.storage_type
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)

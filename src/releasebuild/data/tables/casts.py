"""Why `datasets` could not cast values to an Arrow type, or to a feature that a card states."""

from collections.abc import Sequence

import pyarrow as pa

from releasebuild.conventions.features import MEDIA_FEATURES, Feature

_NO_CAST = "one cannot be cast to the other"
_OTHER_TYPES = (*MEDIA_FEATURES, "bio_sequence", "bio_structure", "double", "float", "json")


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


def cast_refusal(values: pa.Array, wanted: pa.DataType | Feature) -> str | None:
    """The loader fills in missing fields, and loses no value. A feature that is not known here passes."""
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if pa.types.is_null(values.type) or (isinstance(wanted, pa.DataType) and values.type == wanted):
        return None
    match wanted := _as_feature(wanted):
        case {"struct": fields} if pa.types.is_struct(values.type):
            causes = (
                cast_refusal(child, fields[field.name]) if field.name in fields else f"the field {field.name} is new"
                for field, child in zip(values.type, values.flatten(), strict=True)
            )
            return next(filter(None, causes), None)
        case {"list": item, "length": length} if _is_list(values.type):
            if length is not None and {*values.value_lengths().to_pylist()} - {length, None}:
                return "a list has another length"
            return cast_refusal(values.flatten(), item)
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

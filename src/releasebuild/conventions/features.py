"""The columns and types that a dataset card states under `features`."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

MEDIA_FEATURES = ("audio", "image", "mesh", "nifti", "pdf", "video")

Feature: TypeAlias = str | dict[str, Any] | None
"""JSON data: a name such as `int64` or `image`, `{"struct": {name: Feature}}`, `{"list": Feature, "length": n}` or
`{"classes": [name]}`. None is a feature that is not known here."""


def card_features(entries: Any) -> dict[str, Feature]:
    """By column, from the YAML under `features`."""
    return {name: _feature(entry) for name, entry in by_name(entries).items()}


def by_name(entries: Any) -> dict[str, Mapping[str, Any]]:
    """A card writes its features and its splits as lists of entries that have a `name`."""
    listed = entries if isinstance(entries, list) else ()
    return {str(entry["name"]): entry for entry in listed if isinstance(entry, dict) and "name" in entry}


def type_names(feature: Feature) -> Iterator[str]:
    """The names in it, at any depth."""
    match feature:
        case str(name):
            yield name
        case {"list": item}:
            yield from type_names(item)
        case {"struct": fields}:
            for field in fields.values():
                yield from type_names(field)


def _feature(entry: Any) -> Feature:
    match entry:
        case str(name):
            return name
        case {"dtype": inner}:
            return _feature(inner)
        case list(fields) | {"struct": list(fields)}:
            return {"struct": card_features(fields)}
        case {"sequence": list(fields)}:
            return {"struct": {name: {"list": item, "length": None} for name, item in card_features(fields).items()}}
        case {"list": item} | {"large_list": item} | {"sequence": item}:
            length = entry.get("length")
            return {"list": _feature(item), "length": length if isinstance(length, int) and length >= 0 else None}
        case {"translation": {"languages": list(languages)}}:
            return {"struct": dict.fromkeys(map(str, languages), "string")}
        case {"class_label": {"names": dict(names) | list(names)}}:
            return {"classes": list(map(str, names.values() if isinstance(names, dict) else names))}
        case dict():
            return next((name for name in MEDIA_FEATURES if name in entry), None)
    return None

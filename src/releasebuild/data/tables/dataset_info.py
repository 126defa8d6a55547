"""What a card's `dataset_info` states, and `datasets` holds the files to: the columns, and the rows of each split."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from releasebuild.api.wording import counted, listing

Info = Mapping[str, Any]

MEDIA = ("audio", "image", "mesh", "nifti", "pdf", "video")
_OTHER_WORDS = (*MEDIA, "bio_sequence", "bio_structure", "double", "float", "json")
"""With the names of pyarrow's types, all that a `dtype` may be in one word."""


def stated_types(info: Info) -> dict[str, pa.DataType | None]:
    """None stands for a feature that is stored in several ways, such as an image or a class."""
    return {name: arrow_type(feature) for name, feature in by_name(info.get("features")).items()}


def stated_features(info: Info) -> dict[str, Any]:
    """By column, as JSON data, which YAML need not be."""
    features: dict[str, Any] = json.loads(json.dumps(by_name(info.get("features")), default=str, skipkeys=True))
    return features


def unknown_types(feature: Any) -> Iterator[str]:
    """Words such as `int` and `str`, at any depth."""
    match feature:
        case str(word) if word.isidentifier() and word.lower() not in _OTHER_WORDS:
            if not (hasattr(pa, word) or hasattr(pa, f"{word}_")):
                yield word
        case list(fields):
            for field in fields:
                yield from unknown_types(field)
        case {"dtype": inner} | {"struct": inner} | {"list": inner} | {"large_list": inner} | {"sequence": inner}:
            yield from unknown_types(inner)


def stale_counts(info: Info, rows: Mapping[str, int]) -> Iterator[str]:
    """How the stated splits differ from those that have these numbers of rows."""
    stated = {name: split.get("num_examples", 0) for name, split in by_name(info.get("splits")).items()}
    if stated and stated.keys() != rows.keys():
        yield f"states the splits {listing(stated)}, but the files make {listing(rows)}"
    for name, count in stated.items():
        if rows.get(name, count) != count:
            yield f"states num_examples: {count} for the split {name}, which has {counted(rows[name], 'row')}"


def by_name(entries: Any) -> dict[str, Info]:
    named = (entry for entry in entries if isinstance(entry, dict) and "name" in entry) if type(entries) is list else ()
    return {str(entry["name"]): entry for entry in named}


def arrow_type(feature: Any) -> pa.DataType | None:
    match feature:
        case str(name) | {"dtype": str(name)}:
            try:
                return pa.type_for_alias(name)
            except ValueError:
                return None
        case list(fields) | {"struct": list(fields)}:
            types = {name: arrow_type(field) for name, field in by_name(fields).items()}
            return pa.struct(types) if types and all(kind is not None for kind in types.values()) else None
        case {"list": item} | {"large_list": item} | {"sequence": str() | dict() as item}:
            return None if (kind := arrow_type(item)) is None else pa.list_(kind)
    return None

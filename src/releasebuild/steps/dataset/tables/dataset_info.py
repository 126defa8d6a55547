"""What a card's `dataset_info` states, and `datasets` holds the files to: the columns, and the rows of each split."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from releasebuild.api.wording import counted, listing

Info = Mapping[str, Any]


def stated_types(info: Info) -> dict[str, pa.DataType | None]:
    """None stands for a feature that is stored in several ways, such as an image or a class."""
    return {name: _type_of(feature) for name, feature in _by_name(info.get("features")).items()}


def stale_counts(info: Info, rows: Mapping[str, int]) -> Iterator[str]:
    """How the stated splits differ from those that have these numbers of rows."""
    stated = {name: split.get("num_examples", 0) for name, split in _by_name(info.get("splits")).items()}
    if stated and stated.keys() != rows.keys():
        yield f"states the splits {listing(stated)}, but the files make {listing(rows)}"
    for name, count in stated.items():
        if rows.get(name, count) != count:
            yield f"states num_examples: {count} for the split {name}, which has {counted(rows[name], 'row')}"


def _by_name(entries: Any) -> dict[str, Info]:
    named = (entry for entry in entries if isinstance(entry, dict) and "name" in entry) if type(entries) is list else ()
    return {str(entry["name"]): entry for entry in named}


def _type_of(feature: Any) -> pa.DataType | None:
    match feature:
        case str(name) | {"dtype": str(name)}:
            try:
                return pa.type_for_alias(name)
            except ValueError:
                return None
        case list(fields) | {"struct": list(fields)}:
            types = {name: _type_of(field) for name, field in _by_name(fields).items()}
            return pa.struct(types) if types and all(kind is not None for kind in types.values()) else None
        case {"list": item} | {"large_list": item} | {"sequence": str() | dict() as item}:
            return None if (kind := _type_of(item)) is None else pa.list_(kind)
    return None

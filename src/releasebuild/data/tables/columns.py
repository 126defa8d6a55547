"""Whether a batch of rows fits the columns that `datasets` took from the card or from the first batch."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator
from typing import Any, TypedDict

import pyarrow as pa

from releasebuild.data.tables import rules
from releasebuild.data.tables.casts import cast_refusal
from releasebuild.data.tables.json_batches import Place
from releasebuild.formats.findings import Finding


class Columns(TypedDict):
    """What all rows of a dataset are cast to."""

    file: str
    """The table or the card that sets them."""
    stated: bool
    """Whether that is the card."""
    types: dict[str, str]
    schema: str
    """Those of the columns that have a plain type, as `encode_schema` gives them."""
    features: dict[str, Any]
    """The card's entries, which are judged in place of the schema."""
    classes: dict[str, tuple[str, list[str]]]
    """For a column of classes, the first file and the names that it has for them."""
    free: list[Place]
    read_whole: bool
    """Whether the first file is one JSON document. The loader then has no types yet for the first split."""


def encode_schema(schema: pa.Schema) -> str:
    return b64encode(schema.remove_metadata().serialize()).decode()


def has_map(kind: pa.DataType) -> bool:
    return pa.types.is_map(kind) or any(has_map(kind.field(number).type) for number in range(kind.num_fields))


def misfits(batch: pa.Table, columns: Columns, *, objects_as_text: bool) -> Iterator[tuple[str, Finding]]:
    """Each column that would stop the loader."""
    first, schema = columns["file"], pa.ipc.read_schema(pa.py_buffer(b64decode(columns["schema"])))
    wanted_types = dict(zip(schema.names, schema.types, strict=True))
    for name, column in zip(batch.column_names, batch.columns, strict=True):
        if name not in columns["types"]:
            verb = "state" if columns["stated"] else "start with"
            yield name, rules.EXTRA_COLUMN(f"has the column {name}, which {first} does not {verb}")
        elif objects_as_text and pa.types.is_struct(column.type) and columns["types"][name] == "string":
            continue
        else:
            wanted = wanted_types.get(name)
            causes = (cast_refusal(chunk, columns["features"].get(name, wanted)) for chunk in column.chunks)
            if cause := next(filter(None, causes), None):
                instead = "states a feature that it does not fit" if wanted is None else f"makes it {wanted}"
                yield name, rules.COLUMN_TYPE(f"its column {name} is {column.type}, but {first} {instead}: {cause}")


def renumbered_classes(batch: pa.Table, columns: Columns) -> Iterator[tuple[str, Finding]]:
    """The loader keeps a row's number, and reads it by the names of the first file."""
    for name, own in class_names(batch.schema).items():
        first, names = columns["classes"].get(name, ("", own))
        if pair := next((pair for pair in zip(own, names, strict=False) if pair[0] != pair[1]), None):
            message = f"numbers the classes of {name} otherwise than {first}, so its {pair[0]} loads as {pair[1]}"
            yield name, rules.CLASS_NAMES(message)


def class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """By column, as `datasets` records them in the Parquet files that it writes."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        return {
            name: list(each["names"])
            for name, each in features.items()
            if "names" in each and each.get("_type") == "ClassLabel"
        }
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}

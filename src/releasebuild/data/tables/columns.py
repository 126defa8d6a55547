"""Whether a batch of rows fits the columns that `datasets` took from the card or from the first batch."""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from typing import Any, TypedDict

import pyarrow as pa

from releasebuild.data.rows.json_rows import KeyPath
from releasebuild.data.tables.casts import cast_refusal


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
        causes = (cast_refusal(chunk, columns["features"].get(name, wanted)) for chunk in column.chunks)
        if cause := next(filter(None, causes), None):
            instead = "states a feature that it does not fit" if wanted is None else f"makes it {wanted}"
            yield name, f"its column {name} is {column.type}, but {columns['file']} {instead}: {cause}"

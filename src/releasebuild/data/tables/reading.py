"""A table file as batches of rows, of the types that `datasets` gives them."""

from collections.abc import Iterator
from typing import TypedDict

import pyarrow as pa
import pyarrow.parquet as pq

import releasebuild.api as rb
from releasebuild.conventions.data_files import own_format
from releasebuild.data.rows.csv_rows import csv_batches
from releasebuild.data.rows.json_rows import KeyPath, json_blocks
from releasebuild.data.rows.reader import open_parquet, open_text, parquet_batches
from releasebuild.data.tables.csv_types import typed_batches
from releasebuild.data.tables.json_types import typed_batch
from releasebuild.formats.errors import Flaw
from releasebuild.formats.tar.window import Progress


class TableFile(TypedDict):
    file: rb.InputFile
    delimiter: str
    field: str | None
    """The key under which a JSON document holds the rows."""
    starts_split: bool
    as_text: list[KeyPath] | None
    """Where JSON values have no one type, and are held as text. None until the first batch has decided that."""


class TableReader:
    """Iterates once over the batches. Raises `FormatError` unless the file can be read to its end."""

    def __init__(self, table: TableFile, progress: Progress) -> None:
        self.flaws: list[Flaw] = []
        self.as_text: list[KeyPath] = []
        """Where the last batch holds JSON values as text."""
        self.is_document = False
        self._table, self._progress = table, progress

    def __iter__(self) -> Iterator[pa.Table]:
        table, note = self._table, self.flaws.append
        with table["file"].open() as stream:
            if (kind := own_format(table["file"].name)) == "Parquet":
                with open_parquet(stream) as file:
                    self.flaws += _unloadable(file)
                    yield file.schema_arrow.empty_table()
                    yield from parquet_batches(file, self._progress)
            elif kind != "JSON":
                yield from typed_batches(csv_batches(open_text(stream, self._progress), table["delimiter"], note), note)
            else:
                for block in json_blocks(open_text(stream, self._progress), table["field"]):
                    is_parsed_in_python = block.is_document or table["as_text"]
                    if block.has_bom and (table["field"] or (is_parsed_in_python and not table["starts_split"])):
                        message = "starts with a byte order mark, and datasets fails on that"
                        note(Flaw("json-layout", message, "save it as UTF-8 without one"))
                    batch, self.as_text = typed_batch(block, table["as_text"], note)
                    self.is_document = block.is_document
                    yield batch


def _unloadable(file: pq.ParquetFile) -> Iterator[Flaw]:
    for field in file.schema_arrow:
        if _has_map(field.type):
            message = f"its column {field.name} holds maps, which datasets cannot load"
            yield Flaw("unsupported-type", message, "write it as a list of structs, or as JSON text")
    if file.num_row_groups and not file.metadata.row_group(0).num_rows:
        hint = "write it again without that group" if file.metadata.num_rows else None
        yield Flaw("empty-table", "starts with a row group without rows, which datasets cannot load", hint)


def _has_map(kind: pa.DataType) -> bool:
    return pa.types.is_map(kind) or any(_has_map(kind.field(number).type) for number in range(kind.num_fields))

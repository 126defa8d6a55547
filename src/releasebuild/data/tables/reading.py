"""A table file as batches of rows, of the types that `datasets` gives them."""

import io
from collections.abc import Callable, Iterator
from typing import BinaryIO, TypedDict

import pyarrow as pa
import pyarrow.parquet as pq

import releasebuild.api as rb
from releasebuild.data.tables.columns import has_map
from releasebuild.data.tables.csv_batches import csv_batches
from releasebuild.data.tables.json_batches import Place, json_batches
from releasebuild.formats.chunk_stream import ChunkStream
from releasebuild.formats.compression.decompress import Decompressor, detect_codec
from releasebuild.formats.errors import COPY_AGAIN, Flaw, FormatError
from releasebuild.formats.impostors import HEAD_SIZE, reject_placeholder_file
from releasebuild.formats.tar.window import CHUNK_SIZE, Progress, read_chunks

_BATCH_SIZE = 8 * 1024**2
_BATCH_ROWS = 10_000


class Table(TypedDict):
    file: rb.InputFile
    format: str
    delimiter: str
    field: str | None
    """The key under which a JSON document holds the rows."""
    starts_split: bool
    free: list[Place] | None
    """Where JSON values have no one type, and are held as text. None until the first batch has settled that."""


def read_batches(table: Table, progress: Progress, note: Callable[[Flaw], object]) -> Iterator[pa.Table]:
    """Raises `FormatError` unless the file can be read to its end."""
    with table["file"].open() as stream:
        head = stream.read(HEAD_SIZE)
        if head or table["format"] != "JSON":
            reject_placeholder_file(head)
        codec = detect_codec(head)
        if table["format"] == "Parquet":
            if codec:
                raise FormatError(f"is compressed with {codec.name}", "Parquet compresses itself: decompress the file")
            yield from _parquet_batches(stream, progress, note)
            progress(table["file"].size)
            return
        chunks = read_chunks(stream, head, progress)
        text = io.BufferedReader(ChunkStream(iter(Decompressor(codec, chunks)) if codec else chunks), CHUNK_SIZE)
        if table["format"] == "JSON":
            yield from json_batches(text, table["free"], table["field"], note, starts_split=table["starts_split"])
        else:
            yield from csv_batches(text, table["delimiter"], note)


def _parquet_batches(stream: BinaryIO, progress: Progress, note: Callable[[Flaw], object]) -> Iterator[pa.Table]:
    try:
        # Without a buffer, or with pre-buffering, a whole row group is held at once.
        file = pq.ParquetFile(stream, buffer_size=CHUNK_SIZE, pre_buffer=False, page_checksum_verification=True)
        for flaw in _unloadable(file):
            note(flaw)
        yield file.schema_arrow.empty_table()
        for number in range(file.num_row_groups):
            group, rows = file.metadata.row_group(number), 0
            size = max(1, min(_BATCH_ROWS, _BATCH_SIZE * group.num_rows // max(1, group.total_byte_size)))
            for batch in file.iter_batches(size, row_groups=[number], use_threads=False):
                batch.validate(full=True)
                rows += batch.num_rows
                progress(0)
                yield pa.Table.from_batches([batch])
            if rows != group.num_rows:
                raise FormatError(f"has {rows:,} rows where its footer states {group.num_rows:,}", COPY_AGAIN)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        cause = str(error).partition("\n")[0]
        raise FormatError(f"cannot be read as Parquet: {cause}", COPY_AGAIN) from None


def _unloadable(file: pq.ParquetFile) -> Iterator[Flaw]:
    for field in file.schema_arrow:
        if has_map(field.type):
            message = f"its column {field.name} holds maps, which datasets cannot load"
            yield Flaw("unsupported-type", message, "write it as a list of structs, or as JSON text")
    if file.num_row_groups and not file.metadata.row_group(0).num_rows:
        hint = "write it again without that group" if file.metadata.num_rows else None
        yield Flaw("empty-table", "starts with a row group without rows, which datasets cannot load", hint)

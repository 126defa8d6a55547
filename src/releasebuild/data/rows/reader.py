"""Parquet, JSON Lines, JSON, CSV and TSV as Arrow batches of up to about 10 MB. No value is changed."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NoReturn

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from releasebuild.conventions.data_files import ROW_FORMATS, own_format
from releasebuild.data.rows.csv_rows import Note, csv_batches
from releasebuild.data.rows.json_rows import BATCH_SIZE, exact_batch, exact_blocks
from releasebuild.formats.chunk_stream import ChunkStream
from releasebuild.formats.compression.decompress import Decompressor, detect_codec
from releasebuild.formats.errors import COPY_AGAIN, Flaw, FormatError
from releasebuild.formats.impostors import HEAD_SIZE, reject_placeholder_file
from releasebuild.formats.tar.window import CHUNK_SIZE, Progress, no_progress, read_chunks

_JSON_BLOCK_SIZE = 4 * 1024**2
"""Parsing takes many times as much memory."""
_BATCH_ROWS = 65_536
_MOST_ROWS_AT_ONCE = 1024


def _refuse(flaw: Flaw) -> NoReturn:
    raise FormatError(flaw.message, flaw.hint)


def read_batches(
    stream: BinaryIO,
    name: str,
    progress: Progress = no_progress,
    *,
    delimiter: str | None = None,
    field: str | None = None,
    note: Note = _refuse,
) -> Iterator[pa.Table]:
    """The rows of the file with this name. Raises `FormatError` unless it can be read to its end.

    A cell of CSV is text, or null if it is empty. A batch of JSON has its own columns and types: dates stay text, and
    so do numbers that would be rounded and values of mixed kinds. `field` is the key under which a JSON document
    holds the rows. `note` is told of a short CSV row and of a wrong delimiter, which otherwise raise.
    """
    if (kind := own_format(name)) not in ROW_FORMATS:
        raise FormatError("is not named like a table", "its name must end in .parquet, .jsonl, .json, .csv or .tsv")
    if kind == "Parquet":
        with open_parquet(stream) as file:
            yield from parquet_batches(file, progress)
    elif kind == "JSON":
        yield from map(exact_batch, exact_blocks(open_text(stream, progress), field, _JSON_BLOCK_SIZE))
    else:
        for batch in csv_batches(open_text(stream, progress), delimiter or ("\t" if kind == "TSV" else ","), note):
            yield pa.table([pc.if_else(pc.equal(cells, ""), None, cells) for cells in batch], batch.column_names)


def open_text(stream: BinaryIO, progress: Progress = no_progress) -> BinaryIO:
    """Decompressed, if need be."""
    if head := stream.read(HEAD_SIZE):
        reject_placeholder_file(head)
    chunks, codec = read_chunks(stream, head, progress), detect_codec(head)
    return io.BufferedReader(ChunkStream(iter(Decompressor(codec, chunks)) if codec else chunks), CHUNK_SIZE)


def header_delimiter(stream: BinaryIO) -> str:
    """For a CSV file that has no card: a comma, unless its header has only a tab or a semicolon."""
    header = next(filter(bytes.strip, open_text(stream)), b"")
    stream.seek(0)
    return next((mark for mark in ",\t;" if mark.encode() in header), ",")


@contextmanager
def open_parquet(stream: BinaryIO) -> Iterator[pq.ParquetFile]:
    """Inside it, pyarrow's errors become `FormatError`, unless memory ran out."""
    reject_placeholder_file(head := stream.read(HEAD_SIZE))
    if codec := detect_codec(head):
        raise FormatError(f"is compressed with {codec.name}", "Parquet compresses itself: decompress the file")
    try:
        # Without a buffer, or with pre-buffering, a whole row group is held at once.
        file = pq.ParquetFile(stream, buffer_size=CHUNK_SIZE, pre_buffer=False, page_checksum_verification=True)
        if len(set(names := file.schema_arrow.names)) < len(names):
            raise FormatError(f"has two columns of one name: {', '.join(names)}")
        yield file
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        cause = str(error).partition("\n")[0]
        if isinstance(error, MemoryError) or any(sign in cause for sign in ("Out of memory", "bad_alloc", "alloc of")):
            raise MemoryError from None
        raise FormatError(f"cannot be read as Parquet: {cause}", COPY_AGAIN) from None


def parquet_batches(file: pq.ParquetFile, progress: Progress = no_progress) -> Iterator[pa.Table]:
    """Columns of categories are decoded. A file without rows gives one empty batch."""
    fields = [f.with_type(f.type.value_type) if pa.types.is_dictionary(f.type) else f for f in file.schema_arrow]
    schema = pa.schema(fields, file.schema_arrow.metadata)
    held, size, rows = list[pa.RecordBatch](), 0, 0
    for number in range(file.num_row_groups):
        group, count = file.metadata.row_group(number), 0
        # The footer does not tell the decoded size, so a few rows are read first, and they set the pace.
        for stored in file.iter_batches(4, row_groups=[number], use_threads=False):
            stored.validate(full=True)
            held.append(batch := stored if stored.schema.equals(schema) else stored.cast(schema))
            size, rows, count = size + (added := batch.nbytes), rows + len(batch), count + len(batch)
            fitting = BATCH_SIZE * len(batch) // (2 * added + 1)
            file.reader.set_batch_size(max(1, min(fitting, 16 * len(batch), _MOST_ROWS_AT_ONCE)))
            if size >= BATCH_SIZE or rows >= _BATCH_ROWS:
                progress(0)
                yield pa.Table.from_batches(held, schema).combine_chunks()
                held, size, rows = [], 0, 0
        if count != group.num_rows:
            raise FormatError(f"has {count:,} rows where its footer states {group.num_rows:,}", COPY_AGAIN)
        progress(sum(group.column(at).total_compressed_size for at in range(group.num_columns)))
    if held or not file.metadata.num_rows:
        yield pa.Table.from_batches(held, schema).combine_chunks()

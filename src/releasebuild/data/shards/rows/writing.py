"""Writes the chosen rows as Parquet shards, as `datasets` writes its own."""

import json
from contextlib import closing
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.data.rows.digests import KEY_COLUMN, scalar_texts
from releasebuild.data.shards.packing import placement
from releasebuild.data.shards.packing.options import PARQUET_SHARD_SIZE
from releasebuild.data.shards.rows.selection import Draws, Selection
from releasebuild.data.shards.rows.sources import Batch
from releasebuild.data.shards.rows.spill import Numbers, Spill, by_position, partition
from releasebuild.data.shards.rows.types import feature_of
from releasebuild.formats.text.labels import in_order

_ROW_GROUP_SIZE = 16_000_000
"""Each thread holds one row group twice. Its bounds depend on its own shard alone, and so do the bytes."""


def write_rows(ctx: rb.Context, selection: Selection) -> None:
    sources = selection.sources
    classes = _class_names(selection)
    schema = _schema(ctx, selection, classes)
    placed = schema.append(pa.field("position", pa.int64()))
    positions, shards = _place(ctx, selection)
    starts = np.concatenate([*shards.values(), [np.count_nonzero(selection.is_kept)]])

    def load(batch: Batch) -> pa.RecordBatch:
        rows = sources.load(batch)
        sources.spill.free(batch.piece)
        columns = {name: rows[name].chunk(0) for name in schema.names}
        for name, names in classes.items():
            numbers = pc.index_in(scalar_texts(columns[name]), pa.array(names, pa.string())).cast(pa.int64())
            columns[name] = numbers.fill_null(-1) if name in sources.classes else numbers
        return pa.record_batch([*columns.values(), positions[batch.start : batch.start + batch.rows]], schema=placed)

    def write_shard(name: str) -> None:
        # With content-defined chunks, the Hub stores only the parts of a shard that changed.
        with (
            ctx.output.open(name) as file,
            pq.ParquetWriter(file, schema, write_page_index=True, use_content_defined_chunking=True) as writer,
        ):
            for start in shards[name]:
                writer.write_batch(
                    by_position(spill.read(row_groups[start].tolist(), placed)).remove_column(len(schema))
                )
                ctx.progress(sources.size // len(row_groups))

    with closing(Spill(ctx)) as spill:
        loads = [partial(load, batch) for batch in reversed(sources.batches)]
        row_groups = dict(zip(starts[:-1], partition(ctx, spill, loads, placed, starts), strict=True))
        list(ctx.stream(write_shard, shards))


def _place(ctx: rb.Context, selection: Selection) -> tuple[Numbers, dict[str, Numbers]]:
    """The position of each row among those that are written, or -1. And for each shard, where its row groups start."""
    draws, shards = selection.draws("shard"), {}
    positions, done, filled = np.full(len(draws), -1), 0, []
    for number, split in enumerate(selection.split_names):
        if not len(rows := np.flatnonzero(selection.is_kept & (selection.splits == number))):
            continue
        rows = rows[np.argsort(draws[rows], kind="stable")]
        positions[rows] = np.arange(done, done + len(rows))
        offsets = np.append(0, np.cumsum(selection.sizes[rows], dtype=np.int64))
        rank = partial(_rank, draws[rows])
        starts = placement.shard_starts(ctx, split, int(offsets[-1]), PARQUET_SHARD_SIZE, rank, "row")
        for at, (start, end) in enumerate(pairwise(starts)):
            groups = np.flatnonzero(np.diff((offsets[start:end] - offsets[start]) // _ROW_GROUP_SIZE, prepend=-1))
            shards[f"{split}-{at:05}-of-{len(starts) - 1:05}.parquet"] = done + start + groups
        done += len(rows)
        filled.append(split)
    placement.check_splits(ctx, filled, "row")
    return positions, shards


def _rank(draws: Draws, bound: int) -> int:
    return len(draws) if bound >> placement.BITS else int(np.searchsorted(draws, np.uint64(bound)))


def _class_names(selection: Selection) -> dict[str, list[str]]:
    """Names that the sources state keep their order. Others are sorted as in `webdataset-pack`."""
    classes = {}
    for column, values in selection.classes.items():
        found, stated = sorted(filter(None, values), key=in_order), selection.sources.classes.get(column)
        if stated and (unknown := [name for name in found if name not in stated]):
            message = f"the column {column} has {listing(unknown)}, but a source says its classes are {listing(stated)}"
            raise rb.StepError(message, hint="write the names of the classes, not their numbers")
        if column in selection.sources.kept:
            classes[column] = stated or found
    return classes


def _schema(ctx: rb.Context, selection: Selection, classes: dict[str, list[str]]) -> pa.Schema:
    sources = selection.sources
    types = {name: pa.int64() if name in classes else sources.schema.field(name).type for name in sources.kept}
    features = {name: sources.features.get(name) or feature_of(kind) for name, kind in types.items()}
    features |= {name: {"names": names, "_type": "ClassLabel"} for name, names in classes.items()}
    metadata = {b"huggingface": json.dumps({"info": {"features": features}})}
    return pa.schema(types, metadata | ({KEY_COLUMN: key} if (key := ctx.options.get("key")) in types else {}))

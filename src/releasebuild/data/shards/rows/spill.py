"""Holds rows on disk, so that memory does not grow with their size."""

import math
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import releasebuild.api as rb

Numbers = NDArray[np.int64]

_MOST_RANGES = 100
"""A batch is cut into at most so many pieces in one pass. Pieces are costly, so more rows take more passes."""
_BATCH_SIZE = 8 << 20


class Piece(NamedTuple):
    offset: int
    size: int


class Spill:
    """A temporary file that has no name, so even a kill leaves nothing behind. Threads can share it.

    It is on the output's disk: the usual temporary folder may be small, or in memory.
    """

    def __init__(self, ctx: rb.Context) -> None:
        self._file = tempfile.TemporaryFile(dir=ctx.output.path(), buffering=0)  # noqa: SIM115 (closed by `close`)
        self._lock = threading.Lock()
        self._size = 0

    def write(self, data: pa.Buffer) -> Piece:
        with self._lock:
            piece = Piece(self._size, data.size)
            self._size += data.size
        done, view = 0, memoryview(data)
        while done < piece.size:
            done += os.pwrite(self._file.fileno(), view[done:], piece.offset + done)
        return piece

    def read(self, piece: Piece) -> pa.Buffer:
        data, done = pa.allocate_buffer(piece.size), 0
        while done < piece.size:
            done += os.preadv(self._file.fileno(), [memoryview(data)[done:]], piece.offset + done)
        return data

    def close(self) -> None:
        self._file.close()


Load = Callable[[], tuple[pa.RecordBatch, Numbers]]
"""Gives some rows, and the position that each has in the result. A row at -1 is dropped."""


def reorder(
    ctx: rb.Context, spill: Spill, loads: Sequence[Load], schema: pa.Schema, starts: Numbers
) -> Iterator[Callable[[], pa.RecordBatch]]:
    """For each range between two `starts`, a function that gives the rows at those positions, in order."""
    count = len(starts) - 1
    passes = max(1, math.ceil(math.log(count, _MOST_RANGES)))
    step = math.ceil(count ** (1 - 1 / passes))
    ranges = [starts[at : at + step + 1] for at in range(0, count, step)]
    bounds = np.array([*(each[0] for each in ranges), starts[-1]])
    placed = schema.append(pa.field("position", pa.int64()))

    def cut(load: Load) -> Numbers:
        rows, positions = load()
        order = np.argsort(positions)
        cuts = np.searchsorted(positions[order], bounds)
        rows = pa.RecordBatch.from_arrays([*rows.columns, pa.array(positions)], schema=placed).take(order)
        pieces = np.zeros((len(ranges), 2), np.int64)
        for at in np.flatnonzero(np.diff(cuts)):
            pieces[at] = spill.write(rows[cuts[at] : cuts[at + 1]].serialize())
        return pieces

    def join(pieces: Numbers) -> tuple[pa.RecordBatch, Numbers]:
        rows = pa.concat_batches(
            [pa.ipc.read_record_batch(spill.read(Piece(*each)), placed) for each in pieces.tolist()]
        )
        return rows.remove_column(len(schema)), rows.column(len(schema)).to_numpy()

    def in_order(pieces: Numbers) -> pa.RecordBatch:
        rows, positions = join(pieces)
        return rows.take(np.argsort(positions))

    for inner, pieces in zip(ranges, np.stack(list(ctx.stream(cut, loads)), axis=1), strict=True):
        filled = pieces[pieces[:, 1] > 0]
        if len(inner) == 2:
            yield partial(in_order, filled)
        else:
            batches = np.split(filled, np.flatnonzero(np.diff(filled[:, 1].cumsum() // _BATCH_SIZE)) + 1)
            yield from reorder(ctx, spill, [partial(join, each) for each in batches], schema, inner)

"""Holds rows on disk, so that memory does not grow with their size."""

import math
import os
import tempfile
import threading
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import releasebuild.api as rb

Numbers = NDArray[np.int64]
Piece = tuple[int, int]
"""An offset and a size."""
Load = Callable[[], pa.RecordBatch]
"""Gives some rows. Their last column is the position that each has in the result, or -1 to drop it."""

_MOST_RANGES = 250
"""A batch is cut into at most so many pieces. Smaller pieces would cost more than another pass over all rows."""
_BATCH_SIZE = 4 << 20


class Spill:
    """A temporary file that has no name, so even a kill leaves nothing behind. Threads can share it.

    It is on the output's disk: the usual temporary folder may be small, or in memory.
    """

    def __init__(self, ctx: rb.Context) -> None:
        self._file = tempfile.TemporaryFile(dir=ctx.output.path(), buffering=0)  # noqa: SIM115 (closed by `close`)
        self._lock = threading.Lock()
        self._size = 0
        self._unused: dict[int, int] = {}
        """The start of each piece that is no longer needed, by its end."""

    def write(self, rows: pa.RecordBatch) -> Piece:
        data, done = memoryview(rows.serialize()), 0
        with self._lock:
            offset = self._size
            self._size += len(data)
        while done < len(data):
            done += os.pwrite(self._file.fileno(), data[done:], offset + done)
        return offset, len(data)

    def read(self, pieces: Sequence[Piece], schema: pa.Schema) -> pa.RecordBatch:
        """Their rows, joined. One large buffer is reused at once, and many small ones would be held for long."""
        data, batches = pa.allocate_buffer(sum(size for _, size in pieces)), []
        end = 0
        for offset, size in pieces:
            start, end = end, end + size
            unread = memoryview(data)[start:end]
            while unread:
                unread = unread[os.preadv(self._file.fileno(), [unread], offset + size - len(unread)) :]
            batches.append(pa.ipc.read_record_batch(data[start:end], schema))
        return pa.concat_batches(batches) if len(batches) > 1 else batches[0]

    def free(self, piece: Piece) -> None:
        """Only the file's end can be cut off, so free the last pieces first."""
        with self._lock:
            self._unused[sum(piece)] = piece[0]
            while self._size in self._unused:
                self._size = self._unused.pop(self._size)
            self._file.truncate(self._size)

    def close(self) -> None:
        self._file.close()


def partition(
    ctx: rb.Context, spill: Spill, loads: Sequence[Load], schema: pa.Schema, starts: Numbers
) -> list[Numbers]:
    """For each range of positions between two `starts`, the pieces that hold its rows."""
    count = len(starts) - 1
    passes = max(1, math.ceil(math.log(count, _MOST_RANGES)))
    step = math.ceil(count ** (1 - 1 / passes))
    ranges = [starts[at : at + step + 1] for at in range(0, count, step)]
    bounds = np.array([*(each[0] for each in ranges), starts[-1]])

    def cut(load: Load) -> Numbers:
        rows = by_position(load())
        cuts = np.searchsorted(rows.columns[-1].to_numpy(), bounds).tolist()
        pieces = np.zeros((len(ranges), 2), np.int64)
        for at in np.flatnonzero(np.diff(cuts)).tolist():
            pieces[at] = spill.write(rows.slice(cuts[at], cuts[at + 1] - cuts[at]))
        return pieces

    found = []
    for inner, pieces in zip(ranges, np.stack(list(ctx.stream(cut, loads)), axis=1), strict=True):
        filled = pieces[pieces[:, 1] > 0]
        if len(inner) == 2:
            found.append(filled)
        else:
            batches = np.split(filled, np.flatnonzero(np.diff(filled[:, 1].cumsum() // _BATCH_SIZE)) + 1)
            found += partition(
                ctx, spill, [partial(spill.read, each.tolist(), schema) for each in batches], schema, inner
            )
    return found


def by_position(rows: pa.RecordBatch) -> pa.RecordBatch:
    return rows.take(np.argsort(rows.columns[-1].to_numpy()))

"""Read a weight as one stream of little-endian, row-major bytes, however it is cut, with one source file open."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from io import BufferedReader
from pathlib import Path

from releasebuild.formats.chunk_stream import ChunkStream
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.tensors.pieces import Box, Piece, Weight
from releasebuild.formats.weights.tensors.reader import Checked, TensorReader
from releasebuild.formats.weights.tensors.storage import CHUNK_SIZE
from releasebuild.formats.weights.tensors.tensor import DTYPE_BITS

BAND_SIZE = 16 << 20
"""How much is assembled at once from pieces that lie side by side. Each band costs a read of every one of them."""


class PieceError(FormatError):
    """Only the reader knows in which of a weight's files the fault lies."""

    def __init__(self, message: str, hint: str | None, file: str) -> None:
        super().__init__(message, hint)
        self.file = file


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Name the file, unless the error names one already."""
    try:
        yield
    except PieceError:
        raise
    except FormatError as error:
        raise PieceError(str(error), error.hint, name) from None


class WeightReader:
    """`paths` says where the files of the pieces are. The other arguments are those of `TensorReader`."""

    def __init__(
        self,
        paths: Mapping[str, str],
        scratch_folder: Path | None,
        tick: Callable[[], object],
        checked: Checked | None = None,
    ) -> None:
        self._paths = paths
        self._tick = tick
        self._reader = TensorReader(scratch_folder, tick, checked)
        self._compared: set[Piece] = set()

    def close(self) -> None:
        self._reader.close()

    def chunks(self, name: str, weight: Weight) -> Iterator[bytes]:
        """Yield whole elements, at most `CHUNK_SIZE` bytes of source at a time. Finish one weight before the next."""
        if weight.update and weight.size:
            from releasebuild.formats.weights.tensors.updating import updated  # numpy is slow to import

            with blaming(weight.update.operands[0].pieces[0].file):
                blocks = updated(name, weight, weight.update, partial(self._stored, name))
            return map(bytes, blocks) if weight.dtype == "F64" else _cast(name, weight, "F64", blocks)
        chunks = self._stored(name, weight)
        if not weight.pieces or (source := weight.pieces[0].tensor.dtype) == weight.dtype:
            return chunks
        return _cast(name, weight, source, chunks)

    def _stored(self, name: str, weight: Weight) -> Iterator[bytes]:
        pieces = self._without_replicas(name, weight.pieces)
        if all(_is_run(piece.tensor.shape, weight.frame) for piece in pieces):
            for piece in pieces:
                with blaming(piece.file):
                    yield from self._reader.chunks(self._paths[piece.file], piece.tensor)
        else:
            yield from self._assemble(pieces, weight.frame)

    def _without_replicas(self, name: str, pieces: Sequence[Piece]) -> Sequence[Piece]:
        if len(pieces) == 1:
            return pieces
        firsts: dict[tuple[int, ...], Piece] = {}
        for piece in pieces:
            if (first := firsts.setdefault(piece.corner, piece)) != piece and piece not in self._compared:
                self._compare(name, first, piece)
                self._compared.add(piece)
        return list(firsts.values())

    def _compare(self, name: str, first: Piece, replica: Piece) -> None:
        for start in range(0, first.tensor.size, CHUNK_SIZE):
            size = min(CHUNK_SIZE, first.tensor.size - start)
            if self._read(first, start, size) != self._read(replica, start, size):
                raise PieceError(
                    f"its replica of tensor {name!r} differs from that in {first.file}",
                    "the files may come from different saves, or the ranks were out of step",
                    replica.file,
                )
            self._tick()

    def _assemble(self, pieces: Sequence[Piece], frame: Sequence[int]) -> Iterator[bytes]:
        """A band is contiguous in the whole, so its share of each piece is contiguous in that piece: one read."""
        import numpy as np  # slow to import, and few tensors need it

        item = DTYPE_BITS[pieces[0].tensor.dtype] // 8
        buffer = np.empty(min(math.prod(frame), BAND_SIZE // item), f"<u{item}")
        corners, ends = np.array([piece.box for piece in pieces]).transpose(2, 0, 1)
        strides = np.array([_strides(piece.tensor.shape, item) for piece in pieces])
        for band in _bands(frame, item):
            origin, end = np.array(band).T
            values = buffer[: math.prod(end - origin)].reshape(end - origin)
            lows, highs = np.maximum(corners, origin), np.minimum(ends, end)
            starts = ((lows - corners) * strides).sum(axis=1)
            inside = np.flatnonzero((lows < highs).all(axis=1))
            shares = (inside, starts[inside], lows[inside] - origin, highs[inside] - origin)
            for number, start, low, high in zip(*(column.tolist() for column in shares), strict=True):
                share = values[tuple(map(slice, low, high))]
                share[...] = np.ndarray(share.shape, share.dtype, self._read(pieces[number], start, share.nbytes))
            data = values.reshape(-1).view("u1")
            for start in range(0, len(data), CHUNK_SIZE):
                yield data[start : start + CHUNK_SIZE].tobytes()

    def _read(self, piece: Piece, start: int, size: int) -> bytes:
        with blaming(piece.file):
            return self._reader.read(self._paths[piece.file], piece.tensor, start, size)


def are_equal(paths: Mapping[str, str], first: Weight, second: Weight) -> bool:
    """Whether two weights have the same bytes. It reads only up to the first difference."""
    if first == second or (first.dtype, first.shape) != (second.dtype, second.shape):
        return first == second
    with ExitStack() as stack:
        readers = (stack.enter_context(closing(WeightReader(paths, None, lambda: None))) for _ in range(2))
        one, other = (BufferedReader(ChunkStream(next(readers).chunks("embedding", each))) for each in (first, second))
        return all(one.read(CHUNK_SIZE) == other.read(CHUNK_SIZE) for _ in range(0, first.size, CHUNK_SIZE))


def _cast(name: str, weight: Weight, source: str, chunks: Iterator[bytes | memoryview]) -> Iterator[bytes]:
    from releasebuild.formats.weights.tensors.casting import cast  # numpy is slow to import

    try:
        for chunk in chunks:
            yield cast(chunk, source, weight.dtype)
    except OverflowError as error:
        raise PieceError(
            f"tensor {name!r} holds {error.args[0]:.9g}, which would become infinite as {weight.dtype}",
            "list it in keep_dtype, or choose a dtype with a wider range",
            weight.pieces[0].file,
        ) from None


def _is_run(shape: Sequence[int], frame: Sequence[int]) -> bool:
    """Whether a box of this shape is contiguous in the frame's row-major order."""
    first_long = next((axis for axis, size in enumerate(shape) if size > 1), len(shape))
    return shape[first_long + 1 :] == frame[first_long + 1 :]


def _strides(shape: Sequence[int], item: int) -> list[int]:
    return [item * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _bands(frame: Sequence[int], item: int) -> Iterator[Box]:
    """Cut the frame into contiguous boxes of at most `BAND_SIZE`, in row-major order."""
    axis = next(axis for axis in range(len(frame)) if math.prod(frame[axis + 1 :]) * item <= BAND_SIZE)
    step = BAND_SIZE // (math.prod(frame[axis + 1 :]) * item)
    inner = [(0, size) for size in frame[axis + 1 :]]
    for outer in itertools.product(*map(range, frame[:axis])):
        for first in range(0, frame[axis], step):
            yield (*((index, index + 1) for index in outer), (first, min(first + step, frame[axis])), *inner)

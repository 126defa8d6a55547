"""Read a tensor as one stream of little-endian, row-major bytes, however it is stored or cut, in flat memory."""

import itertools
import math
import operator
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import IO, TypeAlias

from releasebuild.formats.weights.tensors.storage import CHUNK_SIZE, read_exactly, read_range, read_storage, rechunk
from releasebuild.formats.weights.tensors.tensor import (
    DTYPE_BITS,
    Box,
    Piece,
    PieceError,
    Storage,
    Tensor,
    Weight,
    blaming,
    row_major_strides,
)

BAND_SIZE = 16 << 20
"""How much is assembled at once from pieces that lie side by side. Each band costs a read of every one of them."""

Checked: TypeAlias = set[tuple[str, Storage]]
"""The storages whose CRCs have been found right, with their paths."""
Runs: TypeAlias = Iterable[tuple[int, memoryview]]
"""Bytes, and where they belong."""


class TensorReader:
    """Reads tensors from any number of files, keeping one open.

    What cannot be copied as it lies (a deflated storage, a strided view) is put in order once, in a nameless file in
    `scratch_folder`. `tick` is called often meanwhile, and may raise to stop the work.
    """

    def __init__(self, scratch_folder: Path | None, tick: Callable[[], object], checked: Checked | None = None) -> None:
        self._scratch_folder = scratch_folder
        self._tick = tick
        self._source: IO[bytes] | None = None
        self._scratch: IO[bytes] | None = None
        self._in_scratch: dict[tuple[str, object], int] = {}
        self._checked = set() if checked is None else checked

    def close(self) -> None:
        for file in (self._source, self._scratch):
            if file:
                file.close()

    def chunks(self, path: str, tensor: Tensor) -> Iterator[bytes]:
        """Yield the tensor's values, cut as `read_range` cuts them. Finish one tensor before starting the next."""
        storage = tensor.storage
        if tensor.layout is None and storage.deflated_size is None and tensor.size == storage.size:
            return self._stream(path, storage)
        return read_range(*self._in_order(path, tensor), tensor.size)

    def read(self, path: str, tensor: Tensor, start: int, size: int) -> bytes:
        """Some of the tensor's bytes. Reads of any tensors may take turns."""
        fd, offset = self._in_order(path, tensor)
        return read_exactly(fd, offset + start, size)

    def _stream(self, path: str, storage: Storage) -> Iterator[bytes]:
        if storage.crc is None or (path, storage) in self._checked:
            yield from read_range(self._open(path), storage.offset, storage.size)
        else:
            yield from read_storage(self._open(path), storage)
            self._checked.add((path, storage))

    def _in_order(self, path: str, tensor: Tensor) -> tuple[int, int]:
        """A descriptor and an offset at which the tensor's values lie as they are to be read, their CRC checked."""
        storage = tensor.storage
        fd, offset = self._open(path), storage.offset
        if storage.deflated_size is not None:
            fd, offset = self._spool((path, offset), _inflated(fd, storage))
        elif storage.crc is not None and (path, storage) not in self._checked:
            for _ in self._stream(path, storage):
                self._tick()
        if tensor.layout is None:
            return fd, offset + tensor.start
        from releasebuild.formats.weights.tensors.gather import gather  # numpy is slow to import

        return self._spool((path, tensor), gather(fd, offset + tensor.start, tensor.dtype, tensor.layout))

    def _spool(self, key: tuple[str, object], tiles: Iterable[Runs]) -> tuple[int, int]:
        """Append the tiles to the scratch file, unless it has them already. Returns where they start in it."""
        self._scratch = self._scratch or tempfile.TemporaryFile(dir=self._scratch_folder, buffering=0)  # noqa: SIM115
        fd = self._scratch.fileno()
        if key not in self._in_scratch:
            start = os.fstat(fd).st_size
            for runs in tiles:
                for position, data in runs:
                    while data:
                        written = os.pwrite(fd, data, start + position)
                        position, data = position + written, data[written:]
                self._tick()
            self._in_scratch[key] = start
        return fd, self._in_scratch[key]

    def _open(self, path: str) -> int:
        if self._source is None or self._source.name != path:
            if self._source:
                self._source.close()
            self._source = open(path, "rb", buffering=0)  # noqa: SIM115
        return self._source.fileno()


def _inflated(fd: int, storage: Storage) -> Iterator[Runs]:
    position = 0
    for chunk in read_storage(fd, storage):
        yield [(position, memoryview(chunk))]
        position += len(chunk)


class WeightReader:
    """`paths` says where the files of the pieces are. The other arguments are those of `TensorReader`."""

    def __init__(
        self,
        paths: Mapping[str, str],
        scratch_folder: Path | None = None,
        tick: Callable[[], object] = lambda: None,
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
                hint = "the files may come from different saves, or the ranks were out of step"
                message = f"its replica of tensor {name!r} differs from that in {first.file}"
                raise PieceError(message, hint, replica.file)
            self._tick()

    def _assemble(self, pieces: Sequence[Piece], frame: Sequence[int]) -> Iterator[bytes]:
        """A band is contiguous in the whole, so its share of each piece is contiguous in that piece: one read."""
        import numpy as np  # slow to import, and few tensors need it

        item = DTYPE_BITS[pieces[0].tensor.dtype] // 8
        buffer = np.empty(min(math.prod(frame), BAND_SIZE // item), f"<u{item}")
        corners, ends = np.array([piece.box for piece in pieces]).transpose(2, 0, 1)
        strides = np.array([row_major_strides(piece.tensor.shape, item) for piece in pieces])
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
    with closing(WeightReader(paths)) as one, closing(WeightReader(paths)) as other:
        streams = one.chunks("embedding", first), other.chunks("embedding", second)
        return all(map(operator.eq, *(rechunk(stream, CHUNK_SIZE) for stream in streams)))


def _cast(name: str, weight: Weight, source: str, chunks: Iterator[bytes | memoryview]) -> Iterator[bytes]:
    from releasebuild.formats.weights.tensors.casting import cast  # numpy is slow to import

    try:
        for chunk in chunks:
            yield cast(chunk, source, weight.dtype)
    except OverflowError as error:
        message = f"tensor {name!r} holds {error.args[0]:.9g}, which would become infinite as {weight.dtype}"
        hint = "list it in keep_dtype, or choose a dtype with a wider range"
        raise PieceError(message, hint, weight.pieces[0].file) from None


def _is_run(shape: Sequence[int], frame: Sequence[int]) -> bool:
    """Whether a box of this shape is contiguous in the frame's row-major order."""
    first_long = next((axis for axis, size in enumerate(shape) if size > 1), len(shape))
    return shape[first_long + 1 :] == frame[first_long + 1 :]


def _bands(frame: Sequence[int], item: int) -> Iterator[Box]:
    """Cut the frame into contiguous boxes of at most `BAND_SIZE`, in row-major order."""
    axis = next(axis for axis in range(len(frame)) if math.prod(frame[axis + 1 :]) * item <= BAND_SIZE)
    step = BAND_SIZE // (math.prod(frame[axis + 1 :]) * item)
    inner = [(0, size) for size in frame[axis + 1 :]]
    for outer in itertools.product(*map(range, frame[:axis])):
        for first in range(0, frame[axis], step):
            yield (*((index, index + 1) for index in outer), (first, min(first + step, frame[axis])), *inner)

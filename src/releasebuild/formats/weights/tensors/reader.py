"""Read tensors as little-endian, row-major bytes, in flat memory."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TypeAlias

from releasebuild.formats.weights.tensors.storage import read_exactly, read_range, read_storage, write_exactly
from releasebuild.formats.weights.tensors.tensor import Storage, StridedView, Tensor

Checked: TypeAlias = set[tuple[str, Storage]]
"""The storages whose CRCs have been found right, with their paths."""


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
        self._scratch_size = 0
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
        """A descriptor and an offset at which the tensor's values lie as they are to be read."""
        fd, offset = self._locate(path, tensor.storage)
        if tensor.layout is None:
            return fd, offset + tensor.start
        if (path, tensor) not in self._in_scratch:
            self._in_scratch[path, tensor] = self._gather(fd, offset + tensor.start, tensor, tensor.layout)
        return self._scratch_fd(), self._in_scratch[path, tensor]

    def _locate(self, path: str, storage: Storage) -> tuple[int, int]:
        """A descriptor and an offset at which the storage lies uncompressed, its CRC checked."""
        fd = self._open(path)
        if storage.deflated_size is not None:
            if (path, storage.offset) not in self._in_scratch:
                self._in_scratch[path, storage.offset] = self._inflate(fd, storage)
            return self._scratch_fd(), self._in_scratch[path, storage.offset]
        if storage.crc is not None and (path, storage) not in self._checked:
            for _ in self._stream(path, storage):
                self._tick()
        return fd, storage.offset

    def _inflate(self, fd: int, storage: Storage) -> int:
        position = start = self._allocate(storage.size)
        for chunk in read_storage(fd, storage):
            write_exactly(self._scratch_fd(), position, chunk)
            position += len(chunk)
            self._tick()
        return start

    def _gather(self, fd: int, offset: int, tensor: Tensor, layout: StridedView) -> int:
        from releasebuild.formats.weights.tensors.gather import gather  # numpy is slow to import

        start, scratch = self._allocate(tensor.size), self._scratch_fd()
        for runs in gather(fd, offset, tensor.dtype, layout):
            for position, data in runs:
                write_exactly(scratch, start + position, data)
            self._tick()
        return start

    def _allocate(self, size: int) -> int:
        self._scratch_size += size
        return self._scratch_size - size

    def _scratch_fd(self) -> int:
        if self._scratch is None:
            self._scratch = tempfile.TemporaryFile(dir=self._scratch_folder, buffering=0)  # noqa: SIM115
        return self._scratch.fileno()

    def _open(self, path: str) -> int:
        if self._source is None or self._source.name != path:
            if self._source:
                self._source.close()
            self._source = open(path, "rb", buffering=0)  # noqa: SIM115
        return self._source.fileno()

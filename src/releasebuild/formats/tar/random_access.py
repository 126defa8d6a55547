"""Reads any bytes of an archive, plain or compressed, from any thread and after `fork`.

Nothing here holds a file descriptor: a process has few, and a forked one shares their positions with its parent.
"""

import ctypes
import io
import mmap
import os
import threading
import weakref
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, BinaryIO, Protocol, cast

from releasebuild.formats.compression.decompress import GZIP, Codec, Decompressor
from releasebuild.formats.errors import FormatError
from releasebuild.formats.tar.entry import Read
from releasebuild.formats.tar.window import CHUNK_SIZE, Window

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_libc.mmap.restype = ctypes.c_ssize_t
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


class Content(Protocol):
    """The bytes of a file, as stored."""

    def __len__(self) -> int: ...

    def __getitem__(self, part: slice, /) -> bytes: ...


def map_file(descriptor: int) -> Content:
    """The file, mapped for as long as the result lives. Python's own `mmap` holds a descriptor before 3.13."""
    size = os.fstat(descriptor).st_size
    address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    content = (ctypes.c_char * size).from_address(address)
    weakref.finalize(content, _libc.munmap, address, size).atexit = False
    return cast(Content, content)


class FileContent:
    """A file that is opened for each read. Unlike a mapped one, it may be cut short without killing the process."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._size = os.stat(path).st_size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(self._size)
        with open(self._path, "rb") as file:
            file.seek(start)
            return file.read(stop - start)


def open_view(content: Content) -> BinaryIO:
    """A file over the content, with a position of its own."""
    return io.BufferedReader(_View(content))


def reader_for(content: Content, codec: Codec | None) -> Read:
    if codec is None:
        return lambda offset, size: content[offset : offset + size]
    if codec is GZIP and find_spec("indexed_gzip"):
        return _OneAtATime(lambda: _seeking_gzip(content))
    return _OneAtATime(lambda: _rewinding(content, codec))


class _View(io.RawIOBase):
    def __init__(self, content: Content) -> None:
        self._content = content
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, len(self._content))[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._content[self._position : self._position + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class _OneAtATime:
    """Guards a reader that has state. A forked process starts its own: a thread may have been inside the parent's."""

    def __init__(self, start: Callable[[], Read]) -> None:
        self._start = start
        self._state: tuple[int, threading.Lock, Read] | None = None

    def __call__(self, offset: int, size: int) -> bytes:
        state = self._state
        if state is None or state[0] != os.getpid():
            state = self._state = os.getpid(), threading.Lock(), self._start()
        _, lock, read = state
        with lock:
            try:
                return read(offset, size)
            except BaseException:
                self._state = None  # a decompressor cannot go on after an error
                raise


def _rewinding(content: Content, codec: Codec) -> Read:
    """Inflates forwards, and starts again from the beginning to go back."""
    window: Window | None = None

    def read(offset: int, size: int) -> bytes:
        nonlocal window
        if window is None or offset < window.start:
            chunks = (content[at : at + CHUNK_SIZE] for at in range(0, len(content), CHUNK_SIZE))
            window = Window(iter(Decompressor(codec, chunks)))
        return window.read(offset, size)

    return read


def _seeking_gzip(content: Content) -> Read:
    import indexed_gzip  # type: ignore[import-untyped,import-not-found,unused-ignore]

    file = indexed_gzip.IndexedGzipFile(fileobj=open_view(content), spacing=CHUNK_SIZE, buffer_size=CHUNK_SIZE)

    def read(offset: int, size: int) -> bytes:
        try:
            file.seek(offset)
            return bytes(file.read(size))
        except indexed_gzip.ZranError as error:
            raise FormatError(f"has a corrupt gzip stream: {error}") from None

    return read

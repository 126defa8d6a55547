"""Reads any bytes of a mapped archive, plain or compressed, from any thread and after `fork`.

Nothing here uses a file descriptor's position, which a forked process shares with its parent.
"""

from __future__ import annotations

import io
import os
import threading
from collections.abc import Callable
from importlib.util import find_spec
from mmap import mmap
from typing import Any, BinaryIO

from releasebuild.formats.compression.decompress import GZIP, Codec, Decompressor
from releasebuild.formats.errors import FormatError
from releasebuild.formats.tar.entry import Read
from releasebuild.formats.tar.window import CHUNK_SIZE, StreamingWindow


def open_view(content: mmap | bytes) -> BinaryIO:
    """A file over the content, with a position of its own."""
    return io.BufferedReader(_View(content))


def reader_for(content: mmap | bytes, codec: Codec | None) -> Read:
    if codec is None:
        return lambda offset, size: content[offset : offset + size]
    if codec is GZIP and find_spec("indexed_gzip"):
        return _OneAtATime(lambda: _seeking_gzip(content))
    return _OneAtATime(lambda: _Rewinding(content, codec))


class _View(io.RawIOBase):
    def __init__(self, content: mmap | bytes) -> None:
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


class _Rewinding:
    """Inflates forwards, and starts again from the beginning to go back."""

    def __init__(self, content: mmap | bytes, codec: Codec) -> None:
        self._content = content
        self._codec = codec
        self._window = self._rewind()

    def __call__(self, offset: int, size: int) -> bytes:
        if offset < self._window.start:
            self._window = self._rewind()
        return self._window.read(offset, size)

    def _rewind(self) -> StreamingWindow:
        chunks = (self._content[at : at + CHUNK_SIZE] for at in range(0, len(self._content), CHUNK_SIZE))
        return StreamingWindow(iter(Decompressor(self._codec, chunks)))


def _seeking_gzip(content: mmap | bytes) -> Read:
    import indexed_gzip  # type: ignore[import-untyped,import-not-found,unused-ignore]

    file = indexed_gzip.IndexedGzipFile(fileobj=open_view(content), spacing=CHUNK_SIZE, buffer_size=CHUNK_SIZE)

    def read(offset: int, size: int) -> bytes:
        try:
            file.seek(offset)
            return bytes(file.read(size))
        except indexed_gzip.ZranError as error:
            raise FormatError(f"has a corrupt gzip stream: {error}") from None

    return read

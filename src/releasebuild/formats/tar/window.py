"""A movable view of an archive's bytes, so that one scanner serves files that can seek and streams that cannot."""

import io
from collections.abc import Callable, Iterator
from typing import BinaryIO

Progress = Callable[[int], object]
"""Called now and then with how many more of the file's bytes are done."""

CHUNK_SIZE = 1 << 20

# A disk gives no less than a page, and one page usually holds a sample's small members and the next header.
_PAGE_SIZE = 4096


def no_progress(advance: int) -> None:
    pass


class Window:
    """Over a stream, it only moves forwards."""

    data = b""
    start = 0
    """The offset of `data` in the archive."""
    length = 0
    """The archive's size. A stream knows it only once a move has come up short."""

    def __init__(self, pieces: Iterator[bytes], progress: Progress = no_progress) -> None:
        self._pieces, self._progress = pieces, progress

    def move(self, offset: int, size: int) -> None:
        """Make `data` cover these bytes, or as many of them as there are."""
        if offset < self.start:
            raise ValueError("a member of a stream can only be read once, before the scan moves on")
        kept = [self.data[offset - self.start :]]
        while self.length < offset + size and (piece := next(self._pieces, b"")):
            if self.length + len(piece) > offset:
                kept.append(piece[max(0, offset - self.length) :])
            self.length += len(piece)
            self._progress(0)  # a little input can inflate for a long time
        self.data = b"".join(kept)
        self.start = offset

    def read(self, offset: int, size: int) -> bytes:
        at = offset - self.start
        if at < 0 or at + size > len(self.data):
            self.move(offset, size)
            at = offset - self.start
        return self.data[at : at + size]


class SeekingWindow(Window):
    """Jumps over whatever is not asked for."""

    def __init__(self, file: BinaryIO, progress: Progress) -> None:
        self._file, self._progress, self._reported = file, progress, 0
        self.length = file.seek(0, io.SEEK_END)

    def move(self, offset: int, size: int) -> None:
        self.start = offset
        if offset >= self.length:
            self.data = b""
            return
        self._file.seek(offset)
        self.data = self._file.read(size if size > _PAGE_SIZE else _PAGE_SIZE)
        done = offset + len(self.data)
        if done - self._reported >= CHUNK_SIZE or done == self.length:
            self._progress(done - self._reported)
            self._reported = done


def read_chunks(file: BinaryIO, head: bytes, progress: Progress) -> Iterator[bytes]:
    """The bytes already taken from the file, then the rest of it."""
    chunk = head
    while chunk:
        progress(len(chunk))
        yield chunk
        chunk = file.read(CHUNK_SIZE)

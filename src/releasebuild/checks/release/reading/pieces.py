"""The pieces of a cut archive, read as one file."""

import io
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import releasebuild.api as rb


class JoinedPieces(io.RawIOBase):
    def __init__(self, pieces: Sequence[rb.InputFile]) -> None:
        self._pieces, self._position = pieces, 0
        self._starts = [0, *accumulate(piece.size for piece in pieces)]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._starts[-1])[whence]) < 0:
            raise OSError("cannot seek before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if (number := bisect_right(self._starts, self._position) - 1) == len(self._pieces):
            return 0
        with self._pieces[number].open() as stream:
            stream.seek(self._position - self._starts[number])
            data = stream.read(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

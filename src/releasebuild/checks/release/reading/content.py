"""One file, or the pieces of a cut archive, as the rules that look inside see it."""

import io
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import releasebuild.api as rb
from releasebuild.checks.release.reading.containers import Container
from releasebuild.checks.release.reading.secrets import HEAD_SIZE, as_utf8
from releasebuild.conventions.sample_features import Feature
from releasebuild.formats.errors import FormatError
from releasebuild.formats.impostors import is_lfs_pointer
from releasebuild.formats.tar.suffixes import tar_suffix
from releasebuild.formats.tar.window import read_chunks
from releasebuild.formats.text import json_syntax

_ONE_DOCUMENT = re.compile(r"(?:.*[-_.])?(?:config|index|tokenizer|vocab|tokens|tokens_map|dataset_infos?)\.json")
"""What loaders read with `json.load`, so that JSON Lines will not do."""


class Content:
    """`name` is the base name in lower case. `feature` has the types that a shard's samples must fit, if any.

    The first piece of a cut archive has the archive's name, and all its `pieces`. The other pieces have none.
    """

    def __init__(
        self,
        task: rb.Task,
        file: rb.InputFile,
        name: str,
        feature: Feature,
        pieces: Sequence[rb.InputFile] | None = None,
    ) -> None:
        self.file, self.name, self._is_piece = file, name, pieces is not None
        self._progress = lambda _: task.progress()
        self.container = Container(self._progress, feature)
        with file.open() as stream:
            self.head = stream.read(HEAD_SIZE)
            if pieces != [] and not is_lfs_pointer(self.head):
                self.container.read(io.BufferedReader(_JoinedPieces(pieces), 1 << 16) if pieces else stream, name)
            if pieces and (tar_suffix(file.name) or file.name.lower().endswith(".zip")):
                # `a.part1.zip` was taken for a piece since `a.part2.zip` is no archive, which may also be damage.
                (alone := Container(self._progress)).read(stream, name)
                if not alone.error:
                    self.container.error = FormatError(f"is a whole archive, but {pieces[1].name} is damaged")
        if pieces and self.container.misnamed:
            self.container.error = FormatError(f"is not the start of {name}: the first piece is missing or damaged")
            self.container.misnamed = None

    def text(self) -> Iterator[bytes]:
        """The file in chunks, as UTF-8 with no byte order mark."""
        with self.file.open() as stream:
            yield from as_utf8(read_chunks(stream, stream.read(HEAD_SIZE), self._progress))

    @cached_property
    def json_error(self) -> FormatError | None:
        if not self.name.endswith((".json", ".jsonl", ".ndjson")) or self._is_piece or is_lfs_pointer(self.head):
            return None
        try:
            lines = not self.name.endswith(".json") or (
                not _ONE_DOCUMENT.fullmatch(self.name) and json_syntax.is_json_lines(self.text())
            )
            (json_syntax.check_lines if lines else json_syntax.check_document)(self.text())
        except FormatError as error:
            return error
        return None


class _JoinedPieces(io.RawIOBase):
    """Several files, read as one."""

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

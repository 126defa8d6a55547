"""Reads an archive, a compressed file or a Parquet file to its end, and searches the text inside."""

import io
import re
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from importlib.util import find_spec
from itertools import chain
from typing import BinaryIO

from releasebuild.checks.release.reading import endings
from releasebuild.checks.release.reading.secrets import HEAD_SIZE, SecretSearch, is_text
from releasebuild.conventions.sample_features import Feature, UnloadableError, altered_values, decode_samples
from releasebuild.formats import zip_archive
from releasebuild.formats.compression.compress import in_chunks
from releasebuild.formats.compression.decompress import CODECS, Decompressor
from releasebuild.formats.errors import COPY_AGAIN, FormatError, LimitError
from releasebuild.formats.tar.header import BLOCK, Member, is_header
from releasebuild.formats.tar.scanner import Ending, Scanner, codec_of
from releasebuild.formats.tar.suffixes import tar_suffix
from releasebuild.formats.tar.window import Progress, read_chunks

MAX_DEPTH = 3
MAX_INNER_SIZE = 2 * 1024**3
"""A container inside another is copied to a temporary file, since ZIP and Parquet are read from their end."""

_CONTAINER = re.compile(b"|".join([*(codec.magic for codec in CODECS), b"PK\x03\x04|PAR1\x15|.{257}ustar"]), re.DOTALL)
_JUNK = re.compile(r"(?:^|/)(?:__MACOSX/|\._[^/]*$|(?:\.DS_Store|Thumbs\.db|[Dd]esktop\.ini)$)")


class Container:
    """What one pass over a file shows. Each problem is in words, or None."""

    error: FormatError | None = None
    misnamed: str | None = None
    ending: Ending | None = None
    """Of a tar archive."""
    altered: str | None = None
    """The first value that `datasets` would change."""
    unloadable: str | None = None
    """The first sample that would stop `datasets`."""
    first_junk: str | None = None
    junk_count = 0

    def __init__(self, progress: Progress, feature: Feature = None) -> None:
        self._progress, self._feature = progress, feature
        self._place, self._depth = "", 0
        self.secrets = SecretSearch()
        self.skipped: set[str] = set()
        """The parts that could not be searched."""

    def read(self, stream: BinaryIO, name: str) -> None:
        """The content tells the format where it can, so that other suffixes, such as `.keras`, are covered too."""
        try:
            stream.seek(0)
            head = stream.read(HEAD_SIZE)
            is_last_volume = name.endswith(".zip") and zip_archive.earlier_volumes(stream)
            stream.seek(0)
            if is_last_volume:
                self.skipped.add("the members of a ZIP archive in volumes")
            elif is_header(head[:BLOCK]) or (codec_of(head[:BLOCK]) and tar_suffix(name)):
                self._read_tar(stream)
            elif codec := codec_of(head[:BLOCK]):
                chunks = read_chunks(stream, stream.read(BLOCK), self._progress)
                self._search(self._place, "", Decompressor(codec, chunks))
            elif head.startswith(endings.PARQUET_MAGICS) and (name.endswith(".parquet") or head[4:5] == b"\x15"):
                endings.check_parquet_footer(stream)
                self._read_parquet(stream, head)
            elif head.startswith(zip_archive.MAGICS):
                self._read_zip(stream, name)
            else:
                self.misnamed = endings.check_ending(stream, name, head)
        except FormatError as error:
            self.error = error

    def _read_tar(self, stream: BinaryIO) -> None:
        def visit(member: Member) -> None:
            place = self._note_member(member.name)
            if member.kind != "file":
                return
            head = scanner.read(member if member.size <= HEAD_SIZE else member._replace(size=HEAD_SIZE))
            if not _CONTAINER.match(head) and member.size <= HEAD_SIZE:
                if is_text(head):
                    self.secrets.add_short(place, head)
            elif is_text(head) or _CONTAINER.match(head):
                self._search(place, member.name, scanner.chunks(member))

        scanner = _VisitingScanner(stream, self._progress, visit)
        try:
            for problem in altered_values(decode_samples(scanner), self._feature) if self._feature else ():
                self.altered = self.altered or problem
        except UnloadableError as error:
            self.unloadable = str(error)
        except LimitError as error:
            self.error = LimitError(f"{error}, so the samples from there on are not compared")
        except (FormatError, RecursionError):
            pass  # damage shows again below, and other faults of samples are for `webdataset-stats`
        deque(scanner, maxlen=0)
        if scanner.error:
            raise scanner.error
        self.ending = scanner.ending

    def _read_zip(self, stream: BinaryIO, name: str) -> None:
        archive = zip_archive.open_zip(stream, may_be_joined=not name.endswith(endings.SUFFIXES))
        for member in archive.infolist():
            place = self._note_member(member.filename)
            try:
                if member.CRC or name.endswith(".zip"):  # torch can be told to write no CRCs
                    self._search(place, member.filename, zip_archive.member_chunks(archive, member))
            except LimitError as error:
                self.skipped.add(str(error))

    def _read_parquet(self, stream: BinaryIO, head: bytes) -> None:
        if not find_spec("pyarrow"):
            self.skipped.add("its strings, as pyarrow is not installed. Install it, and build with -B")
            return
        from releasebuild.data.rows.arrays import texts_in
        from releasebuild.data.rows.reader import open_parquet, parquet_batches

        first_row = 1
        try:
            stream.seek(0)
            with open_parquet(stream) as table:
                for batch in parquet_batches(table, self._progress):
                    for column, cells, rows in texts_in(batch):
                        self.secrets.add_cells(self._place, column, cells, rows + first_row)
                    first_row += len(batch)
        except FormatError as error:
            is_beyond_pyarrow = head.startswith(b"PARE") or isinstance(error.__context__, NotImplementedError)
            if error.hint == COPY_AGAIN and not is_beyond_pyarrow:
                raise
            self.skipped.add(f"its strings, as it {error}")

    def _note_member(self, name: str) -> str:
        """Returns its place."""
        if _JUNK.search(name):
            self.first_junk, self.junk_count = self.first_junk or name, self.junk_count + 1
        return f" in {name}{self._place}"

    def _search(self, place: str, name: str, pieces: Iterable[bytes]) -> None:
        """Reads them to their end, so that a checksum there is tested."""
        chunks = self._interruptible(in_chunks(pieces))
        head = next(chunks, b"")
        if _CONTAINER.match(head):
            self._search_inner(place, name, chain([head], chunks))
        elif is_text(head) and len(head) <= HEAD_SIZE:
            self.secrets.add_short(place, head)
        elif is_text(head):
            self.secrets.add(place, chain([head], chunks))
        deque(chunks, maxlen=0)

    def _interruptible(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._progress(0)
            yield chunk

    def _search_inner(self, place: str, name: str, chunks: Iterator[bytes]) -> None:
        """Its damage is no finding: it may be a test's fixture, or data that only starts like a container."""
        inner = Container(self._progress)
        inner.secrets, inner.skipped, inner._place, inner._depth = self.secrets, self.skipped, place, self._depth + 1
        first, second = next(chunks), next(chunks, b"")
        with tempfile.TemporaryFile() if second else io.BytesIO() as copy:
            for chunk in chain([first, second], chunks):
                if inner._depth > MAX_DEPTH or copy.tell() > MAX_INNER_SIZE:
                    self.skipped.add(f"containers in it that are over {MAX_INNER_SIZE >> 30} GiB, or nested too deeply")
                    return
                copy.write(chunk)
            inner.read(copy, name.lower())


class _VisitingScanner(Scanner):
    """Calls `visit` once its reader is done with a member. A second loop goes on where the first one stopped."""

    error: FormatError | None = None
    """The damage that ended the loops."""

    def __init__(self, stream: BinaryIO, progress: Progress, visit: Callable[[Member], None]) -> None:
        super().__init__(stream, progress)
        self._visit = visit

    def __iter__(self) -> Iterator[Member]:
        return self._members

    @cached_property
    def _members(self) -> Iterator[Member]:
        try:
            for member in super().__iter__():
                yield member
                self._visit(member)
        except FormatError as error:
            self.error = error

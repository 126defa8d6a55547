"""The tar reader: every header is checked, and an archive that is cut short or damaged is an error.

scanner = Scanner(file)
for member in scanner:
    if member.kind == "file":
        for chunk in scanner.chunks(member):
            ...
scanner.ending  # how the archive ended
"""

import struct
from collections.abc import Collection, Iterator
from typing import BinaryIO, NamedTuple

from zlib_ng.zlib_ng import adler32

from releasebuild.formats.compression.decompress import Codec, Decompressor, detect_codec
from releasebuild.formats.errors import COPY_AGAIN, FormatError
from releasebuild.formats.impostors import reject_placeholder_file
from releasebuild.formats.tar.entry import damaged_header, read_entry, refuse_sparse, truncated_header
from releasebuild.formats.tar.header import BLOCK, MAGIC, ZERO_BLOCK, Member, adler_sum_for, decode_name, is_header
from releasebuild.formats.tar.window import CHUNK_SIZE, Progress, SeekingWindow, Window, no_progress, read_chunks

__all__ = ["CONCATENATE", "Ending", "Member", "Scanner", "codec_of"]

CONCATENATE = "if archives were concatenated with cat, join them with tar --concatenate instead"

_USUAL_RECORD_SIZE = 20 * BLOCK
# Name, size digits, size terminator, checksum, type, and the first byte of the prefix.
_unpack_header = struct.Struct("100s24x11sB12x8sB188xB").unpack_from
_ORDINARY_TYPE = ord("0")
_SLASH = ord("/")
_SPACE = ord(" ")


class Ending(NamedTuple):
    """What follows the last member. None of it stops a scan: the caller decides."""

    offset: int
    length: int
    """Of the whole archive, uncompressed."""
    trailing_data: bool = False
    """Whether anything but zeros follows."""
    hidden_header: int | None = None
    """The offset of a header in that data: a second archive, which readers never reach."""
    first_stream_end: int | None = None
    """Where the first of several compressed streams ends, if members lie beyond it."""

    @property
    def marked(self) -> bool:
        """Whether the two zero blocks are there. Without them the archive may have been cut between members."""
        return self.length >= self.offset + 2 * BLOCK

    def sign_of_truncation(self) -> str | None:
        if not self.marked:
            return f"has no end-of-archive marker at offset {self.offset}, so it may be truncated"
        # Writers pad to a whole record, which is 20 blocks or a power of two.
        zeros = self.length - self.offset
        if not self.trailing_data and zeros - 2 * BLOCK >= max(_USUAL_RECORD_SIZE, self.length & -self.length):
            return f"has only zeros from offset {self.offset} on, {zeros:,} bytes, so it may be truncated"
        return None

    def unread_members(self) -> str | None:
        message = f"has members after the end-of-archive marker, from offset {self.hidden_header}"
        return None if self.hidden_header is None else f"{message}, which readers never see"

    def cut_sample(self, key: str, lacking: Collection[str]) -> str | None:
        """`lacking` are the extensions that every sample has but the last."""
        cause = f"it has no end-of-archive marker, and its last sample, {key}, lacks {', '.join(sorted(lacking))}"
        return f"is truncated at offset {self.offset}: {cause}" if lacking and not self.marked else None


def codec_of(first_block: bytes) -> Codec | None:
    """How an archive is compressed. A member's name may look like a codec's magic, so a header is looked for first."""
    return None if is_header(first_block) else detect_codec(first_block)


class Scanner:
    """Iterates once over the members of a plain or compressed archive. Raises `FormatError`.

    The file is buffered and at its start. If it is plain and can seek, only headers and the members asked for are
    read. Otherwise it is read to its end, and a compressed one is known to be intact only when the iteration is over.
    """

    codec: Codec | None
    ending: Ending
    """Set when the iteration is over."""

    def __init__(self, file: BinaryIO, progress: Progress = no_progress) -> None:
        head = file.read(BLOCK)
        self.codec = codec_of(head)
        self._decompressor = None
        if self.codec:
            self._decompressor = Decompressor(self.codec, read_chunks(file, head, progress))
            self._window = Window(iter(self._decompressor), progress)
        elif file.seekable():
            self._window = SeekingWindow(file, progress)
        else:
            self._window = Window(read_chunks(file, head, progress), progress)

    def __iter__(self) -> Iterator[Member]:
        # Datasets have billions of members, so the commonest header is read here, without a Python-level call. Any
        # doubt goes to `read_entry`, which alone knows the dialects and finds mistakes.
        window, new = self._window, tuple.__new__
        data, start, last_start, offset = b"", 0, -1, 0
        member: Member | None = None
        self._check_start()
        while True:
            if offset > last_start:
                if offset + BLOCK > window.start + len(window.data):
                    window.move(offset, BLOCK)
                data, start = window.data, window.start
                last_start = start + len(data) - BLOCK
                if offset > last_start:
                    break
            at = offset - start
            block = data[at : at + BLOCK]
            name, digits, terminator, checksum, type_, prefix = _unpack_header(block)
            name = name.partition(b"\0")[0]
            if (
                type_ == _ORDINARY_TYPE
                and not (prefix or terminator & ~_SPACE or digits.strip(b"01234567"))
                and adler32(block) & 0xFFFF == adler_sum_for(checksum)
                and name
                and name[-1] != _SLASH
            ):
                size = int(digits, 8)
                text = name.decode() if name.isascii() else decode_name(name)
                member = new(Member, (text, "file", size, offset, offset + BLOCK, None))
                offset += (size + 2 * BLOCK - 1) & -BLOCK
            elif block == ZERO_BLOCK:
                break
            else:
                found, offset = read_entry(window.read, offset, member)
                if found is None:
                    continue
                member = found
            yield member
        self.ending = self._read_ending(offset, member)

    def chunks(self, member: Member) -> Iterator[bytes]:
        """The bytes of the member that was just yielded, a piece at a time."""
        for done in range(0, member.size, CHUNK_SIZE):
            size = min(CHUNK_SIZE, member.size - done)
            yield self.read(member._replace(data_offset=member.data_offset + done, size=size))

    def read(self, member: Member) -> bytes:
        """All bytes of the member that was just yielded. The caller has checked that its size is reasonable."""
        data = self._window.read(member.data_offset, member.size)
        if member.kind != "file":
            refuse_sparse(member)
        if len(data) < member.size:
            raise self._truncated_in(member)
        return data

    def _check_start(self) -> None:
        block = self._window.read(0, BLOCK)
        if block == ZERO_BLOCK or is_header(block) or block[MAGIC].startswith(b"ustar"):
            return
        if self.codec:
            raise FormatError(f"is {self.codec.name} data, but not a tar archive")
        reject_placeholder_file(block)
        raise FormatError("is not a tar archive, or its first header is damaged or cut short")

    def _read_ending(self, offset: int, last: Member | None) -> Ending:
        marker = self._window.read(offset, 2 * BLOCK)
        if last and self._window.length < offset:
            raise self._truncated_in(last)
        if any(marker[:BLOCK]):
            raise truncated_header(offset)
        if len(marker) == 2 * BLOCK and any(marker):
            raise damaged_header(offset, last, "it is all zeros, but the archive goes on")
        trailing_data, hidden_header = self._search_tail(offset)
        ending = Ending(offset, self._window.length, trailing_data, hidden_header)
        if not (source := self._decompressor):
            return ending
        if source.trailing_data and not ending.marked:
            raise FormatError(f"has a corrupt {source.codec.name} stream at offset {offset}", COPY_AGAIN)
        if source.first_stream_size is not None and source.first_stream_size < offset:
            ending = ending._replace(first_stream_end=source.first_stream_size)
        return ending._replace(trailing_data=trailing_data or source.trailing_data)

    def _search_tail(self, offset: int) -> tuple[bool, int | None]:
        """Read to the end. Returns whether there is any data, and the offset of the first header in it."""
        found_data, found_header = False, None
        while chunk := self._window.read(offset, CHUNK_SIZE):
            if found_header is None and chunk.count(0) < len(chunk):
                found_data = True
                starts = range(0, len(chunk), BLOCK)
                found_header = next((offset + at for at in starts if is_header(chunk[at : at + BLOCK])), None)
            offset += len(chunk)
        return found_data, found_header

    def _truncated_in(self, member: Member) -> FormatError:
        return FormatError(f"is truncated: it ends inside {member}, after {self._window.length} bytes", COPY_AGAIN)

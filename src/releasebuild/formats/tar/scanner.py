"""The tar reader: every header is checked, and an archive that is cut short or damaged is an error.

scanner = Scanner(file)
for member in scanner:
    if member.kind == "file":
        for chunk in scanner.chunks(member):
            ...
scanner.ending  # how the archive ended
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import BinaryIO, NamedTuple
from zlib import adler32

from releasebuild.formats.decompress import Codec, Decompressor, detect_codec
from releasebuild.formats.errors import FormatError
from releasebuild.formats.impostors import refuse_impostor
from releasebuild.formats.tar import header
from releasebuild.formats.tar.header import BLOCK, ZERO_BLOCK, Extension, Member, is_header, padded
from releasebuild.formats.tar.window import CHUNK_SIZE, Progress, SeekingWindow, StreamingWindow, Window, read_chunks

__all__ = ["Ending", "Member", "Scanner"]

MAX_NAME_SIZE = 64 << 10
MAX_PAX_SIZE = 1 << 20
MAX_RECORDS_PER_MEMBER = 16

_RECORD_LIMITS = {b"L": MAX_NAME_SIZE, b"K": MAX_NAME_SIZE, b"x": MAX_PAX_SIZE, b"X": MAX_PAX_SIZE, b"g": MAX_PAX_SIZE}
_FETCH_AGAIN = "download or write it again"

# Name, size digits, size terminator, checksum, type, and the first byte of the prefix.
_unpack_header = struct.Struct("100s24x11sB12x8sB188xB").unpack_from
_ORDINARY_TYPE = ord("0")


@lru_cache(maxsize=4096)
def _adler_sum_for(checksum_field: bytes) -> int:
    """The low half of Adler-32 is one plus the sum of the bytes, found ten times as fast as by `sum`."""
    return header.byte_sum_for(checksum_field) + 1


class Ending(NamedTuple):
    """What follows the last member. None of it stops a scan: the caller judges."""

    offset: int
    marked: bool
    """Whether the two zero blocks are there. Without them the archive may have been cut between members."""
    trailing_data: bool = False
    """Whether anything but zeros follows."""
    hidden_header: int | None = None
    """The offset of a header in that data: a second archive, which readers never reach."""
    first_stream_end: int | None = None
    """Where the first of several compressed streams ends, if members lie beyond it."""


class Scanner:
    """Iterates once over the members of a plain or compressed archive. Raises `FormatError`.

    The file is buffered and at its start. If it is plain and can seek, only headers and the members asked for are
    read. Otherwise it is read to its end, and a compressed one is known to be intact only when the iteration is over.
    """

    codec: Codec | None
    ending: Ending
    """Set when the iteration is over."""

    def __init__(self, file: BinaryIO, progress: Progress = lambda advance: None) -> None:
        head = file.read(BLOCK)
        self.codec = None if is_header(head) else detect_codec(head)
        self._decompressor = None
        self._window: Window
        if self.codec:
            self._decompressor = Decompressor(self.codec, read_chunks(file, head, progress))
            self._window = StreamingWindow(iter(self._decompressor), progress)
        elif file.seekable():
            self._window = SeekingWindow(file, progress)
        else:
            self._window = StreamingWindow(read_chunks(file, head, progress), progress)

    def __iter__(self) -> Iterator[Member]:
        # Datasets have billions of members, so an ordinary file's header is read here, without a Python-level call.
        window, new = self._window, tuple.__new__
        data, start, offset = b"", 0, 0
        member: Member | None = None
        self._check_start()
        while True:
            if offset + BLOCK > start + len(data):
                if offset + BLOCK > window.start + len(window.data):
                    window.move(offset, BLOCK)
                data, start = window.data, window.start
            block = data[offset - start : offset - start + BLOCK]
            if len(block) < BLOCK or block == ZERO_BLOCK:
                break
            name, digits, terminator, checksum, type_, prefix = _unpack_header(block)
            if (
                type_ == _ORDINARY_TYPE
                and not (prefix or terminator & ~0x20 or digits.strip(b"01234567"))
                and adler32(block) & 0xFFFF == _adler_sum_for(checksum)
                and (name := name.partition(b"\0")[0].decode("utf-8", "surrogateescape"))[-1:] != "/"
            ):
                size = int(digits, 8)
                member = new(Member, (name, "file", size, offset, offset + BLOCK, None))
                offset += (size + 2 * BLOCK - 1) & -BLOCK
            else:
                found, offset = self._read_entry(block, offset, member)
                if found is None:
                    continue
                member = found
            yield member
        self.ending = self._read_ending(offset, member)

    def chunks(self, member: Member) -> Iterator[bytes]:
        """The bytes of the member that was just yielded, a piece at a time."""
        for done in range(0, member.size, CHUNK_SIZE):
            yield self._read_part(member, done, min(CHUNK_SIZE, member.size - done))

    def read(self, member: Member) -> bytes:
        """All bytes of the member that was just yielded. The caller has checked that its size is reasonable."""
        return self._read_part(member, 0, member.size)

    def _read_part(self, member: Member, start: int, size: int) -> bytes:
        if member.kind == "sparse file":
            raise sparse_error(member)
        data = self._window.read(member.data_offset + start, size)
        if len(data) < size:
            raise self._truncated_in(member)
        return data

    def _check_start(self) -> None:
        block = self._window.read(0, BLOCK)
        if block == ZERO_BLOCK or is_header(block) or block[header.MAGIC].startswith(b"ustar"):
            return
        if self.codec:
            raise FormatError(f"is {self.codec.name} data, but not a tar archive")
        refuse_impostor(block)
        raise FormatError("is not a tar archive, or its first header is damaged or cut short")

    def _read_entry(self, block: bytes, first: int, previous: Member | None) -> tuple[Member | None, int]:
        """Read any entry with the records that extend it. Returns the member, if it is one, and the next offset."""
        offset = first
        records: dict[bytes, bytes] = {}
        for _ in range(MAX_RECORDS_PER_MEMBER + 1):
            if not _is_intact(block):
                raise _damaged(offset, previous, "its checksum is wrong")
            type_ = block[header.TYPE]
            try:
                if type_ not in _RECORD_LIMITS:
                    return self._read_member(block, first, offset + BLOCK, records)
                size = header.parse_number(block[header.SIZE])
                data = self._read_record(offset, size, type_)
                records |= {type_: data} if type_ in b"LK" else header.parse_pax(data)
            except FormatError:
                raise
            except ValueError:
                raise _damaged(offset, previous, "a size or a PAX record is malformed") from None
            offset += BLOCK + padded(size)
            if type_ == b"g" and not records.keys() & {b"path", b"size", b"L"}:
                return None, offset
            block = self._read_header_part(offset, BLOCK)
        raise FormatError(f"has more than the limit of {MAX_RECORDS_PER_MEMBER} extended headers at offset {first}")

    def _read_record(self, offset: int, size: int, type_: bytes) -> bytes:
        if size > (limit := _RECORD_LIMITS[type_]):
            what = "long-name" if type_ in b"LK" else "PAX"
            raise FormatError(f"has a {what} record of {size} bytes at offset {offset}; the limit is {limit >> 10} KiB")
        return self._read_header_part(offset + BLOCK, size)

    def _read_member(self, block: bytes, first: int, start: int, records: dict[bytes, bytes]) -> tuple[Member, int]:
        type_ = block[header.TYPE]
        kind = header.KINDS.get(type_, "special entry")
        name, extension = _name_of(block, records)
        size = stored = header.parse_number(block[header.SIZE])
        if records.get(b"size") and (size := _parse_decimal(records[b"size"])) != stored:
            stored, extension = size, "PAX record"
        if type_ in header.TYPES_WITHOUT_DATA:
            size = stored = 0
        elif kind == "file" and name.endswith("/"):
            kind = "folder"
        elif kind == "sparse file":
            size = header.parse_number(block[header.SPARSE_SIZE])
            continues = block[header.SPARSE_CONTINUES]
            while continues:
                continues = self._read_header_part(start, BLOCK)[header.SPARSE_MAP_CONTINUES]
                start += BLOCK
        elif real_size := records.get(b"GNU.sparse.realsize") or records.get(b"GNU.sparse.size"):
            kind, size = "sparse file", _parse_decimal(real_size)
        return Member(name, kind, size, first, start, extension), start + padded(stored)

    def _read_header_part(self, offset: int, size: int) -> bytes:
        data = self._window.read(offset, size)
        if len(data) < size:
            raise FormatError(f"is truncated: it ends inside a header, near offset {offset}", _FETCH_AGAIN)
        return data

    def _read_ending(self, offset: int, last: Member | None) -> Ending:
        marker = self._window.read(offset, 2 * BLOCK)
        if last and self._window.length < offset:
            raise self._truncated_in(last)
        if any(marker[:BLOCK]):
            raise FormatError(f"is truncated: it ends inside the header at offset {offset}{_after(last)}", _FETCH_AGAIN)
        if len(marker) == 2 * BLOCK and any(marker):
            raise _damaged(offset, last, "it is all zeros, but the archive goes on")
        trailing_data, hidden_header = self._search_tail(offset)
        ending = Ending(offset, len(marker) == 2 * BLOCK, trailing_data, hidden_header)
        if source := self._decompressor:
            if source.trailing_data and not ending.marked:
                raise FormatError(f"has a corrupt {source.codec.name} stream at offset {offset}", _FETCH_AGAIN)
            if source.first_stream_size is not None and source.first_stream_size < offset:
                ending = ending._replace(first_stream_end=source.first_stream_size)
            ending = ending._replace(trailing_data=trailing_data or source.trailing_data)
        return ending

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
        return FormatError(f"is truncated: it ends inside {member}, after {self._window.length} bytes", _FETCH_AGAIN)


def sparse_error(member: Member) -> FormatError:
    return FormatError(
        f"{member} is a sparse file, whose bytes are not stored in one piece", "pack it again without --sparse"
    )


def _is_intact(block: bytes) -> bool:
    return adler32(block) & 0xFFFF == _adler_sum_for(block[header.CHECKSUM]) or is_header(block)


def _name_of(block: bytes, records: dict[bytes, bytes]) -> tuple[str, Extension | None]:
    name = header.decode_name(block[header.NAME])
    if path := records.get(b"GNU.sparse.name") or records.get(b"path"):
        if len(path) > MAX_NAME_SIZE:
            raise FormatError(f"has a name of {len(path)} bytes; the limit is {MAX_NAME_SIZE >> 10} KiB")
        return header.decode_name(path), None if header.decode_name(path) == name else "PAX record"
    if b"L" in records or b"K" in records:
        return header.decode_name(records.get(b"L", b"")) or name, "GNU long name"
    # GNU's own format keeps times where ustar keeps the prefix.
    if block[header.MAGIC] == b"ustar\0" and (prefix := header.decode_name(block[header.PREFIX])):
        return f"{prefix}/{name}", "ustar prefix"
    return name, None


def _parse_decimal(digits: bytes) -> int:
    if not digits.isdigit() or len(digits) > 20:
        raise ValueError(f"{digits!r} is not a size")
    return int(digits)


def _after(member: Member | None) -> str:
    return f", after member {member.name}" if member else ""


def _damaged(offset: int, previous: Member | None, cause: str) -> FormatError:
    return FormatError(f"has a damaged header at offset {offset}{_after(previous)}: {cause}", _FETCH_AGAIN)

"""The native index: where each file of a shard lies. Its layout is in docs/indexed-tar.md."""

from __future__ import annotations

import hashlib
import io
import struct
import sys
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple
from zlib import crc32

from releasebuild.formats.errors import FormatError
from releasebuild.formats.tar.entry import Read, read_entry
from releasebuild.formats.tar.header import FILES, Member, decode_name, encode_name

VERSION = 1
REBUILD = "build the index again"
SUFFIX, STEM_SUFFIX = ".index", ".rbidx"
"""An index is named after its shard, or after its shard's stem."""

_MAGIC = b"RBTARIDX"
_PREAMBLE = struct.Struct("<8sII")  # magic, version, CRC-32 of all that follows
_SUMMARY = struct.Struct("<QQ32s")  # number of files, and the shard's size and edge digest
_COLUMNS = 4
_EDGE_SIZE = 64 << 10


class Stamp(NamedTuple):
    """Tells one shard from another at the cost of two small reads."""

    size: int
    edge_digest: bytes

    @classmethod
    def of(cls, shard: BinaryIO) -> Stamp:
        size = shard.seek(0, io.SEEK_END)
        digest = hashlib.sha256()
        for start in (0, max(0, size - _EDGE_SIZE)):
            shard.seek(start)
            digest.update(shard.read(_EDGE_SIZE))
        return cls(size, digest.digest())


@dataclass(frozen=True)
class NativeIndex:
    """Columns, not an object per file: forked workers then share its pages instead of copying them."""

    stamp: Stamp
    offsets: array[int]
    data_offsets: array[int]
    sizes: array[int]
    name_ends: array[int]
    names: bytes

    @classmethod
    def of(cls, stamp: Stamp, files: Iterable[Member]) -> NativeIndex:
        offsets, data_offsets, sizes, name_ends = (array("Q") for _ in range(_COLUMNS))
        names = bytearray()
        for member in files:
            names += encode_name(member.name)
            offsets.append(member.offset)
            data_offsets.append(member.data_offset)
            sizes.append(min(member.size, sys.maxsize))  # the scan refuses such a size, but only at its next step
            name_ends.append(len(names))
        return cls(stamp, offsets, data_offsets, sizes, name_ends, bytes(names))

    @classmethod
    def read(cls, file: BinaryIO) -> NativeIndex:
        preamble = file.read(_PREAMBLE.size)
        if len(preamble) < _PREAMBLE.size or not preamble.startswith(_MAGIC):
            raise FormatError("is not a native tar index", 'tar-index writes one with formats = ["native"]')
        _, version, checksum = _PREAMBLE.unpack(preamble)
        if version != VERSION:
            raise FormatError(f"has format version {version}, and this reader knows {VERSION}", "upgrade releasebuild")
        body = file.read()
        damaged = FormatError("is truncated or damaged", REBUILD)
        if len(body) < _SUMMARY.size or crc32(body) != checksum:
            raise damaged
        count, size, edge_digest = _SUMMARY.unpack_from(body)
        names_start = _SUMMARY.size + _COLUMNS * 8 * count
        if names_start > len(body):
            raise damaged
        table = _little_endian(array("Q", body[_SUMMARY.size : names_start]))
        offsets, data_offsets, sizes, name_ends = (table[n * count : (n + 1) * count] for n in range(_COLUMNS))
        return cls(Stamp(size, edge_digest), offsets, data_offsets, sizes, name_ends, body[names_start:])

    def render(self) -> bytes:
        table = _little_endian(self.offsets + self.data_offsets + self.sizes + self.name_ends)
        body = _SUMMARY.pack(len(self), *self.stamp) + table.tobytes() + self.names
        return _PREAMBLE.pack(_MAGIC, VERSION, crc32(body)) + body

    def __len__(self) -> int:
        return len(self.offsets)

    def name(self, position: int) -> str:
        return decode_name(self.names[self.name_ends[position - 1] if position else 0 : self.name_ends[position]])

    def member(self, position: int) -> Member:
        """What the index says of a file."""
        place = self.sizes[position], self.offsets[position], self.data_offsets[position]
        return Member(self.name(position), "file", *place, None)

    def confirm(self, read: Read, position: int) -> Member:
        """Read the member's own header, so that a stale index can never lead to another file's bytes."""
        listed = self.member(position)
        try:
            member, _ = read_entry(read, listed.offset)
        except FormatError as error:
            raise stale(f"it {error}") from None
        if not member or member.kind not in FILES or (member.name, member[2:5]) != (listed.name, listed[2:5]):
            raise stale(f"{listed.name} is no longer at offset {listed.offset}")
        return member


def stale(cause: str) -> FormatError:
    return FormatError(f"does not fit its index: {cause}", REBUILD)


def _little_endian(table: array[int]) -> array[int]:
    """Convert in place, in either direction."""
    if sys.byteorder == "big":
        table.byteswap()
    return table

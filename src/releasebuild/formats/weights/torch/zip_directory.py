"""Where the members lie in the ZIP archive that `torch.save` writes.

`zipfile` does not tell where a member's data starts, and reads as much directory as a damaged file claims to have.
"""

import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from releasebuild.formats.errors import COPY_AGAIN, FormatError
from releasebuild.formats.weights.tensors.storage import read_exactly, read_storage
from releasebuild.formats.weights.tensors.tensor import Storage

MAGIC = b"PK\x03\x04"
MAX_DIRECTORY_SIZE = 64_000_000

_END = struct.Struct("<4s8xII2x")
_END64_LOCATOR = struct.Struct("<4s4xQ4x")
_END64 = struct.Struct("<4s36xQQ")
_ENTRY = struct.Struct("<4s4xHH4xIIIHHH8xI")
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_MAX_COMMENT_SIZE = 0xFFFF
_IN_ZIP64_FIELD = 0xFFFF_FFFF
_STORED, _DEFLATED = 0, 8
_ENCRYPTED = 1


class _Member(NamedTuple):
    flags: int
    method: int
    crc: int
    size: int
    packed_size: int
    header_offset: int


class TorchArchive:
    """The members below the top folder, whatever that is called. The archive has `size` bytes, from `start` on."""

    def __init__(self, fd: int, size: int, start: int) -> None:
        self._fd, self._start = fd, start
        try:
            length, self._data_end = _find_directory(self._read, size)
            self._entries = _parse_directory(self._read(self._data_end, length))
        except struct.error:
            raise _corrupt("a record of its ZIP directory is cut short") from None
        tops = [name.removesuffix("data.pkl") for name in self._entries if f"/{name}".endswith("/data.pkl")]
        if len(tops) != 1:
            hint = "if the checkpoint is inside it, unpack it first"
            raise FormatError("is a ZIP archive, but not a PyTorch checkpoint: it needs exactly one data.pkl", hint)
        self.top = tops[0]
        self._has_crcs = any(entry.crc for entry in self._entries.values())

    def __contains__(self, name: str) -> bool:
        return self.top + name in self._entries

    def read(self, name: str, limit: int) -> Iterator[bytes]:
        if (storage := self.locate(name)).size > limit:
            raise FormatError(f"its member {name} exceeds the limit of {limit:,} bytes")
        return read_storage(self._fd, storage)

    def locate(self, name: str) -> Storage:
        """The offset counts from the file's start."""
        if not (entry := self._entries.get(self.top + name)):
            raise FormatError(f"is incomplete: its member {name} is missing", COPY_AGAIN)
        if entry.flags & _ENCRYPTED or entry.method not in (_STORED, _DEFLATED):
            hint = "unpack it, and pack it again with: zip -0 -r"
            raise FormatError(f"its member {name} is encrypted, or compressed with another method than deflate", hint)
        if entry.header_offset > self._data_end:
            raise _corrupt(f"its member {name} starts outside the archive")
        # The local header's extra field differs from the directory's: torch pads it to align the data.
        magic, *lengths = _LOCAL_HEADER.unpack(self._read(entry.header_offset, _LOCAL_HEADER.size))
        offset = entry.header_offset + _LOCAL_HEADER.size + sum(lengths)
        deflated = entry.method == _DEFLATED
        if magic != MAGIC or offset + entry.packed_size > self._data_end:
            raise _corrupt(f"its member {name} is not where the ZIP directory says")
        if not deflated and entry.size != entry.packed_size:
            raise _corrupt(f"its member {name} has two sizes")
        crc = entry.crc if self._has_crcs else None
        return Storage(self._start + offset, entry.size, entry.packed_size if deflated else None, crc)

    def _read(self, offset: int, size: int) -> bytes:
        return read_exactly(self._fd, self._start + offset, size)


def _find_directory(read: Callable[[int, int], bytes], file_size: int) -> tuple[int, int]:
    """The central directory's size and offset."""
    tail_size = min(file_size, _END64_LOCATOR.size + _END.size + _MAX_COMMENT_SIZE)
    tail = read(file_size - tail_size, tail_size)
    end = tail.rfind(b"PK\x05\x06", 0, max(tail_size - _END.size + 4, 0))
    if end < _END64_LOCATOR.size:
        raise FormatError("is truncated: the ZIP central directory at its end is missing", COPY_AGAIN)
    _, size, offset = _END.unpack_from(tail, end)
    magic, end64 = _END64_LOCATOR.unpack_from(tail, end - _END64_LOCATOR.size)
    if magic == b"PK\x06\x07":
        magic, size, offset = _END64.unpack(read(min(end64, file_size), _END64.size))
        if magic != b"PK\x06\x06":
            raise _corrupt("its ZIP64 end record is missing")
    if offset + size > file_size:
        raise _corrupt("its ZIP directory lies outside the file")
    if size > MAX_DIRECTORY_SIZE:
        raise FormatError(f"its ZIP directory exceeds the limit of {MAX_DIRECTORY_SIZE:,} bytes")
    return size, offset


def _parse_directory(data: bytes) -> dict[str, _Member]:
    entries: dict[str, _Member] = {}
    position = 0
    while position < len(data):
        magic, flags, method, crc, packed_size, size, *lengths, offset = _ENTRY.unpack_from(data, position)
        name_size, extra_size, comment_size = lengths
        if magic != b"PK\x01\x02":
            raise _corrupt("its ZIP directory is damaged")
        name_end = position + _ENTRY.size + name_size
        name = data[position + _ENTRY.size : name_end].decode("utf-8", "backslashreplace").replace("\\", "/")
        if name in entries:
            raise _corrupt(f"it has two members named {name}")
        numbers = _widen([size, packed_size, offset], data[name_end : name_end + extra_size])
        entries[name] = _Member(flags, method, crc, *numbers)
        position = name_end + extra_size + comment_size
    return entries


def _widen(numbers: list[int], extra: bytes) -> list[int]:
    """Replace the numbers that did not fit in 32 bits with those in the ZIP64 extra field."""
    position = 0
    while _IN_ZIP64_FIELD in numbers and position < len(extra):
        kind, size = struct.unpack_from("<HH", extra, position)
        if kind == 1:
            wide = iter(struct.unpack_from(f"<{numbers.count(_IN_ZIP64_FIELD)}Q", extra, position + 4))
            return [next(wide) if number == _IN_ZIP64_FIELD else number for number in numbers]
        position += 4 + size
    return numbers


def _corrupt(problem: str) -> FormatError:
    return FormatError(f"is corrupt: {problem}", COPY_AGAIN)

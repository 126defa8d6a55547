"""Reproducible tar archives: ustar headers, with PAX records for what ustar cannot hold."""

import struct
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple
from zlib import adler32

BLOCK = 512
MAX_NUMBER = 8**11 - 1
"""The largest size or time that a ustar field holds."""

_RECORD = 20 * BLOCK
_NAME_FIELD = 100

PADDING = tuple(bytes(-rest % BLOCK) for rest in range(BLOCK))
"""The zeros that follow a member's content, by its size modulo `BLOCK`."""

# Name; mode, owner and group; size; time; checksum; type, link and magic.
_pack_header = struct.Struct("100s24s12s12s8s356s").pack


class Member(NamedTuple):
    name: str
    size: int
    content: Iterable[bytes]
    """Exactly `size` bytes, consumed when the member's turn comes."""
    executable: bool = False


def pack(members: Iterable[Member], mtime: int) -> Iterator[bytes]:
    """The archive, in pieces."""
    offset = 0
    for name, size, content, executable in members:
        head, padding = file_header(name, size, mtime, executable), PADDING[size % BLOCK]
        yield head
        yield from content
        yield padding
        offset += len(head) + size + len(padding)
    yield ending(offset)


def ending(offset: int) -> bytes:
    """What follows the last member, which ends at this offset."""
    return bytes(2 * BLOCK + -(offset + 2 * BLOCK) % _RECORD)


def file_header(text: str, size: int, mtime: int = 0, executable: bool = False) -> bytes:
    """All the blocks that come before the content of the file with this name."""
    if len(text) <= _NAME_FIELD and size <= MAX_NUMBER and text.isascii():
        return _ustar_block(text.encode(), size, 0o755 if executable else 0o644, mtime, b"0")
    name, records = text.encode("utf-8", "surrogateescape"), b""
    if len(name) > _NAME_FIELD or _is_unicode(name):
        records += _pax_record(b"path", name)
    if size > MAX_NUMBER:
        records += _pax_record(b"size", b"%d" % size)
        size = 0
    block = _ustar_block(name[:_NAME_FIELD], size, 0o755 if executable else 0o644, mtime, b"0")
    if not records:
        return block
    extended = _ustar_block(b"PaxHeader", len(records), 0o644, mtime, b"x")
    return extended + records + PADDING[len(records) % BLOCK] + block


def _is_unicode(name: bytes) -> bool:
    """Whether the name is UTF-8 beyond ASCII. A PAX record declares that encoding, so other bytes do without one."""
    return not name.isascii() and name.decode(errors="ignore").encode() == name


def _ustar_block(name: bytes, size: int, mode: int, mtime: int, kind: bytes) -> bytes:
    ids, time, rest, rest_sum = _shared_fields(mode, mtime, kind)
    digits = b"%011o" % size
    # The low half of Adler-32 adds bytes up many times as fast as `sum`. It would wrap at 65,521, out of reach here.
    checksum = adler32(name + digits, rest_sum) & 0xFFFF
    return _pack_header(name, ids, digits, time, b"%06o\0 " % checksum, rest)


@lru_cache(maxsize=8)
def _shared_fields(mode: int, mtime: int, kind: bytes) -> tuple[bytes, bytes, bytes, int]:
    """What the headers of an archive have in common, and its sum, with the checksum's own field as spaces."""
    ids, time = b"%07o\0%07o\0%07o\0" % (mode, 0, 0), b"%011o" % mtime
    rest = kind + bytes(_NAME_FIELD) + b"ustar\x0000"
    return ids, time, rest, sum(ids + time + b" " * 8 + rest)


def _pax_record(key: bytes, value: bytes) -> bytes:
    body = b" %s=%s\n" % (key, value)
    # The length counts its own digits, which can add one more.
    length = len(body) + len(str(len(body) + len(str(len(body)))))
    return b"%d%s" % (length, body)

"""Reproducible tar archives: ustar headers, with PAX records for what ustar cannot hold."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

BLOCK = 512
MAX_NUMBER = 8**11 - 1
"""The largest size or time that a ustar field holds."""

_RECORD = 20 * BLOCK
_NAME_FIELD = 100


class Member(NamedTuple):
    name: str
    size: int
    content: Iterable[bytes]
    """Exactly `size` bytes, consumed when the member's turn comes."""
    executable: bool = False


def pack(members: Iterable[Member], mtime: int) -> Iterator[bytes]:
    """The archive, in pieces."""
    offset = 0
    for member in members:
        head, padding = header(member, mtime), _padding(member.size)
        yield head
        yield from member.content
        yield padding
        offset += len(head) + member.size + len(padding)
    yield bytes(2 * BLOCK) + _padding(offset + 2 * BLOCK, _RECORD)


def header(member: Member, mtime: int) -> bytes:
    """All the blocks that come before a member's content."""
    name, size, records = member.name.encode("utf-8", "surrogateescape"), member.size, b""
    if len(name) > _NAME_FIELD or _is_unicode(name):
        records += _pax_record(b"path", name)
    if size > MAX_NUMBER:
        records += _pax_record(b"size", b"%d" % size)
        size = 0
    block = _ustar_block(name, size, 0o755 if member.executable else 0o644, mtime, b"0")
    if not records:
        return block
    return _ustar_block(b"PaxHeader", len(records), 0o644, mtime, b"x") + records + _padding(len(records)) + block


def _is_unicode(name: bytes) -> bool:
    """Whether the name is UTF-8 beyond ASCII. A PAX record declares that encoding, so other bytes do without one."""
    return not name.isascii() and name.decode(errors="ignore").encode() == name


def _ustar_block(name: bytes, size: int, mode: int, mtime: int, kind: bytes) -> bytes:
    numbers = b"%07o\0%07o\0%07o\0%011o\0%011o\0" % (mode, 0, 0, size, mtime)
    before = name[:_NAME_FIELD].ljust(_NAME_FIELD, b"\0") + numbers
    after = kind + bytes(_NAME_FIELD) + b"ustar\x0000"
    checksum = sum(before) + sum(b" " * 8) + sum(after)
    return (before + b"%06o\0 " % checksum + after).ljust(BLOCK, b"\0")


def _pax_record(key: bytes, value: bytes) -> bytes:
    body = b" %s=%s\n" % (key, value)
    # The length counts its own digits, which can add one more.
    length = len(body) + len(str(len(body) + len(str(len(body)))))
    return b"%d%s" % (length, body)


def _padding(size: int, unit: int = BLOCK) -> bytes:
    return bytes(-size % unit)

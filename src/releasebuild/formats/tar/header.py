"""The 512-byte tar header and the records that extend it: v7, ustar, GNU and PAX."""

from functools import lru_cache
from typing import Literal, NamedTuple

from zlib_ng.zlib_ng import adler32

BLOCK = 512
ZERO_BLOCK = bytes(BLOCK)

NAME = slice(0, 100)
SIZE = slice(124, 136)
CHECKSUM = slice(148, 156)
TYPE = slice(156, 157)
MAGIC = slice(257, 263)
PREFIX = slice(345, 500)
SPARSE_CONTINUES = 482
SPARSE_SIZE = slice(483, 495)
SPARSE_MAP_CONTINUES = 504
BASE_256 = 0x80

Kind = Literal["file", "sparse file", "folder", "hard link", "symbolic link", "device", "FIFO", "special entry"]
Extension = Literal["ustar prefix", "GNU long name", "PAX record", "base-256 size"]

KINDS: dict[bytes, Kind] = {
    b"0": "file",
    b"\0": "file",
    b"7": "file",
    b"S": "sparse file",
    b"1": "hard link",
    b"2": "symbolic link",
    b"3": "device",
    b"4": "device",
    b"5": "folder",
    b"6": "FIFO",
}
FILES = ("file", "sparse file")
TYPES_WITHOUT_DATA = frozenset((b"1", b"2", b"3", b"4", b"5", b"6"))


class Member(NamedTuple):
    """One entry of an archive. Offsets count uncompressed bytes."""

    name: str
    """As stored. Bytes that are not UTF-8 are surrogate escapes."""
    kind: Kind
    size: int
    offset: int
    """Of its first header, which may be a long-name or PAX record."""
    data_offset: int
    extension: Extension | None
    """What a reader must understand, beyond the basic header, to get its name and size right."""

    def __str__(self) -> str:
        return f"member {self.name} at offset {self.offset}"


def padded(size: int) -> int:
    """The size, rounded up to whole blocks."""
    return (size + BLOCK - 1) & -BLOCK


def decode_name(field: bytes) -> str:
    return field.partition(b"\0")[0].decode("utf-8", "surrogateescape")


def encode_name(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def parse_number(field: bytes) -> int:
    """Read octal digits, or GNU's base 256. Raises ValueError for anything else, negative numbers included."""
    if field[0] == BASE_256:
        return int.from_bytes(field[1:], "big")
    digits = field.partition(b"\0")[0].strip() or b"0"
    if not digits.isdigit():
        raise ValueError(f"{field!r} is not a number")
    return int(digits, 8)


@lru_cache(maxsize=4096)
def adler_sum_for(checksum_field: bytes) -> int:
    """One plus what the bytes of a header with this field add up to.

    That is the low half of the header's Adler-32, which zlib-ng finds many times as fast as `sum` does.
    """
    try:
        # The checksum takes its own field as spaces.
        return 1 + parse_number(checksum_field) + sum(checksum_field) - len(checksum_field) * ord(" ")
    except ValueError:
        return -(1 << 20)  # no header adds up to this


def is_header(block: bytes) -> bool:
    """Whether the block's checksum is right."""
    if len(block) != BLOCK or block == ZERO_BLOCK:
        return False
    expected = adler_sum_for(block[CHECKSUM])
    if expected == adler32(block) & 0xFFFF:
        return True
    # Adler-32 wraps at 65,521, and some old writers add the bytes up as signed.
    return expected - 1 in (sum(block), sum(memoryview(block).cast("b")))


def parse_pax(data: bytes) -> dict[bytes, bytes]:
    """Read records of the form `<length> <key>=<value>\\n`. Raises ValueError if they are malformed."""
    records = {}
    start = 0
    while start < len(data) and data[start]:
        space = data.index(b" ", start, start + 20)
        end = start + int(data[start:space])
        key, equals, value = data[space + 1 : end].partition(b"=")
        if not (space < end <= len(data) and equals and value.endswith(b"\n")):
            raise ValueError("malformed PAX record")
        records[key] = value[:-1]
        start = end
    return records

"""Reads one entry of any dialect, with the records that extend it, and words what can be wrong with one."""

import io
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from releasebuild.formats.errors import COPY_AGAIN, FormatError
from releasebuild.formats.tar import header
from releasebuild.formats.tar.header import BLOCK, Extension, Member, padded

MAX_NAME_SIZE = 64 << 10
MAX_PAX_SIZE = 1 << 20
MAX_RECORDS_PER_MEMBER = 16

Read = Callable[[int, int], bytes]
"""From an offset and a size to those bytes of an archive, or as many of them as there are."""

_RECORD_LIMITS = {b"L": MAX_NAME_SIZE, b"K": MAX_NAME_SIZE, b"x": MAX_PAX_SIZE, b"X": MAX_PAX_SIZE, b"g": MAX_PAX_SIZE}


def read_entry(read: Read, first: int, previous: Member | None = None) -> tuple[Member | None, int]:
    """The member whose first header is at this offset, or None for a global PAX header; and the next offset."""
    offset = first
    records: dict[bytes, bytes] = {}
    for _ in range(MAX_RECORDS_PER_MEMBER + 1):
        block = _read_all(read, offset, BLOCK)
        if not header.is_header(block):
            raise damaged_header(offset, previous, "its checksum is wrong")
        type_ = block[header.TYPE]
        try:
            if type_ not in _RECORD_LIMITS:
                return _read_member(read, block, first, offset + BLOCK, records)
            size = header.parse_number(block[header.SIZE])
            found = _read_records(read, offset, size, type_)
        except FormatError:
            raise
        except ValueError:
            raise damaged_header(offset, previous, "a size or a PAX record is malformed") from None
        offset += BLOCK + padded(size)
        if type_ != b"g":
            records |= found
        elif not records:
            return None, offset
    raise FormatError(f"has more than the limit of {MAX_RECORDS_PER_MEMBER} extended headers at offset {first}")


def read_content(read: Read, member: Member) -> bytes:
    if member.kind == "sparse file":
        return _expand_sparse(read, member)
    data = read(member.data_offset, member.size)
    if len(data) < member.size:
        raise FormatError(f"is truncated: it ends inside {member}", COPY_AGAIN)
    return data


def named(file: str, error: FormatError) -> FormatError:
    """For a reader that users call: no step stands between them to add the file's name and show the hint."""
    return FormatError(f"{file}: {error}; {error.hint}" if error.hint else f"{file}: {error}")


@contextmanager
def naming(file: str) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise named(file, error) from None


def damaged_header(offset: int, previous: Member | None, cause: str) -> FormatError:
    after = f", after member {previous.name}" if previous else ""
    return FormatError(f"has a damaged header at offset {offset}{after}: {cause}", COPY_AGAIN)


def truncated_header(offset: int) -> FormatError:
    return FormatError(f"is truncated: it ends inside the header at offset {offset}", COPY_AGAIN)


def refuse_sparse(member: Member) -> None:
    if member.kind == "sparse file":
        raise FormatError(
            f"{member} is a sparse file, whose bytes are not stored in one piece", "pack it again without --sparse"
        )


def _expand_sparse(read: Read, member: Member) -> bytes:
    """GNU tar has four ways to store the map of holes, and `tarfile` knows them all."""
    stored = read(member.offset, read_entry(read, member.offset)[1] - member.offset)
    try:
        with tarfile.open(fileobj=io.BytesIO(stored), mode="r:") as archive:
            return tarfile.ExFileObject(archive, next(iter(archive))).read()
    except (tarfile.TarError, ValueError) as error:
        raise FormatError(f"{member} is a damaged sparse file: {error}", COPY_AGAIN) from None


def _read_records(read: Read, offset: int, size: int, type_: bytes) -> dict[bytes, bytes]:
    """PAX records by key, or a GNU long name under its header's type."""
    gnu = type_ in b"LK"
    if size > (limit := _RECORD_LIMITS[type_]):
        what = "long-name" if gnu else "PAX"
        raise FormatError(f"has a {what} record of {size} bytes at offset {offset}; the limit is {limit >> 10} KiB")
    data = _read_all(read, offset + BLOCK, size)
    return {type_: data} if gnu else header.parse_pax(data)


def _read_member(read: Read, block: bytes, first: int, start: int, records: dict[bytes, bytes]) -> tuple[Member, int]:
    type_, size_field = block[header.TYPE], block[header.SIZE]
    kind = header.KINDS.get(type_, "special entry")
    name, extension = _name_of(block, records, first)
    size = stored = header.parse_number(size_field)
    if records.get(b"size") and (size := _parse_decimal(records[b"size"])) != stored:
        stored, extension = size, "PAX record"
    elif size_field[0] == header.BASE_256:
        extension = extension or "base-256 size"
    if type_ in header.TYPES_WITHOUT_DATA:
        size = stored = 0
    elif kind == "file" and name.endswith("/"):
        kind = "folder"
    elif kind == "sparse file":
        size = header.parse_number(block[header.SPARSE_SIZE])
        continues = block[header.SPARSE_CONTINUES]
        while continues:
            continues = _read_all(read, start, BLOCK)[header.SPARSE_MAP_CONTINUES]
            start += BLOCK
    elif real_size := records.get(b"GNU.sparse.realsize") or records.get(b"GNU.sparse.size"):
        kind, size = "sparse file", _parse_decimal(real_size)
    return Member(name, kind, size, first, start, extension), start + padded(stored)


def _name_of(block: bytes, records: dict[bytes, bytes], offset: int) -> tuple[str, Extension | None]:
    name = header.decode_name(block[header.NAME])
    if path := records.get(b"GNU.sparse.name") or records.get(b"path"):
        if len(path) > MAX_NAME_SIZE:
            limit = MAX_NAME_SIZE >> 10
            raise FormatError(f"has a name of {len(path)} bytes at offset {offset}; the limit is {limit} KiB")
        full_name = header.decode_name(path)
        return full_name, None if full_name == name else "PAX record"
    if b"L" in records or b"K" in records:
        return header.decode_name(records.get(b"L", b"")) or name, "GNU long name"
    # GNU's own format keeps times where ustar keeps the prefix.
    if block[header.MAGIC] == b"ustar\0" and (prefix := header.decode_name(block[header.PREFIX])):
        return f"{prefix}/{name}", "ustar prefix"
    return name, None


def _read_all(read: Read, offset: int, size: int) -> bytes:
    data = read(offset, size)
    if len(data) < size:
        raise truncated_header(offset)
    return data


def _parse_decimal(digits: bytes) -> int:
    if not digits.isdigit() or len(digits) > 20:
        raise ValueError(f"{digits!r} is not a size")
    return int(digits)

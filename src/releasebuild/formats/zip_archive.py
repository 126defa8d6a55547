"""Whether a ZIP archive is whole, and its members in flat memory."""

import lzma
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from releasebuild.formats.errors import COPY_AGAIN, FormatError, LimitError

_END = b"PK\x05\x06"
MAGICS = (b"PK\x03\x04", _END)
_END_SIZE = 22
_CHUNK_SIZE = 1024**2
# zipfile bounds what deflate inflates to. For bzip2 and LZMA, only the input can be bounded.
_SMALL_BITE = 256


def earlier_volumes(stream: BinaryIO) -> int:
    """How many files come before this one, as `a.z01` and `a.z02` come before `a.zip`."""
    stream.seek(max(0, stream.seek(0, os.SEEK_END) - _END_SIZE - 0xFFFF))
    _, mark, record = stream.read().rpartition(_END)
    if not mark or len(record) < _END_SIZE - len(_END):
        return 0
    volume, comment_size = struct.unpack_from("<H14xH", record)
    return int(volume) if len(record) == _END_SIZE - len(_END) + comment_size else 0


def open_zip(stream: BinaryIO, *, may_be_joined: bool) -> zipfile.ZipFile:
    """With `may_be_joined`, it may be the last of several that are written end to end, as in torch's `.distcp`."""
    damaged = FormatError("is truncated: its ZIP directory is missing or damaged")
    try:
        archive = zipfile.ZipFile(stream)
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
        raise damaged from None
    # Otherwise a directory that does not start at the top is that of an archive inside this one.
    if min((member.header_offset for member in archive.infolist()), default=0):
        stream.seek(-_END_SIZE, os.SEEK_END)
        if not (may_be_joined and stream.read().startswith(_END)):
            raise damaged
    return archive


def member_chunks(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    """Raises `FormatError` after the last chunk if the CRC is wrong, and `LimitError` if it cannot be inflated."""
    size = _CHUNK_SIZE if member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) else _SMALL_BITE
    try:
        with archive.open(member) as stream:
            stream.MIN_READ_SIZE = _SMALL_BITE  # type: ignore[attr-defined]
            while chunk := stream.read1(size):  # type: ignore[attr-defined]
                yield chunk
    except RuntimeError:
        raise LimitError("members that are encrypted, or compressed in a rare way") from None
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError) as error:
        cause = "its CRC is wrong" if "CRC" in str(error) else "it cannot be read to its end"
        raise FormatError(f"has a damaged member {member.filename}: {cause}", COPY_AGAIN) from None

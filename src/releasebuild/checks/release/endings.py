"""Whether a Parquet file, an archive, an image or a compressed file is there to its end."""

import os
import zipfile
from collections import deque
from collections.abc import Iterator
from typing import BinaryIO

import releasebuild.api as rb
from releasebuild.checks.release import rules
from releasebuild.formats import images
from releasebuild.formats.compression.decompress import Decompressor
from releasebuild.formats.errors import FormatError, LimitError
from releasebuild.formats.findings import Finding
from releasebuild.formats.impostors import reject_placeholder_file
from releasebuild.formats.tar.findings import judge_ending
from releasebuild.formats.tar.header import BLOCK, ZERO_BLOCK, is_header
from releasebuild.formats.tar.scanner import Scanner, codec_of
from releasebuild.formats.tar.suffixes import tar_suffix
from releasebuild.formats.tar.window import Progress, read_chunks

_PARQUET = (b"PAR1", b"PARE")
_ARROW = b"ARROW1"
_ZIP_END = b"PK\x05\x06"
_ZIP_END_SIZE = 22
_ZIP = (b"PK\x03\x04", _ZIP_END)
_IMAGE_TAIL_SIZE = 64
_MAX_IMAGE_SIZE = 64 * 1024**2
_SUFFIXES = (".parquet", ".zip", ".npz", ".gz", ".tgz", ".zst", ".xz", ".bz2", ".tar")
_SHORTEST = 14
"""No file with one of those suffixes is whole with fewer bytes, unless it starts as its format does."""


def judge_container(task: rb.Task, file: rb.InputFile, name: str, head: bytes) -> Iterator[Finding]:
    """The format is told by content where it can be, so that other suffixes, such as `.keras`, are covered too."""

    def progress(_: int) -> None:
        task.progress()

    codec = codec_of(head[:BLOCK])
    try:
        with file.open() as stream:
            if is_header(head[:BLOCK]) or (codec and tar_suffix(name)):
                yield from _judge_tar(stream, progress)
            elif codec:
                deque(Decompressor(codec, read_chunks(stream, stream.read(BLOCK), progress)), maxlen=0)
            elif head.startswith(_PARQUET) and (name.endswith(".parquet") or head[4:5] == b"\x15"):
                _check_parquet(stream)
            elif head.startswith(_ARROW + b"\0\0") and _tail(stream, len(_ARROW)) != _ARROW:
                raise FormatError("is truncated: its Arrow footer is missing")
            elif head.startswith(_ZIP):
                _check_zip(stream, name)
            elif name.rpartition(".")[2] in images.FORMATS:
                yield from _judge_image(stream, head, file.size)
            elif name.endswith(_SUFFIXES):
                yield from _judge_stranger(name, head)
    except LimitError as error:
        yield rules.UNCHECKED(str(error), hint=error.hint)
    except FormatError as error:
        yield rules.TRUNCATED(str(error), hint=error.hint)


def _judge_tar(stream: BinaryIO, progress: Progress) -> Iterator[Finding]:
    scanner = Scanner(stream, progress)
    deque(scanner, maxlen=0)
    if not scanner.ending.trailing_data and scanner.ending.hidden_header is None:
        yield from (rules.NO_END_MARKER(found.message, hint=found.hint) for found in judge_ending(scanner.ending))


def _check_parquet(stream: BinaryIO) -> None:
    """The last eight bytes are the footer's length and the magic again."""
    tail = _tail(stream, 8)
    if not tail.endswith(_PARQUET) or not 0 < int.from_bytes(tail[:4], "little") <= stream.tell() - 12:
        raise FormatError("is truncated: its Parquet footer is missing", "its writer was not closed, or a copy was cut")


def _check_zip(stream: BinaryIO, name: str) -> None:
    damaged = FormatError("is truncated: its ZIP directory is missing or damaged")
    try:
        members = zipfile.ZipFile(stream).infolist()
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
        raise damaged from None
    # A directory that does not start at the top is that of an archive inside this one, or else of the last of several
    # that are written end to end, as in torch's `.distcp`.
    if min((member.header_offset for member in members), default=0) and (
        name.endswith(_SUFFIXES) or not _tail(stream, _ZIP_END_SIZE).startswith(_ZIP_END)
    ):
        raise damaged


def _judge_image(stream: BinaryIO, head: bytes, size: int) -> Iterator[Finding]:
    if not (kind := images.format_of(head)):
        if head.lstrip().startswith(b"<"):
            yield rules.MISNAMED("is HTML or XML, not an image: perhaps the error page of a download")
        return
    # Only an image that does not end as it should is read further: a camera may have appended a video.
    if not images.is_whole(kind, head + _tail(stream, min(_IMAGE_TAIL_SIZE, size - len(head))), size):
        stream.seek(0)
        if not images.is_whole(kind, stream.read(_MAX_IMAGE_SIZE), size):
            raise FormatError(f"is truncated: it does not end as a {kind} file does")


def _judge_stranger(name: str, head: bytes) -> Iterator[Finding]:
    """A file that does not start as its suffix promises."""
    reject_placeholder_file(head)
    suffix = name[name.rindex(".") :]
    if suffix == ".tar" and (head.startswith(ZERO_BLOCK) or b"\0" not in head):
        return  # an empty archive, or text
    if suffix == ".parquet" or len(head) < (BLOCK if suffix == ".tar" else _SHORTEST):
        raise FormatError(f"is truncated or damaged: it does not start as a {suffix} file does")
    yield rules.MISNAMED(f"does not start as a {suffix} file does")


def _tail(stream: BinaryIO, size: int) -> bytes:
    stream.seek(max(0, stream.seek(0, os.SEEK_END) - size))
    return stream.read()

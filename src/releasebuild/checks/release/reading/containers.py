"""Reads a Parquet file, an archive, an image or a compressed file to its end."""

import os
import zipfile
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from typing import BinaryIO

import releasebuild.api as rb
from releasebuild.conventions.sample_features import Feature, UnloadableError, altered_values, decode_samples
from releasebuild.formats import images
from releasebuild.formats.compression.decompress import Decompressor
from releasebuild.formats.errors import FormatError, LimitError
from releasebuild.formats.impostors import reject_placeholder_file
from releasebuild.formats.tar.header import BLOCK, ZERO_BLOCK, Member, is_header
from releasebuild.formats.tar.scanner import Ending, Scanner, codec_of
from releasebuild.formats.tar.suffixes import tar_suffix
from releasebuild.formats.tar.window import read_chunks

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


class Container:
    """What one pass over a file shows. Each problem is in words, or None."""

    error: FormatError | None = None
    misnamed: str | None = None
    ending: Ending | None = None
    """Of a tar archive."""
    altered: str | None = None
    """The first value that `datasets` would change."""
    unloadable: str | None = None
    """The first sample that would stop `datasets`."""

    def __init__(self, task: rb.Task, name: str, feature: Feature) -> None:
        self._progress = lambda _: task.progress()
        self._name, self._feature = name, feature

    def read(self, stream: BinaryIO, head: bytes, size: int) -> None:
        """The content tells the format where it can, so that other suffixes, such as `.keras`, are covered too."""
        name, codec = self._name, codec_of(head[:BLOCK])
        stream.seek(0)
        try:
            if is_header(head[:BLOCK]) or (codec and tar_suffix(name)):
                self._read_tar(_ResumingScanner(stream, self._progress))
            elif codec:
                deque(Decompressor(codec, read_chunks(stream, stream.read(BLOCK), self._progress)), maxlen=0)
            elif head.startswith(_PARQUET) and (name.endswith(".parquet") or head[4:5] == b"\x15"):
                _check_parquet(stream)
            elif head.startswith(_ARROW + b"\0\0") and _tail(stream, len(_ARROW)) != _ARROW:
                raise FormatError("is truncated: its Arrow footer is missing")
            elif head.startswith(_ZIP):
                _check_zip(stream, name)
            elif name.rpartition(".")[2] in images.FORMATS:
                self.misnamed = _check_image(stream, head, size)
            elif name.endswith(_SUFFIXES):
                self.misnamed = _check_suffix_mismatch(name, head)
        except FormatError as error:
            self.error = error

    def _read_tar(self, scanner: "_ResumingScanner") -> None:
        try:
            for problem in altered_values(decode_samples(scanner), self._feature) if self._feature else ():
                self.altered = self.altered or problem
        except UnloadableError as error:
            self.unloadable = str(error)
        except LimitError as error:
            self.error = LimitError(f"{error}, so the samples from there on are not compared")
        except (FormatError, RecursionError):
            pass  # damage shows again below, and other faults of samples are for `webdataset-stats`
        deque(scanner, maxlen=0)
        if scanner.error:
            raise scanner.error
        self.ending = scanner.ending


class _ResumingScanner(Scanner):
    """A second loop goes on where the first stopped. Damage ends both, and is kept in `error`."""

    error: FormatError | None = None

    def __iter__(self) -> Iterator[Member]:
        return self._members

    @cached_property
    def _members(self) -> Iterator[Member]:
        try:
            yield from super().__iter__()
        except FormatError as error:
            self.error = error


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


def _check_image(stream: BinaryIO, head: bytes, size: int) -> str | None:
    """Raises if it is cut. Returns what it is, if that is no image."""
    if not (kind := images.format_of(head)):
        is_markup = head.lstrip().startswith(b"<")
        return "is HTML or XML, not an image: perhaps the error page of a download" if is_markup else None
    # Only an image that does not end as it should is read further: a camera may have appended a video.
    if not images.is_whole(kind, head + _tail(stream, min(_IMAGE_TAIL_SIZE, size - len(head))), size):
        stream.seek(0)
        if not images.is_whole(kind, stream.read(_MAX_IMAGE_SIZE), size):
            raise FormatError(f"is truncated: it does not end as a {kind} file does")
    return None


def _check_suffix_mismatch(name: str, head: bytes) -> str | None:
    """For a file that does not start as its suffix says. Raises if it cannot be a whole file of another kind."""
    reject_placeholder_file(head)
    suffix = name[name.rindex(".") :]
    if suffix == ".tar" and (head.startswith(ZERO_BLOCK) or b"\0" not in head):
        return None  # an empty archive, or text
    if suffix == ".parquet" or len(head) < (BLOCK if suffix == ".tar" else _SHORTEST):
        raise FormatError(f"is truncated or damaged: it does not start as a {suffix} file does")
    return f"does not start as a {suffix} file does"


def _tail(stream: BinaryIO, size: int) -> bytes:
    stream.seek(max(0, stream.seek(0, os.SEEK_END) - size))
    return stream.read()

"""Whether a file ends as its format must, judged without reading all of it."""

import os
from typing import BinaryIO

from releasebuild.formats import images
from releasebuild.formats.errors import FormatError
from releasebuild.formats.impostors import reject_placeholder_file
from releasebuild.formats.tar.header import BLOCK, ZERO_BLOCK
from releasebuild.formats.weights.gguf import read_gguf
from releasebuild.formats.weights.onnx import external_data

PARQUET_MAGICS = (b"PAR1", b"PARE")
SUFFIXES = (".parquet", ".zip", ".npz", ".gz", ".tgz", ".zst", ".xz", ".bz2", ".tar", ".gguf")
_SHORTEST = 14
"""No file with one of those suffixes is whole with fewer bytes, unless it starts as its format does."""
_ARROW = b"ARROW1"
_ONNX_STARTS = (b"\x08", b"\0")
"""The tag of `ir_version`, which every writer puts first, or the zeros that a broken download leaves."""
_IMAGE_TAIL_SIZE = 64
_MAX_IMAGE_SIZE = 64 * 1024**2


def check_ending(stream: BinaryIO, name: str, head: bytes) -> str | None:
    """Raises if the file is cut. Returns what is wrong with its suffix, if anything is."""
    if head.startswith(b"GGUF") and (name.endswith(".gguf") or b"\0" in head[:8]):
        read_gguf(stream)
    elif name.endswith(".onnx"):
        reject_placeholder_file(head)
        if head.startswith(_ONNX_STARTS):
            external_data(stream)
    elif head.startswith(_ARROW + b"\0\0") and _tail(stream, len(_ARROW)) != _ARROW:
        raise FormatError("is truncated: its Arrow footer is missing")
    elif name.rpartition(".")[2] in images.FORMATS:
        return _check_image(stream, head, stream.seek(0, os.SEEK_END))
    elif name.endswith(SUFFIXES):
        return _check_suffix_mismatch(name, head)
    return None


def check_parquet_footer(stream: BinaryIO) -> None:
    """The last eight bytes are the footer's length and the magic again."""
    tail = _tail(stream, 8)
    if not tail.endswith(PARQUET_MAGICS) or not 0 < int.from_bytes(tail[:4], "little") <= stream.tell() - 12:
        raise FormatError("is truncated: its Parquet footer is missing", "its writer was not closed, or a copy was cut")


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

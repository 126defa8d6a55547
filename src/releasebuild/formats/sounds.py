"""Whether a WAV file is whole, without decoding it."""

import struct

SUFFIXES = ("aif", "aiff", "au", "caf", "flac", "m4a", "mp3", "oga", "ogg", "opus", "wav", "wma")

_CHUNK = struct.Struct("<4sI")
_UNKNOWN_SIZES = (range(0x7FFF0000, 0x80000001), range(0xFFFF0000, 1 << 32))
"""What ffmpeg, sox and arecord state when they write to a pipe, and cannot go back."""


def is_cut_wav(head: bytes, size: int) -> bool:
    """Whether it is a WAV file that ends before its samples do. `head` is the start of a file of this size."""
    if not (head.startswith(b"RIFF") and head.startswith(b"WAVE", 8)):
        return head.startswith(b"RIFF") and size < 12
    at = 12
    while at + _CHUNK.size <= len(head):
        name, length = _CHUNK.unpack_from(head, at)
        at += _CHUNK.size + length
        if name == b"data":
            return at > size and not any(length in sizes for sizes in _UNKNOWN_SIZES)
        at += length % 2
    return len(head) == size and int.from_bytes(head[4:8], "little") + 8 > size

"""gzip, zstd, xz and bzip2, told apart by content and inflated in flat memory, with every check they carry."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from releasebuild.formats.errors import COPY_AGAIN, FormatError, LimitError

MAX_DICTIONARY_SIZE = 128 << 20
"""How much history a zstd or xz stream may ask its reader to hold. `zstd --long` and `xz -9` stay within it."""

_PIECE_SIZE = 1 << 20
# zstandard cannot bound its output, so its input is bounded instead: four bytes inflate to at most 128 KiB.
_ZSTD_BITE = 512
_MAGIC_SIZE = 10


class _Stream(NamedTuple):
    """One library's decompressor for one stream."""

    state: Any
    """Has `eof` and `unused_data`."""
    inflate: Callable[[Any, bytes], Iterable[bytes]]
    error: type[Exception]
    bite: int = 1 << 18


def _inflate_zlib(state: Any, data: bytes) -> Iterator[bytes]:
    while not state.eof and (piece := state.decompress(data, _PIECE_SIZE)):
        yield piece
        data = state.unconsumed_tail


def _inflate_buffering(state: Any, data: bytes) -> Iterator[bytes]:
    yield state.decompress(data, _PIECE_SIZE)
    while not (state.eof or state.needs_input):
        yield state.decompress(b"", _PIECE_SIZE)


def _start_gzip() -> _Stream:
    from zlib_ng import zlib_ng

    state = zlib_ng.decompressobj(16 + zlib_ng.MAX_WBITS)
    return _Stream(state, _inflate_zlib, zlib_ng.error)  # type: ignore[arg-type]  # its stub says "instance"


def _start_zstd() -> _Stream:
    import zstandard

    state = zstandard.ZstdDecompressor(max_window_size=MAX_DICTIONARY_SIZE).decompressobj()
    return _Stream(state, lambda state, data: [state.decompress(data)], zstandard.ZstdError, _ZSTD_BITE)


def _start_xz() -> _Stream:
    import lzma

    state = lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=MAX_DICTIONARY_SIZE + _PIECE_SIZE)
    return _Stream(state, _inflate_buffering, lzma.LZMAError)


def _start_bzip2() -> _Stream:
    import bz2

    return _Stream(bz2.BZ2Decompressor(), _inflate_buffering, OSError)


class Codec(NamedTuple):
    name: str
    magic: bytes
    """A pattern for a stream's first bytes."""
    tar_suffixes: tuple[str, ...]
    """How archives in it are named, the usual way first."""
    start: Callable[[], _Stream]

    def recognises(self, head: bytes) -> bool:
        return re.match(self.magic, head) is not None


GZIP = Codec("gzip", rb"\x1f\x8b\x08", (".tar.gz", ".tgz"), _start_gzip)
ZSTD = Codec("zstd", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", (".tar.zst", ".tar.zstd", ".tzst"), _start_zstd)
XZ = Codec("xz", rb"\xfd7zXZ\x00", (".tar.xz", ".txz"), _start_xz)
BZIP2 = Codec("bzip2", rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", (".tar.bz2", ".tbz2", ".tbz"), _start_bzip2)
CODECS = (GZIP, ZSTD, XZ, BZIP2)


def detect_codec(head: bytes) -> Codec | None:
    """The codec of a file that starts with these bytes, if it is compressed."""
    return next((codec for codec in CODECS if codec.recognises(head)), None)


class Decompressor:
    """Iterates over what compressed chunks inflate to, in bounded pieces, through any number of joined streams.

    A bad CRC or an early end raises `FormatError`, so the content is only known to be right once it is exhausted.
    """

    def __init__(self, codec: Codec, chunks: Iterator[bytes]) -> None:
        self.codec = codec
        self.size = 0
        """Bytes inflated so far."""
        self.first_stream_size: int | None = None
        """Bytes in the first stream, once it has ended. Some readers stop there."""
        self.trailing_data = False
        """Whether something other than zeros follows the last stream."""
        self._chunks = chunks
        self._unread = memoryview(b"")

    def __iter__(self) -> Iterator[bytes]:
        while head := self._skip_padding():
            if not self.codec.recognises(head):
                self.trailing_data = True
                return
            yield from self._inflate_stream()
            if self.first_stream_size is None:
                self.first_stream_size = self.size

    def _skip_padding(self) -> bytes:
        """Move past zeros, and return the first few bytes after them."""
        while True:
            if self._unread and self._unread[0] == 0:
                self._unread = memoryview(bytes(self._unread).lstrip(b"\0"))
            if len(self._unread) >= _MAGIC_SIZE or not (chunk := next(self._chunks, b"")):
                return bytes(self._unread[:_MAGIC_SIZE])
            self._unread = memoryview(bytes(self._unread) + chunk)

    def _inflate_stream(self) -> Iterator[bytes]:
        state, inflate, error_type, bite = self.codec.start()
        while not state.eof:
            self._unread = self._unread or memoryview(next(self._chunks, b""))
            if not self._unread:
                raise FormatError(f"is truncated: its {self.codec.name} stream ends early", COPY_AGAIN)
            data = bytes(self._unread[:bite])
            try:
                for piece in filter(None, inflate(state, data)):
                    self.size += len(piece)
                    yield piece
            except error_type as error:
                raise self._explain(error) from None
            self._unread = self._unread[len(data) - len(state.unused_data) :]

    def _explain(self, error: Exception) -> FormatError:
        name = self.codec.name
        if "memory" in str(error).lower():
            return LimitError(
                f"needs a {name} dictionary above the limit of {MAX_DICTIONARY_SIZE >> 20} MiB",
                "compress it again with a smaller window",
            )
        cause = str(error).rpartition(": ")[2].lower().replace("incorrect data check", "CRC mismatch")
        return FormatError(f"has a corrupt {name} stream: {cause}", COPY_AGAIN)

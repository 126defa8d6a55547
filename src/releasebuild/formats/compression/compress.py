"""Compression on every core, to bytes that do not depend on how many there are."""

import struct
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

CHUNK_SIZE = 1024**2

_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"  # deflate, with no name, time or operating system
_LAST_DEFLATE_BLOCK = b"\x03\0"
_ZSTD_JOB_SIZE = 4 * 1024**2  # the library holds several jobs per thread, and its own choice is twice this or more
_WINDOW = 32 * 1024
_PROBE_SIZE = 6
_PROBE_STRIDE = 65_521  # a prime, so that the probes do not all hit the same column of a table


class Chunk(NamedTuple):
    data: bytes
    history: bytes
    """The bytes before it that matches may refer to. Without them, repetitive text starts afresh in every chunk."""


class Deflated(NamedTuple):
    data: bytes
    crc: int
    raw_size: int


OrderedMap: TypeAlias = Callable[[Callable[[Chunk], Deflated], Iterable[Chunk]], Iterable[Deflated]]


def gzip(pieces: Iterable[bytes], level: int, ordered_map: OrderedMap = map) -> Iterator[bytes]:
    """One gzip member, since some readers stop after the first, made of chunks that `ordered_map` deflates."""
    from zlib_ng import zlib_ng

    yield _GZIP_HEADER
    crc = size = 0
    for chunk in ordered_map(partial(_deflate, level=level), _with_history(in_chunks(pieces))):
        crc = zlib_ng.crc32_combine(crc, chunk.crc, chunk.raw_size)
        size += chunk.raw_size
        yield chunk.data
    yield _LAST_DEFLATE_BLOCK + struct.pack("<II", crc, size % 2**32)


def zstd(pieces: Iterable[bytes], level: int, threads: int) -> Iterator[bytes]:
    """One zstd frame with a checksum. The library writes the same bytes with any number of threads from 1 up."""
    import zstandard

    parameters = zstandard.ZstdCompressionParameters(
        compression_level=level, threads=threads, job_size=_ZSTD_JOB_SIZE, write_checksum=True
    )
    compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    for chunk in in_chunks(pieces):
        yield compressor.compress(chunk)
    yield compressor.flush()


def in_chunks(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, cut every `CHUNK_SIZE`."""
    parts: list[bytes | memoryview] = []
    room = CHUNK_SIZE
    piece: bytes | memoryview
    for piece in pieces:
        while len(piece) >= room:
            piece = memoryview(piece)
            yield b"".join([*parts, piece[:room]])
            parts, piece, room = [], piece[room:], CHUNK_SIZE
        parts.append(piece)
        room -= len(piece)
    if room < CHUNK_SIZE:
        yield b"".join(parts)


def _with_history(chunks: Iterable[bytes]) -> Iterator[Chunk]:
    history = b""
    for data in chunks:
        yield Chunk(data, history)
        history = data[-_WINDOW:]


def _deflate(chunk: Chunk, level: int) -> Deflated:
    from zlib_ng import zlib_ng

    start = partial(zlib_ng.compressobj, level, wbits=-zlib_ng.MAX_WBITS, memLevel=9)
    compressor = start(zdict=chunk.history) if _worth_searching(chunk.data) else start(strategy=zlib_ng.Z_HUFFMAN_ONLY)
    # The flush ends on a byte boundary, so that the next chunk's blocks can follow.
    data = compressor.compress(chunk.data) + compressor.flush(zlib_ng.Z_SYNC_FLUSH)
    return Deflated(data, zlib_ng.crc32(chunk.data), len(chunk.data))


def _worth_searching(chunk: bytes) -> bool:
    """Whether the chunk is text, or repeats itself within deflate's reach at any of some evenly spaced places.

    Weights do neither. Coding them without a search for matches is many times faster, and a little smaller.
    """
    if b"\0" not in chunk:
        return True
    return any(
        chunk.find(chunk[at : at + _PROBE_SIZE], max(0, at - _WINDOW), at + _PROBE_SIZE - 1) >= 0
        for at in range(len(chunk) - _PROBE_SIZE, 0, -_PROBE_STRIDE)
    )

"""Compression on every core, to bytes that do not depend on how many there are."""

import struct
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, pairwise
from typing import TypeAlias

CHUNK_SIZE = 1024**2

_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"  # deflate, with no name, time or operating system
_LAST_DEFLATE_BLOCK = b"\x03\0"
_ZSTD_JOB_SIZE = 4 * 1024**2  # the library holds several jobs per thread, and its own choice is twice this or more
_WINDOW = 32 * 1024
_PROBE_SIZE = 6
_PROBE_STRIDE = 65_521  # a prime, so that the probes do not all hit the same column of a table

Chunk: TypeAlias = tuple[bytes, bytes]
"""The previous chunk, and this one. Matches may refer to the first, or repetitive text would start afresh."""
Deflated: TypeAlias = tuple[bytes, int, int]
"""The compressed bytes, and the CRC and size of the raw ones."""
OrderedMap: TypeAlias = Callable[[Callable[[Chunk], Deflated], Iterable[Chunk]], Iterable[Deflated]]


def gzip(pieces: Iterable[bytes], level: int, ordered_map: OrderedMap = map) -> Iterator[bytes]:
    """One gzip member, since some readers stop after the first, made of chunks that `ordered_map` deflates."""
    from zlib_ng import zlib_ng

    yield _GZIP_HEADER
    crc = size = 0
    chunks = pairwise(chain([b""], in_chunks(pieces)))
    for data, its_crc, its_size in ordered_map(partial(_deflate, level=level), chunks):
        crc, size = zlib_ng.crc32_combine(crc, its_crc, its_size), size + its_size
        yield data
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


def _deflate(chunk: Chunk, level: int) -> Deflated:
    from zlib_ng import zlib_ng

    history, data = chunk[0][-_WINDOW:], chunk[1]
    start = partial(zlib_ng.compressobj, level, wbits=-zlib_ng.MAX_WBITS, memLevel=9)
    compressor = start(zdict=history) if _worth_searching(data) else start(strategy=zlib_ng.Z_HUFFMAN_ONLY)
    # The flush ends on a byte boundary, so that the next chunk's blocks can follow.
    return compressor.compress(data) + compressor.flush(zlib_ng.Z_SYNC_FLUSH), zlib_ng.crc32(data), len(data)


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

"""Read a storage in chunks.

Files are read, never mapped: a mapped file that someone truncates kills the process.
"""

import os
from collections.abc import Iterable, Iterator

from zlib_ng import zlib_ng

from releasebuild.formats.errors import COPY_AGAIN, FormatError
from releasebuild.formats.weights.tensors.tensor import Storage

CHUNK_SIZE = 1 << 19
"""Small enough to stay in the CPU's cache from one pass over it to the next."""

# glibc keeps at most twice the largest block freed so far (see M_MMAP_THRESHOLD in mallopt(3)). Without a larger one,
# the few chunks in flight go back to the kernel and are faulted in again, which takes longer than reading them.
bytes(16 * CHUNK_SIZE)


def read_exactly(fd: int, offset: int, size: int) -> bytes:
    data = os.pread(fd, size, offset)
    while len(data) < size:
        if not (more := os.pread(fd, size - len(data), offset + len(data))):
            raise FormatError(f"is truncated: it ends before byte {offset + size:,}", COPY_AGAIN)
        data += more
    return data


def read_range(fd: int, offset: int, size: int) -> Iterator[bytes]:
    """Yield the bytes in chunks of `CHUNK_SIZE`, the last one shorter."""
    end = offset + size
    for position in range(offset, end, CHUNK_SIZE):
        yield read_exactly(fd, position, min(CHUNK_SIZE, end - position))


def rechunk(parts: Iterable[bytes], size: int) -> Iterator[bytes]:
    """The same bytes in chunks of this size, the last one shorter. Parts that have it already are not copied."""
    waiting = b""
    for part in parts:
        waiting += part
        whole = len(waiting) - len(waiting) % size
        yield from (waiting[start : start + size] for start in range(0, whole, size))
        waiting = waiting[whole:]
    if waiting:
        yield waiting


def read_storage(fd: int, storage: Storage) -> Iterator[bytes]:
    """Yield all of a storage, inflated. A wrong size or CRC is raised after the last chunk."""
    if storage.deflated_size is None:
        chunks = read_range(fd, storage.offset, storage.size)
    else:
        chunks = _inflate(read_range(fd, storage.offset, storage.deflated_size), storage)
    return chunks if storage.crc is None else _check_crc(chunks, storage)


def _inflate(deflated: Iterable[bytes], storage: Storage) -> Iterator[bytes]:
    inflater = zlib_ng.decompressobj(-zlib_ng.MAX_WBITS)
    left = storage.size
    try:
        for data in deflated:
            while not inflater.eof and (chunk := inflater.decompress(data, CHUNK_SIZE)):
                if (left := left - len(chunk)) < 0:
                    raise _corrupt(storage, "inflates to more than its stated size")
                yield chunk
                data = inflater.unconsumed_tail
            if inflater.eof:
                break
    except zlib_ng.error:  # type: ignore[misc]  # its stub declares an instance, not a class
        raise _corrupt(storage, "cannot be inflated") from None
    if left:
        raise _corrupt(storage, "inflates to less than its stated size")


def _check_crc(chunks: Iterable[bytes], storage: Storage) -> Iterator[bytes]:
    crc = 0
    for chunk in chunks:
        crc = zlib_ng.crc32(chunk, crc)
        yield chunk
    if crc != storage.crc:
        raise _corrupt(storage, "fails its CRC check")


def _corrupt(storage: Storage, problem: str) -> FormatError:
    return FormatError(f"is corrupt: the data at byte {storage.offset:,} {problem}", COPY_AGAIN)

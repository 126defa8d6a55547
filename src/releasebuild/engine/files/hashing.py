"""SHA-256 of files, in flat memory."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence

from releasebuild.engine.files.stamps import Stamp

# Small enough to be hashed from the CPU's cache, large enough that Python's share of the time is slight.
_CHUNK = 1 << 19

Hashed = tuple[str, tuple[int, ...]]
"""A digest and a stamp, as a plain tuple, which is several times as fast to pickle."""


def read_chunks(path: str | os.PathLike[str]) -> Iterator[memoryview]:
    """A file's bytes, each chunk valid until the next. Unlike a memory map, this survives a truncation."""
    with open(path, "rb", buffering=0) as file:
        buffer = memoryview(bytearray(min(os.fstat(file.fileno()).st_size + 4096, _CHUNK)))
        while count := file.readinto(buffer):
            yield buffer[:count]


def hash_file(path: str | os.PathLike[str], progress: Callable[[int], object] | None = None) -> str:
    digest = hashlib.sha256()
    for chunk in read_chunks(path):
        digest.update(chunk)
        if progress is not None:
            progress(len(chunk))
    return digest.hexdigest()


def hash_stamped(locations: Sequence[str], progress: Callable[[int], None]) -> list[Hashed | OSError]:
    """Each file's digest and its stamp afterwards, or why it has none. On bare descriptors, for 100,000 small files."""
    results: list[Hashed | OSError] = []
    unreported = 0
    for location in locations:
        try:
            fd, digest = os.open(location, os.O_RDONLY), hashlib.sha256()
            try:
                while chunk := os.read(fd, _CHUNK):
                    digest.update(chunk)
                    if (unreported := unreported + len(chunk)) >= _CHUNK:
                        progress(unreported)
                        unreported = 0
                results.append((digest.hexdigest(), tuple(Stamp.of(os.fstat(fd)))))
            finally:
                os.close(fd)
        except OSError as error:
            results.append(OSError(error.errno, error.strerror, location))
    progress(unreported)
    return results

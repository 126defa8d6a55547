"""What `stat` says about a file, and when that can stand for its content.

Two writes within one tick of the file system's clock can leave the same stamp (git's "racy" files). So an input is
read only after its tick is over, and an output is dated one tick back: either way, any later write changes the stamp.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Mapping
from stat import S_IXUSR
from typing import NamedTuple

_NEVER = -(1 << 64)
_SECOND = 1_000_000_000
_FINE_TICK = _SECOND // 50  # two jiffies of the slowest Linux kernels, and exFAT's 10 ms
LONGEST_TICK = 2 * _SECOND + _FINE_TICK  # FAT's, and twice that of Lustre, HFS+ and some NFS servers


class Stamp(NamedTuple):
    size: int
    mtime: int
    ctime: int
    inode: int

    @classmethod
    def of(cls, stat: os.stat_result) -> Stamp:
        # Twice as fast as the constructor, and a build makes several for each file.
        return tuple.__new__(cls, (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino))

    @classmethod
    def absent(cls, size: int, sha256: str) -> Stamp:
        """For a file that only the lock has. Its digest identifies it, as the inode does a file on disk."""
        return cls(size, 0, _NEVER, int(sha256, 16))

    @property
    def locked_digest(self) -> str | None:
        """None unless the file is absent."""
        return f"{self.inode:064x}" if self.ctime == _NEVER else None

    @property
    def tick(self) -> int:
        return _FINE_TICK if self.ctime % _SECOND else LONGEST_TICK


Stamps = Mapping[str, Stamp]
"""Files by their path as spelled, each as it was when it was found."""


def is_executable(stat: os.stat_result) -> bool:
    return stat.st_mode & S_IXUSR != 0


def stamp_at(location: str) -> Stamp | None:
    """None if nothing is there."""
    try:
        return Stamp.of(os.stat(location))
    except (FileNotFoundError, NotADirectoryError):
        return None


def settle(stamps: Iterable[Stamp], poll: Callable[[], None]) -> None:
    """Wait until the tick in which each of these files last changed is over. `poll` may raise to stop waiting."""
    now = time.time_ns()
    since = now - LONGEST_TICK
    recent = (stamp for stamp in stamps if stamp.ctime > since or stamp.mtime > since)
    # A file dated in the future comes from a clock ahead of ours. One whole tick outlasts its tick too.
    wait = max((min(max(stamp.mtime, stamp.ctime) - now, 0) + stamp.tick for stamp in recent), default=0)
    deadline = time.monotonic() + wait / _SECOND
    while (left := deadline - time.monotonic()) > 0:
        poll()
        time.sleep(min(left, 0.1))


def backdate(location: str, stamp: Stamp) -> None:
    os.utime(location, ns=(stamp.mtime, max(stamp.mtime - stamp.tick, 0)))

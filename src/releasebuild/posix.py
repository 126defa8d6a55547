"""Every call that only POSIX systems have, so that a port to Windows has one file to change."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator
from itertools import accumulate


def cpu_count() -> int:
    """The cores that this process may use, which a batch scheduler, `taskset` or a container's quota can limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *cpu_quotas()])


def cpu_quotas(root: str = "") -> Iterator[int]:
    """In whole cores, those of this process's control groups and of the groups above them, in either version."""
    with contextlib.suppress(OSError):
        for line in _read(f"{root}/proc/self/cgroup").splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            for folder in accumulate(f"{part}/" for part in group.rstrip("/").split("/")):
                with contextlib.suppress(OSError, ValueError):  # no such file, or the word `max`
                    texts = [_read(f"{root}/sys/fs/cgroup/{controllers}{folder}{name}") for name in names]
                    quota, period = map(int, " ".join(texts).split())
                    if quota > 0:
                        yield -(-quota // period)


def _read(path: str) -> str:
    with open(path) as file:
        return file.read()


def flock(fd: int, *, shared: bool = False, wait: bool = True) -> bool:
    """Lock an open file until it is closed. False if another holds it; OSError where the file system cannot."""
    try:
        fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    return True


def kill_group(pid: int, signal: int) -> None:
    """Signal a child that was started in a session of its own, and all that it started."""
    with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS says EPERM for a group of zombies
        os.killpg(pid, signal)


def is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return True


def host_name() -> str:
    return os.uname().nodename


@contextlib.contextmanager
def scan_folder(path: str) -> Iterator[Iterator[os.DirEntry[str]]]:
    """`os.scandir` by descriptor, so that `stat` on an entry does not resolve its whole path again."""
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with os.scandir(fd) as entries:
            yield entries
    finally:
        os.close(fd)


def start_writeback(fd: int, offset: int, size: int) -> None:
    """Have the disk start on bytes that were just written, so that the sync at the end has little to wait for.

    On Linux this advice starts the writing, and drops only pages that are on disk already.
    """
    if hasattr(os, "posix_fadvise"):
        with contextlib.suppress(OSError):
            os.posix_fadvise(fd, offset, size, os.POSIX_FADV_DONTNEED)


def sync(fd: int) -> None:
    """Make a file survive a loss of power. On macOS, `fsync` leaves it in the drive's own cache."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        with contextlib.suppress(OSError):  # not every file system offers it
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
    os.fsync(fd)


def sync_folder(path: str) -> None:
    """Make the renames and deletions in a folder durable, where the file system offers that."""
    fd = os.open(path, os.O_RDONLY)
    try:
        sync(fd)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(fd)

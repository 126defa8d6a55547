"""Every call that only POSIX systems have, so that a port to Windows has one file to change."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator


def cpu_count() -> int:
    """The cores that this process may use, which a batch scheduler or `taskset` can make fewer than the machine's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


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


def sync_folder(path: str) -> None:
    """Make the renames and deletions in a folder durable, where the file system offers that."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(fd)

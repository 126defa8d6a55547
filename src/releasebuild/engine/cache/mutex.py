"""One build per spec at a time."""

import contextlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from releasebuild import posix
from releasebuild.api.errors import Message, ReleaseError
from releasebuild.engine.cache.store import make_state_folder
from releasebuild.spec.model import SpecFile

# A holder writes its name at once, so a file that stays empty for this long was left by one that died first.
_UNNAMED_SECONDS = 5


@contextmanager
def only_build(spec: SpecFile) -> Iterator[None]:
    holder = f"process {os.getpid()} on {posix.host_name()}"
    try:
        make_state_folder(spec.state)
        fd = os.open(os.path.join(spec.state, "build.flock"), os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        hint = "a build keeps its state and its lock in the spec's folder"
        raise ReleaseError(Message(f"cannot be written: {error.strerror}", spec.state, hint=hint)) from None
    try:
        try:
            locked = posix.flock(fd, wait=False)
        except OSError:  # Lustre and some NFS mounts
            with _owner_file(spec, holder):
                yield
            return
        if not locked:
            raise _busy(spec, os.read(fd, 300).decode(errors="replace").strip(), "wait for it to end")
        with contextlib.suppress(OSError):  # the name is a courtesy, which a full disk need not fail
            os.write(fd, holder.ljust(300).encode())
        yield
    finally:
        os.close(fd)


@contextmanager
def _owner_file(spec: SpecFile, holder: str) -> Iterator[None]:
    """Without `flock`: whoever creates the file holds the mutex."""
    path = os.path.join(spec.state, "build.owner")
    if not _create(path, holder):
        # Two builds that both find a dead owner must not both take over, so taking over is exclusive too.
        guard = f"{path}.takeover"
        if _is_abandoned(guard):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(guard)
        if _create(guard, holder):
            if _is_abandoned(path):
                os.unlink(path)
            os.unlink(guard)
        if not _create(path, holder):
            raise _busy(spec, _read(path), f"wait for it to end; if it is gone, delete {path}")
    try:
        yield
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def _create(path: str, holder: str) -> bool:
    try:
        with open(path, "x") as file:
            file.write(holder)
    except FileExistsError:
        return False
    return True


def _read(path: str) -> str:
    with contextlib.suppress(FileNotFoundError), open(path, errors="replace") as file:
        return file.read(300)
    return ""


def _is_abandoned(path: str) -> bool:
    match _read(path).split():
        case ["process", pid, "on", host] if pid.isdecimal():
            return host == posix.host_name() and not posix.is_alive(int(pid))
    with contextlib.suppress(FileNotFoundError):
        return time.time() - os.path.getmtime(path) > _UNNAMED_SECONDS
    return False


def _busy(spec: SpecFile, holder: str, hint: str) -> ReleaseError:
    return ReleaseError(Message(f"another build is running: {holder or 'it is just starting'}", spec.shown, hint=hint))

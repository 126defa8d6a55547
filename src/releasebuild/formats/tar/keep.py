"""`keep_while_reading`: lets a cache of downloaded shards empty itself."""

import os
from contextlib import suppress

from releasebuild.posix import flock


def keep_while_reading(path: str | os.PathLike[str] | None, fd: int, phase: str) -> None:
    """A `cleanup_callback` for `IndexedTar`: each reader holds a shared lock, and the last to close deletes the shard.

    Use it only on copies that can be fetched again.
    """
    if phase not in ("start", "end"):
        raise ValueError(f'phase is "start" or "end", not {phase!r}')
    if path is None:
        return
    if phase == "start":
        flock(fd, shared=True)
    elif flock(fd, wait=False):
        with suppress(FileNotFoundError):
            # The name may belong to a fresh download by now, which has readers of its own.
            if os.path.samestat(os.fstat(fd), os.stat(path)):
                os.unlink(path)

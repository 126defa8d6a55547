"""`release.lock` on disk."""

from __future__ import annotations

import contextlib
import os
import time
from hashlib import sha256

from releasebuild import posix
from releasebuild.engine.files.places import PRIVATE_PREFIX
from releasebuild.engine.lock.reader import lock_bytes, parse_with_version
from releasebuild.engine.lock.record import LOCK_VERSION, Lock
from releasebuild.engine.lock.writer import LockWriter

# Each write is of the whole lock, so a build of thousands of steps cannot afford two for each. After this many, the
# lock waits twenty times as long as its last write took.
_PROMPT_WRITES = 64
_PATIENCE = 20


class LockFile:
    def __init__(self, location: str) -> None:
        self.name = os.path.basename(location)
        self._location = location
        data = lock_bytes(location)
        self.lock, self.version = (Lock(), LOCK_VERSION) if data is None else parse_with_version(data, self.name)
        self.digest = "" if data is None else sha256(data).hexdigest()
        self._found = self.lock, data
        self._writer = LockWriter()
        self._writes = 0
        self._due = 0.0

    @property
    def is_due(self) -> bool:
        return self._writes < _PROMPT_WRITES or time.monotonic() >= self._due

    def write(self, lock: Lock) -> None:
        """Replace the file in one step, durably, unless it says the same. The caller holds the build's mutex."""
        if lock == self.lock:
            return
        start = time.monotonic()
        # A build that ends where it began leaves the very bytes that it found, in whichever version.
        data = (lock == self._found[0] and self._found[1]) or self._writer.render(lock)
        temporary = temporary_lock(self._location)
        try:
            with open(temporary, "wb") as file:
                file.write(data)
                file.flush()
                posix.sync(file.fileno())
            os.replace(temporary, self._location)
        except OSError as error:
            with contextlib.suppress(OSError):
                os.unlink(temporary)
            raise OSError(error.errno, f"cannot be written: {error.strerror}", self.name) from None
        self.lock, self.digest = lock, sha256(data).hexdigest()
        posix.sync_folder(os.path.dirname(self._location))
        self._writes += 1
        self._due = (now := time.monotonic()) + _PATIENCE * (now - start)


def temporary_lock(location: str) -> str:
    folder, name = os.path.split(location)
    return os.path.join(folder, f"{PRIVATE_PREFIX}-{name}.part")

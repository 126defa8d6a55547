"""Whether the file that one machine has is there on another, which a network file system shows only after a while."""

from __future__ import annotations

import os
import time
from typing import NamedTuple

from releasebuild.engine.files.stamps import Stamp
from releasebuild.engine.report.events import Progress

_SECOND = 1_000_000_000


class SharedFile(NamedTuple):
    """A file as another machine saw it."""

    location: str
    patience: float
    """For how many seconds it may still be on its way."""
    size_and_time: tuple[int, int] | None = None
    """None if any file will do."""

    @classmethod
    def of(cls, location: str, stamp: Stamp, timeout: float) -> SharedFile:
        """Only a file that changed lately is worth waiting for."""
        age = max(time.time() - stamp.ctime / _SECOND, 0)
        return cls(location, timeout - age, _size_and_time(stamp))

    def fault(self, progress: Progress) -> str | None:
        """Wait for the file. If it does not show, say what is there instead."""
        deadline = time.monotonic() + self.patience
        while (fault := self._fault_now()) and time.monotonic() < deadline:
            progress(0)
            time.sleep(0.1)
        return fault

    def _fault_now(self) -> str | None:
        try:
            found = Stamp.of(os.stat(self.location))
        except OSError as error:
            return error.strerror
        return (
            None if self.size_and_time in (None, _size_and_time(found)) else "the file there has another size or date"
        )


def _size_and_time(stamp: Stamp) -> tuple[int, int]:
    """What every mount of a file agrees on. Inodes, ctimes and fractions of a second can differ."""
    return stamp.size, stamp.mtime // _SECOND

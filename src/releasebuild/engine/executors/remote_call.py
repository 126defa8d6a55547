"""One call on a remote worker, which first makes sure that it has the driver's code and files."""

from __future__ import annotations

import os
import pickle
import time
from functools import cache
from typing import NamedTuple

from releasebuild import __version__, posix
from releasebuild.api.executor import WorkerLostError, relay
from releasebuild.engine.files.stamps import Stamp
from releasebuild.engine.report.events import Progress
from releasebuild.plugins.code import Code

SAME_INSTALL = "install the same releasebuild on every machine, then restart the workers"
_OTHER_FILE = "the file there has another size or date"
_SECOND = 1_000_000_000


class SharedFile(NamedTuple):
    """A file as another machine saw it. A network file system may show it here only after a while."""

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
        return None if self.size_and_time in (None, _size_and_time(found)) else _OTHER_FILE


def _size_and_time(stamp: Stamp) -> tuple[int, int]:
    """What every mount of a file agrees on. Inodes, ctimes and fractions of a second can differ."""
    return stamp.size, stamp.mtime // _SECOND


@cache
def installation() -> str:
    """The version alone does not tell two commits apart. Cached, since a process keeps the code that it imported."""
    digest = Code.installed("releasebuild", "releasebuild").identity.removeprefix("sha256:")
    return f"releasebuild {__version__} (code {digest[:12]})"


def run_call(wanted: str, pickled_call: bytes) -> tuple[object, int]:
    """The value, and the bytes done. Every version keeps these parameters, so a mismatch gets a message."""
    worker = f"the worker on {posix.host_name()}"
    if installation() != wanted:
        raise WorkerLostError(f"{worker} has {installation()}, and this machine has {wanted}", hint=SAME_INSTALL)
    work, argument, files = pickle.loads(pickled_call)
    report = relay.get()
    for file in files:
        if fault := file.fault(report):
            hint = "every machine needs the project and its inputs at the same paths, on a shared file system"
            raise WorkerLostError(f"{worker} cannot see {file.location}: {fault}", hint=hint)
    done = 0

    def count(advance: int) -> None:
        nonlocal done
        done += advance
        report(advance)

    return work(argument, count), done

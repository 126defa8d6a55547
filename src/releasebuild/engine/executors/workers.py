"""Work on this machine: in the caller's thread, or in a worker process."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from releasebuild.engine.files.stamps import Stamps
from releasebuild.engine.report.events import Progress
from releasebuild.threads import POLL_SECONDS, Pool, Value

if TYPE_CHECKING:
    from releasebuild.engine.executors.process import WorkerProcess

Work = Callable[[Any, Progress], Value]
"""A function at module level, which any process can import."""


class Workers:
    def __init__(self, jobs: int) -> None:
        self.jobs = jobs
        """How much runs at once on this machine: `-j`."""
        self._free = threading.Semaphore(jobs)
        self._idle: list[WorkerProcess] = []
        self._started: list[WorkerProcess] = []

    @property
    def slots(self) -> int:
        """How many calls of `run` can work at once, just now."""
        return self.jobs

    def pool(self) -> Pool:
        """Threads from which to call `run`: as many as keep the workers busy."""
        return Pool(self.slots)

    def run(self, work: Work[Value], argument: object, progress: Progress, *, reads: Stamps, isolate: bool) -> Value:
        """Call the function somewhere, and wait for it.

        `progress` is called every so often, and the work is dropped if it raises. `reads` has the files that the
        function reads, which must be the same files wherever it runs. `isolate` says that it holds the GIL, and has
        enough like it for a process of its own to pay.
        """
        if not isolate or self.jobs == 1:
            return work(argument, progress)
        while not self._free.acquire(timeout=POLL_SECONDS):
            progress(0)
        try:
            progress(0)
            process = self._borrow()
            value = process.call(work, argument, progress)
            self._idle.append(process)
            return value
        finally:
            self._free.release()

    def await_files(self, locations: Sequence[str], progress: Progress) -> None:
        """Return once the files that a worker wrote can be seen here. On one machine, that is at once."""

    def close(self) -> None:
        """Stop all work, without waiting for it."""
        for process in self._started:
            process.kill()

    def _borrow(self) -> WorkerProcess:
        from releasebuild.engine.executors.process import WorkerProcess

        try:
            return self._idle.pop()
        except IndexError:
            process = WorkerProcess()
            self._started.append(process)
            return process

"""Work on this machine: in the caller's thread, or in a worker process."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from releasebuild.engine.executors.workers import Argument, Workers
from releasebuild.engine.files.stamps import Stamp
from releasebuild.engine.report.events import Progress
from releasebuild.threads import Value

if TYPE_CHECKING:
    from releasebuild.engine.executors.process import WorkerProcess


class LocalWorkers(Workers):
    def __init__(self, jobs: int) -> None:
        self.jobs = jobs
        self._free = threading.Semaphore(jobs)
        self._idle: list[WorkerProcess] = []
        self._started: list[WorkerProcess] = []

    def run(
        self,
        function: Callable[[Argument, Progress], Value],
        argument: Argument,
        progress: Progress,
        *,
        reads: Mapping[str, Stamp],
        isolate: bool,
    ) -> Value:
        if not isolate or self.jobs == 1:
            return function(argument, progress)
        while not self._free.acquire(timeout=0.1):
            progress(0)
        try:
            progress(0)
            process = self._borrow()
            value = process.call(function, argument, progress)
            self._idle.append(process)
            return value
        finally:
            self._free.release()

    def close(self) -> None:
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

"""Threads for hashing, which report their progress and stop soon after the main one is interrupted."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Literal

from releasebuild.engine.executors.threads import Value
from releasebuild.engine.report.events import Meter, Reporter
from releasebuild.posix import cpu_count


class Threads(ThreadPoolExecutor):
    def __init__(self, reporter: Reporter) -> None:
        self.cores = cpu_count()
        self._abandoned = threading.Event()
        self.meter = Meter(reporter, "verify", "hashing", [self._abandoned])
        super().__init__(self.cores + 1)  # one more, for the digest of the list or archive itself

    def result(self, future: Future[Value]) -> Value:
        """Wait in short spells: a signal that lands on another thread does not wake this one."""
        while not wait([future], timeout=0.1).done:
            pass
        return future.result()

    def __exit__(self, *_: object) -> Literal[False]:
        self._abandoned.set()
        self.shutdown(cancel_futures=True)
        return False

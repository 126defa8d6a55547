"""Threads for hashing, which report their progress and stop soon after the main one is interrupted."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

from releasebuild.engine.events import Meter, Reporter
from releasebuild.posix import cpu_count


class Threads(ThreadPoolExecutor):
    def __init__(self, reporter: Reporter) -> None:
        self.cores = cpu_count()
        self._abandoned = threading.Event()
        self.meter = Meter(reporter, "verify", "hashing", [self._abandoned])
        super().__init__(self.cores + 1)  # one more, for the digest of the list or archive itself

    def __exit__(self, *_: object) -> Literal[False]:
        self._abandoned.set()
        self.shutdown(cancel_futures=True)
        return False

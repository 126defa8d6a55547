"""How the engine tells the outside what it does, and how it is stopped."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial

from releasebuild.engine.report.results import StepResult

Progress = Callable[[int], None]
"""Takes a number of bytes done. Raises `Stopped` once the work is no longer wanted."""


class Reporter:
    """Receives a build's events, from any thread. This one ignores them."""

    def started(self, step: str, reasons: Sequence[str]) -> None:
        """The step is about to run."""

    def progress(self, step: str, activity: str, done: int, total: int) -> None:
        """`activity` is `hashing` or `running`, and the numbers are bytes."""

    def note(self, step: str, text: str, *, detail: bool = False) -> None:
        """Something for the user to read. A detail is for those who ask for more."""

    def finished(self, step: str, result: StepResult) -> None:
        """The step's turn is over, whether or not it ran."""


class Stopped(BaseException):
    """Unwinds work that is no longer wanted. A plugin's `except Exception` does not catch it."""


class Meter:
    """One progress bar, and the point at which long loops learn that they should stop."""

    def __init__(self, reporter: Reporter, step: str, activity: str, stops: Sequence[threading.Event]) -> None:
        self._report = partial(reporter.progress, step, activity)
        self._stops = stops
        self._mutex = threading.Lock()
        self._done = 0
        self.total = 0

    def advance(self, count: int = 0) -> None:
        for stop in self._stops:
            if stop.is_set():
                raise Stopped
        if count:
            with self._mutex:
                self._done += count
                self._report(self._done, self.total)

    def extend(self, count: int) -> None:
        with self._mutex:
            self.total += count

"""How the engine tells the outside what it does, and how it is stopped."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from releasebuild.engine.report.results import StepResult

Progress = Callable[[int], None]
"""Takes a number of bytes done. Raises `Stopped` once the work is no longer wanted."""


class Reporter:
    """Receives a build's events, from any thread. This one ignores them."""

    def started(self, step: str, reasons: Sequence[str]) -> None:
        """The step is about to run."""

    def progress(self, step: str, activity: str, done: int, total: int) -> None:
        """`activity` is `hashing`, `fetching` or `running`, and the numbers are bytes."""

    def note(self, step: str, text: str, *, detail: bool = False) -> None:
        """Something for the user to read. A detail is for those who ask for more."""

    def output(self, step: str, lines: Sequence[str]) -> None:
        """What a program that the step runs has just printed."""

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


SILENT = Meter(Reporter(), "", "hashing", ())
"""For work that belongs to no step."""


class StepReporter:
    """One step's events, from the start of its turn to its result."""

    def __init__(self, reporter: Reporter, step: str, line: int | None, *stops: threading.Event) -> None:
        self._reporter, self.step, self._line = reporter, step, line
        self._over = threading.Event()
        self._notes: list[str] = []
        self._start = time.monotonic()
        self.running = Meter(reporter, step, "running", (*stops, self._over))
        self.hashing = Meter(reporter, step, "hashing", (*stops, self._over))
        self.fetching = Meter(reporter, step, "fetching", (*stops, self._over))
        self.output = partial(reporter.output, step)
        self.reasons: tuple[str, ...] = ()
        """Why it was started."""

    def started(self, reasons: Sequence[str]) -> None:
        self.reasons = tuple(reasons)
        self._reporter.started(self.step, reasons)

    def note(self, text: str, *, detail: bool = False) -> None:
        self._notes.append(text)
        self._reporter.note(self.step, text, detail=detail)

    def stop(self) -> None:
        """Stop whatever still works for this step."""
        self._over.set()

    def finished(self, result: StepResult) -> StepResult:
        self.stop()
        result = replace(result, seconds=time.monotonic() - self._start, notes=tuple(self._notes), line=self._line)
        self._reporter.finished(self.step, result)
        return result

"""Live bars on a terminal, below the plain lines."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING

from releasebuild.cli.reporters.lines import LineReporter
from releasebuild.engine.report.results import StepResult

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

# Work that is over sooner needs no bar, and is spared the import of rich.
_DELAY_SECONDS = 0.3


class LiveReporter(LineReporter):
    def __init__(self, verbosity: int) -> None:
        super().__init__(verbosity)
        self._due = time.monotonic() + _DELAY_SECONDS
        self._display: Progress | None = None
        self._bars: dict[tuple[str, str], TaskID] = {}

    def progress(self, step: str, activity: str, done: int, total: int) -> None:
        with self._mutex:
            if time.monotonic() < self._due:
                return
            self._display = self._display or _start_display()
            if (step, activity) not in self._bars:
                self._bars[step, activity] = self._display.add_task(f"{step}: {activity}", total=total)
            self._display.update(self._bars[step, activity], completed=done, total=max(done, total))

    def finished(self, step: str, result: StepResult) -> None:
        with self._mutex:
            for key in [key for key in self._bars if key[0] == step]:
                if self._display is not None:
                    self._display.remove_task(self._bars.pop(key))
            super().finished(step, result)

    def close(self) -> None:
        with self._mutex:
            self._due = float("inf")
            if self._display is not None:
                self._display.stop()
                self._display = None

    def _emit(self, text: str) -> None:
        if self._display is None:
            super()._emit(text)
        else:
            self._display.refresh()
            self._display.console.out(text, end="", highlight=False)


def _start_display() -> Progress:
    from rich import progress
    from rich.console import Console

    display = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(file=sys.stderr),
        transient=True,
    )
    display.start()
    return display

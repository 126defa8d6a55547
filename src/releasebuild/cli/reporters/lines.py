"""Plain lines on stderr, as the steps start and end."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from releasebuild.api.sizes import format_size
from releasebuild.api.wording import counted, printable, some
from releasebuild.cli.text import message_lines
from releasebuild.engine.report.events import Reporter
from releasebuild.engine.report.results import Result, StepResult

# CI systems end a job that has been silent for ten minutes.
_HEARTBEAT_SECONDS = 30
_MOST_LINES_OF_A_NOTE = 5


class LineReporter(Reporter):
    def __init__(self, verbosity: int) -> None:
        self._verbosity = verbosity
        self._most = sys.maxsize if verbosity > 0 else 4
        self._mutex = threading.RLock()
        self._last_line = time.monotonic()

    def started(self, step: str, reasons: Sequence[str]) -> None:
        self._say([f"{step}: building ({'; '.join(some(reasons, self._most))})"])

    def progress(self, step: str, activity: str, done: int, total: int) -> None:
        if time.monotonic() - self._last_line > _HEARTBEAT_SECONDS:
            self._say([f"{step}: {activity}, {format_size(done)} of {format_size(max(done, total))}"])

    def note(self, step: str, text: str, *, detail: bool = False) -> None:
        lines = text.split("\n")
        if self._verbosity <= 0 and len(lines) > _MOST_LINES_OF_A_NOTE:
            lines = [f"{lines[0]} (-v shows {len(lines) - 1:,} more lines)"]
        if self._verbosity > 0 or not detail:
            self._say(f"{step}: {line}" for line in lines)

    def output(self, step: str, lines: Sequence[str]) -> None:
        if self._verbosity > 0 and lines:
            self._say(f"{step}| {line}" for line in lines)

    def finished(self, step: str, result: StepResult) -> None:
        lines = [line for warning in result.warnings for line in message_lines("warning", warning, step)]
        lines += [line for error in result.errors for line in message_lines("error", error, step)]
        if self._verbosity >= 0 or result.status == "out-of-date":
            lines += self._verdict(step, result)
        self._print(lines)

    def summarise(self, result: Result) -> None:
        if result.leftovers:
            self._say([f"left over from earlier releases: {', '.join(some(result.leftovers, self._most))}"])
            self._say(["  remove them with: releasebuild clean --leftovers"])
        if result.unseen:
            self._say([f"unseen: {counted(len(result.unseen), 'absent file')}, taken at the locked digests"])
            self._say(f"  {path}" for path in some(result.unseen, self._most))
        if result.steps:
            tally = Counter(step.status.replace("-", " ") for step in result.steps.values())
            self._say([", ".join(f"{number} {status}" for status, number in tally.items())])

    def close(self) -> None:
        """Take down whatever is still on show."""

    def _verdict(self, step: str, result: StepResult) -> Iterator[str]:
        if result.status == "built":
            yield f"{step}: {'built' if result.outputs else 'passed'} in {result.seconds:.1f} s{_written(result)}"
            yield from (f"  {output.path}" for output in result.outputs if self._verbosity > 0)
        elif result.status == "out-of-date":
            yield f"{step}: out of date"
            yield from (f"  {reason}" for reason in some(result.reasons, self._most * 3))
            yield from (f"  reads {path}" for path in result.inputs if self._verbosity > 0)
        elif result.status == "skipped":
            yield f"{step}: skipped ({result.reasons[0]})"
        elif result.status != "up-to-date" or result.stale or self._verbosity > 0:  # the summary counts the others
            yield f"{step}: {result.status.replace('-', ' ')}"
        if result.stale:
            yield f"  stale, from an earlier build: {', '.join(some(result.stale, self._most))}"

    def _say(self, lines: Iterable[str]) -> None:
        if self._verbosity >= 0:
            self._print(lines)

    def _print(self, lines: Iterable[str]) -> None:
        text = "".join(f"{printable(line)}\n" for line in lines)
        with self._mutex, contextlib.suppress(OSError):  # a closed pipe or a full log must not fail the build
            self._last_line = time.monotonic()
            self._emit(text)

    def _emit(self, text: str) -> None:
        sys.stderr.write(text)
        sys.stderr.flush()


def _written(result: StepResult) -> str:
    if not result.outputs:
        return ""
    what = result.outputs[0].path if len(result.outputs) == 1 else counted(len(result.outputs), "file")
    return f": {what}, {format_size(sum(output.size for output in result.outputs))}"

"""Gives each step its turn once those before it have succeeded, several at a time."""

import heapq
import queue
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from releasebuild.engine.report.results import StepResult
from releasebuild.engine.run.runner import Postponed, Runner
from releasebuild.threads import POLL_SECONDS

# How long an interrupted build waits for its steps to unwind. One that never reports progress is left behind.
_GRACE_SECONDS = 1.2


Ending = StepResult | Postponed | BaseException


class Schedule:
    def __init__(self, runner: Runner, names: Sequence[str]) -> None:
        self._runner, self._state, self._names = runner, runner.state, names
        self._position = {name: position for position, name in enumerate(names)}
        self._awaited = {name: len(self._state.graph.before[name]) for name in names}
        self._ready = [position for position, name in enumerate(names) if not self._awaited[name]]
        self._postponed: dict[str, str] = {}
        self._waited_for: set[tuple[str, str]] = set()
        self._threads: dict[str, threading.Thread] = {}
        self._ended: queue.SimpleQueue[tuple[str, Ending]] = queue.SimpleQueue()
        self._results: dict[str, StepResult] = {}
        self._ended_as: dict[str, int] = {}
        self._first_failure: str | None = None

    def run(self) -> dict[str, StepResult]:
        try:
            while self._start_ready():
                name, ending = self._next_ending()
                del self._threads[name]
                if isinstance(ending, BaseException):
                    raise ending
                if isinstance(ending, Postponed):
                    self._postponed[name] = ending.after
                    self._waited_for.add((name, ending.after))
                else:
                    self._end(name, ending)
        except BaseException:
            self._runner.stop.set()
            deadline = time.monotonic() + _GRACE_SECONDS
            for thread in self._threads.values():
                if thread.is_alive():
                    thread.join(max(deadline - time.monotonic(), 0))
            raise
        return {name: self._results[name] for name in self._names}

    def _next_ending(self) -> tuple[str, Ending]:
        while True:
            with suppress(queue.Empty):
                return self._ended.get(timeout=POLL_SECONDS)
            self._state.recorder.catch_up()

    def _end(self, name: str, result: StepResult) -> None:
        self._ended_as[name], self._results[name] = len(self._results), result
        if result.status == "failed":
            self._first_failure = self._first_failure or name
        for later in filter(self._position.__contains__, self._state.graph.after[name]):
            self._awaited[later] -= 1
            if not self._awaited[later]:
                heapq.heappush(self._ready, self._position[later])

    def _start_ready(self) -> bool:
        """Start or skip each step whose turn has come, and say whether any is running."""
        while len(self._threads) < self._state.workers.jobs:
            # Two steps that were postponed for each other cannot both wait.
            stuck = not (self._ready or self._threads)
            for name in [name for name, other in self._postponed.items() if stuck or other in self._results]:
                del self._postponed[name]
                heapq.heappush(self._ready, self._position[name])
            if not self._ready:
                break
            self._start(self._names[heapq.heappop(self._ready)])
        return bool(self._threads)

    def _start(self, name: str) -> None:
        if (reason := self._reason_to_skip(name)) is not None:
            self._end(name, self._runner.skip(name, reason))
        else:
            self._threads[name] = threading.Thread(target=self._run, args=(name, len(self._results)), daemon=True)
            self._threads[name].start()

    def _run(self, name: str, ended_before: int) -> None:
        def may_wait_for(other: str) -> bool:
            unfinished = other in self._position and self._ended_as.get(other, ended_before) >= ended_before
            return unfinished and (name, other) not in self._waited_for

        try:
            self._ended.put((name, self._runner.run(name, may_wait_for)))
        except BaseException as error:
            self._ended.put((name, error))

    def _reason_to_skip(self, name: str) -> str | None:
        words = {"failed": "failed", "skipped": "was skipped", "out-of-date": "is out of date"}
        for other in self._state.graph.before[name]:
            if (status := self._results[other].status) in words:
                return f"{other} {words[status]}"
        if self._first_failure and not self._state.flags.keep_going:
            return f"{self._first_failure} failed, and -k was not given"
        return None

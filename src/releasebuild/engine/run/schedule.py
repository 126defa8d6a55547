"""Gives each step its turn once those before it have succeeded, several at a time."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

from releasebuild.engine.plan.order import Graph
from releasebuild.engine.report.results import StepResult

# How long an interrupted build waits for its steps to unwind. One that never reports progress is left behind.
_GRACE_SECONDS = 1.2


class Postponed(NamedTuple):
    """The step asks for another turn after this one has had its own."""

    after: str


class Steps(Protocol):
    def run(self, name: str, may_wait_for: Collection[str]) -> StepResult | Postponed: ...

    def skip(self, name: str, reason: str) -> StepResult: ...


class Schedule:
    def __init__(self, graph: Graph, names: Sequence[str], steps: Steps, *, jobs: int, keep_going: bool) -> None:
        self._graph = graph
        self._names = names
        self._steps = steps
        self._jobs = jobs
        self._keep_going = keep_going
        self._waiting = list(names)
        self._postponed: dict[str, set[str]] = {name: set() for name in names}
        self._threads: dict[str, threading.Thread] = {}
        self._ended: queue.SimpleQueue[tuple[str, StepResult | Postponed | BaseException]] = queue.SimpleQueue()
        self._results: dict[str, StepResult] = {}

    def run(self, stop: threading.Event) -> dict[str, StepResult]:
        try:
            while self._start_ready():
                name, ending = self._next_ending()
                del self._threads[name]
                if isinstance(ending, BaseException):
                    raise ending
                if isinstance(ending, Postponed):
                    self._postponed[name].add(ending.after)
                    self._waiting = [other for other in self._names if other == name or other in self._waiting]
                else:
                    self._results[name] = ending
        except BaseException:
            stop.set()
            deadline = time.monotonic() + _GRACE_SECONDS
            for thread in self._threads.values():
                if thread.is_alive():
                    thread.join(max(deadline - time.monotonic(), 0))
            raise
        return {name: self._results[name] for name in self._names}

    def _next_ending(self) -> tuple[str, StepResult | Postponed | BaseException]:
        # A signal that lands on another thread does not wake this one, which alone can act on it.
        while True:
            with suppress(queue.Empty):
                return self._ended.get(timeout=0.1)

    def _start_ready(self) -> bool:
        """Start or skip each step whose turn has come, and say whether any is running."""
        for patient in (True, False):  # two steps that were postponed for each other cannot both wait
            for name in list(self._waiting):
                awaited = {*self._graph.before[name], *(self._postponed[name] if patient else ())}
                if awaited <= self._results.keys() and len(self._threads) < self._jobs:
                    self._waiting.remove(name)
                    self._start(name)
            if self._threads:
                return True
        return False

    def _start(self, name: str) -> None:
        if (reason := self._reason_to_skip(name)) is not None:
            self._results[name] = self._steps.skip(name, reason)
            return
        unfinished = {*self._waiting, *self._threads} - self._postponed[name]
        self._threads[name] = threading.Thread(target=self._take_turn, args=(name, unfinished), daemon=True)
        self._threads[name].start()

    def _take_turn(self, name: str, may_wait_for: set[str]) -> None:
        try:
            self._ended.put((name, self._steps.run(name, may_wait_for)))
        except BaseException as error:
            self._ended.put((name, error))

    def _reason_to_skip(self, name: str) -> str | None:
        words = {"failed": "failed", "skipped": "was skipped", "out-of-date": "is out of date"}
        for other in self._graph.before[name]:
            if (status := self._results[other].status) in words:
                return f"{other} {words[status]}"
        failed = [other for other, result in self._results.items() if result.status == "failed"]
        return f"{failed[0]} failed, and -k was not given" if failed and not self._keep_going else None

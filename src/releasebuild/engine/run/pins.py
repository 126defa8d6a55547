"""The `Remote` that a pinned step gets, and asking whether its source has moved."""

from __future__ import annotations

import copy
import json
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from releasebuild.api.pins import PinnedStep, Remote
from releasebuild.engine.lock.record import Pin, Record
from releasebuild.engine.outputs.staging import make_scratch
from releasebuild.engine.plan.state import State
from releasebuild.engine.plan.verdict import Verdict
from releasebuild.engine.report.events import Meter, StepReporter
from releasebuild.engine.report.failures import MisuseError
from releasebuild.spec.model import StepSpec

if TYPE_CHECKING:
    from releasebuild.api.store import Store


class StepRemote(Remote):
    def __init__(
        self, step: StepSpec, state: State, meter: Meter, *, running: bool = False, update: bool = False
    ) -> None:
        self._step, self._state, self._meter, self._running = step, state, meter, running
        self.options, self.root, self.jobs = step.local_options, Path(state.spec.file.root), state.workers.jobs
        self.saved = None if update else state.ownership.pin(step)
        self.pin = copy.deepcopy(self.saved.value) if self.saved else None

    def save_pin(self, pin: object) -> None:
        step = self._step
        if not (self._running and isinstance(step.step, PinnedStep)):
            raise MisuseError("saves a pin, which only the `run` of an rb.PinnedStep may do")
        text = json.dumps(pin)
        self.pin, self.saved = json.loads(text), Pin(step.step.origin, json.loads(text))
        record = self._state.ownership.record(step.name) or Record("failed", step.output, ())
        if record.pin != self.saved:  # until the step has succeeded, its files are not those of the pin
            self._state.recorder.put(step.name, record.unfinished("failed", pin=self.saved), now=True)

    @property
    def scratch(self) -> Path:
        return Path(make_scratch(self._step, self._state))

    def progress(self, advance: int = 0, *, total: int | None = None) -> None:
        if total is not None and self._running:
            self._meter.total = total
        self._meter.advance(advance)

    def open_store(self, url: str) -> AbstractContextManager[Store]:
        from releasebuild.stores import open_store

        spec = self._state.spec
        return open_store(url if "://" in url else spec.file.locate(url), lambda: spec.local_plugins)


def with_source_changes(verdict: Verdict, step: StepSpec, state: State, report: StepReporter) -> Verdict:
    """A source that has moved since it was pinned is one more reason to run."""
    remote = StepRemote(step, state, report.fetching)
    if remote.saved is None or not isinstance(step.step, PinnedStep):
        return verdict
    if changes := list(step.step.changes(remote)):
        return verdict._replace(changes=[*changes, *verdict.changes], record=None)
    report.note(f"{step.step.origin} has not changed")
    return verdict

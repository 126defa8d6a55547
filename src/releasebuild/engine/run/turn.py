"""One step's turn in a build: its bars, and what it has to report so far."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence

from releasebuild.api.errors import Message
from releasebuild.engine.outputs.staging import Staging
from releasebuild.engine.plan.survey import Survey
from releasebuild.engine.report.events import Meter, Reporter
from releasebuild.engine.report.results import OutputFile, StepResult, StepStatus
from releasebuild.spec.model import StepSpec


class Turn:
    def __init__(self, step: StepSpec, survey: Survey, reporter: Reporter) -> None:
        self.step = step
        self.staging = Staging.of(step, survey.spec.file)
        self.over = threading.Event()
        """Stops whatever still works for this step."""
        self.running = Meter(reporter, step.name, "running", (survey.stop, self.over))
        self.hashing = Meter(reporter, step.name, "hashing", (survey.stop, self.over))
        self.reasons: list[str] = []
        self.warnings: list[Message] = []
        self.errors: list[Message] = []
        self._notes: list[str] = []
        self._ledger = survey.ledger
        self._reporter = reporter
        self._start = time.monotonic()

    def note(self, text: str, *, detail: bool = False) -> None:
        self._notes.append(text)
        self._reporter.note(self.step.name, text, detail=detail)

    def fail_on_warnings(self) -> None:
        self.errors += [Message(f"{w.message} (a warning, with --strict)", w.file, hint=w.hint) for w in self.warnings]
        self.warnings = []

    def end(self, status: StepStatus, inputs: Sequence[str] = ()) -> StepResult:
        self.over.set()
        record = self._ledger.record(self.step.name)
        files: Sequence[OutputFile] = record.outputs if record else ()
        stale = {file.path for file in files if status in ("failed", "skipped")}
        result = StepResult(
            status=status,
            reasons=tuple(self.reasons),
            warnings=tuple(self.warnings),
            errors=tuple(self.errors),
            seconds=time.monotonic() - self._start,
            outputs=tuple(files) if status in ("built", "up-to-date") else (),
            notes=tuple(self._notes),
            stale=tuple(sorted(filter(self._ledger.places.exists, stale))),
            inputs=tuple(inputs),
            line=self.step.line,
        )
        self._reporter.finished(self.step.name, result)
        return result

"""Takes one step from its inputs to its record."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from releasebuild.api.errors import ReleaseError
from releasebuild.api.wording import listing
from releasebuild.engine.cache.digests import Digests
from releasebuild.engine.cache.store import Cache
from releasebuild.engine.executors.workers import Workers
from releasebuild.engine.lock.ownership import Ownership
from releasebuild.engine.lock.record import Record
from releasebuild.engine.outputs.commit import Commit
from releasebuild.engine.outputs.staging import Staging, discard, staged
from releasebuild.engine.plan.inputs import Inputs, Resolver, not_excluded
from releasebuild.engine.plan.verdict import Judge, changes_since
from releasebuild.engine.report.events import Reporter, StepReporter
from releasebuild.engine.report.failures import ContestedError, explain
from releasebuild.engine.report.results import OutputFile, StepResult
from releasebuild.engine.run.schedule import Postponed
from releasebuild.spec.model import Spec, StepSpec


class Flags(NamedTuple):
    always: bool
    force: bool
    strict: bool
    locked: bool


@dataclass(frozen=True)
class Runner:
    """Hands each stage only what that needs."""

    spec: Spec
    resolver: Resolver
    judge: Judge
    ownership: Ownership
    digests: Digests
    cache: Cache
    workers: Workers
    reporter: Reporter
    stop: threading.Event
    flags: Flags

    def run(self, name: str, may_wait_for: Collection[str]) -> StepResult | Postponed:
        step = self.spec.steps[name]
        report = StepReporter(self.reporter, name, step.line, self.stop)
        try:
            result = self._bring_up_to_date(step, report)
        except (Exception, SystemExit) as error:
            if isinstance(error, ContestedError) and error.owner in may_wait_for:
                return Postponed(error.owner)
            errors = explain(error, step.step.name, step.code, self.spec.file.root)
            result = self._failed(step, StepResult("failed", report.reasons, errors=errors))
        return report.finished(self._with_stale(name, result))

    def skip(self, name: str, reason: str) -> StepResult:
        report = StepReporter(self.reporter, name, self.spec.steps[name].line)
        return report.finished(self._with_stale(name, StepResult("skipped", (reason,))))

    def _bring_up_to_date(self, step: StepSpec, report: StepReporter) -> StepResult:
        """Inputs, verdict, run, staged files, commit, lock."""
        inputs = self.resolver.inputs(step)
        if inputs.missing or inputs.faults:
            raise ReleaseError(*dict.fromkeys([*inputs.missing, *inputs.faults]))
        if file := not_excluded(step, inputs):
            report.note(f"{file.path} is not excluded: `exclude` matches names, and its name is {file.name}")
        verdict = self.judge.verdict(step, inputs, report.hashing, thorough=self.flags.locked)
        if self.flags.locked and (differences := (*verdict.changes, *verdict.unrecorded)):
            return StepResult("out-of-date", differences)
        if verdict.record is not None and not self.flags.always:
            self.ownership.put(step.name, verdict.record)
            self.judge.confirm(step, inputs, verdict.record)
            if (staging := Staging.of(step, self.spec.file)) and os.path.lexists(staging.location):
                discard(staging.location)
            return self._as_flags_want(verdict.record.result("up-to-date"))
        report.started(verdict.reasons or ["-B reruns every step"])
        if inputs.hidden:
            report.note(f"skipped hidden {listing(sorted(set(inputs.hidden)))}")
        with staged(step, self.spec.file, self.cache) as staging:
            return self._rebuild(step, inputs, staging, report)

    def _rebuild(self, step: StepSpec, inputs: Inputs, staging: Staging | None, report: StepReporter) -> StepResult:
        # With the context, the writers and the worker processes, it is a third of the start-up.
        from releasebuild.engine.run.execution import execute

        old = self.ownership.record(step.name)
        ran = execute(
            step, inputs, staging, report, self.ownership, self.digests, self.cache, self.workers, self.flags.always
        )
        result = StepResult("failed" if ran.errors else "built", report.reasons, ran.warnings, ran.errors)
        if (result := result if ran.errors else self._as_flags_want(result)).errors:
            return self._failed(step, result)
        outputs = [OutputFile(staging.path_of(file.name), file.size, file.sha256) for file in ran.files if staging]
        record = replace(self.judge.new_record(step, inputs), outputs=outputs, warnings=list(ran.warnings))
        if self.flags.locked and old is not None and (differences := record.differences(old)):
            return StepResult("out-of-date", tuple(differences), ran.warnings)
        if staging is None:
            self.ownership.put(step.name, record)
        else:
            commit = Commit(self.spec.file, step, staging, self.ownership, self.digests, report.hashing)
            commit.apply(ran.files, record, inputs.stamps, force=self.flags.force)
        self.judge.confirm(step, inputs, record)
        # The reasons are complete only now that all digests are known.
        return replace(record.result("built"), reasons=tuple(changes_since(old, record.fingerprint)) or report.reasons)

    def _as_flags_want(self, result: StepResult) -> StepResult:
        return result.strictly() if self.flags.strict else result

    def _failed(self, step: StepSpec, result: StepResult) -> StepResult:
        if (record := self.ownership.record(step.name)) is not None:
            # If the lock cannot be written, its record is of the last good build, which is still true of the files.
            with contextlib.suppress(OSError):
                self.ownership.put(step.name, Record("failed", record.output, record.outputs))
        return result

    def _with_stale(self, name: str, result: StepResult) -> StepResult:
        record = self.ownership.record(name)
        if record is None or result.status not in ("failed", "skipped"):
            return result
        paths = {file.path for file in record.outputs}
        return replace(result, stale=tuple(sorted(filter(self.ownership.places.exists, paths))))

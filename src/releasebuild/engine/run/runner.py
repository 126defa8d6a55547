"""Takes one step from its inputs to its record."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from releasebuild.api.errors import ReleaseError
from releasebuild.api.wording import listing
from releasebuild.engine.executors import Workers
from releasebuild.engine.lock.fingerprint import Fingerprint
from releasebuild.engine.lock.record import Record, temporary_lock
from releasebuild.engine.outputs.staging import Staging, discard
from releasebuild.engine.plan.inputs import Inputs, not_excluded
from releasebuild.engine.plan.survey import Survey, changes_since, entries_of, entry_changes
from releasebuild.engine.report.events import Reporter
from releasebuild.engine.report.failures import ContestedError, WorkerLostError, explain
from releasebuild.engine.report.results import OutputFile, StepResult, StepStatus
from releasebuild.engine.run.schedule import Postponed
from releasebuild.engine.run.turn import Turn
from releasebuild.spec.model import StepSpec

_STAGING = "staging"


class Runner(NamedTuple):
    survey: Survey
    workers: Workers
    reporter: Reporter
    always: bool
    force: bool
    strict: bool
    locked: bool

    def run(self, name: str, may_wait_for: Collection[str]) -> StepResult | Postponed:
        turn = Turn(self.survey.spec.steps[name], self.survey, self.reporter)
        created = turn.staging.missing_folders() if turn.staging else []
        try:
            status = self._bring_up_to_date(turn)
        except (Exception, SystemExit) as error:
            if isinstance(error, ContestedError) and error.owner in may_wait_for:
                return Postponed(error.owner)
            if not isinstance(error, WorkerLostError):
                self._discard_staging(turn, created)
            return self._fail(turn, error)
        self._discard_staging(turn, created)
        return turn.end(status)

    def skip(self, name: str, reason: str) -> StepResult:
        turn = Turn(self.survey.spec.steps[name], self.survey, self.reporter)
        turn.reasons = [reason]
        return turn.end("skipped")

    def sweep(self) -> None:
        """Remove a killed build's half-written lock, and its staging for steps that are gone or write elsewhere."""
        spec, cache = self.survey.spec, self.survey.cache
        current = {staging.location for step in spec.steps.values() if (staging := Staging.of(step, spec.file))}
        for location in cache.all(_STAGING).keys() - current:
            discard(location)
            cache.delete(_STAGING, [location])
        if os.path.lexists(temporary_lock(spec.file.lock)):
            os.unlink(temporary_lock(spec.file.lock))

    def _bring_up_to_date(self, turn: Turn) -> StepStatus:
        """Inputs, fingerprint, run, staged files, commit, lock."""
        step, survey = turn.step, self.survey
        old = survey.ledger.record(step.name)
        inputs = survey.inputs(step)
        if inputs.missing or inputs.faults:
            raise ReleaseError(*dict.fromkeys([*inputs.missing, *inputs.faults]))
        if file := not_excluded(step, inputs):
            turn.note(f"{file.path} is not excluded: `exclude` matches names, and its name is {file.name}")
        obsolete = {file.path: "is obsolete" for file in survey.ledger.former_files(step)}
        if old is not None and not (self.always or obsolete) and survey.settled.holds(step, inputs, old):
            return self._keep(turn, old)
        fingerprint, turn.reasons = survey.compare(step, inputs, turn.hashing, thorough=self.locked)
        if self.locked and (differences := turn.reasons + entry_changes(old, step)):
            turn.reasons = differences
            return "out-of-date"
        if old is not None and not turn.reasons:
            damage = {**survey.damage(old.outputs, turn.hashing), **obsolete}
            turn.reasons = [f"output {path} {how}" for path, how in damage.items()]
            if not turn.reasons and not self.always:
                return self._keep(turn, self._refreshed(step, inputs, old, fingerprint))
        turn.reasons = turn.reasons or ["-B reruns every step"]
        self.reporter.started(step.name, turn.reasons)
        return self._rebuild(turn, old, inputs)

    def _refreshed(self, step: StepSpec, inputs: Inputs, old: Record, fingerprint: Fingerprint) -> Record:
        """The record, with the changes that rerun nothing."""
        record = replace(old, fingerprint=fingerprint, entries=entries_of(step))
        if record != old:
            self.survey.ledger.put(step.name, record)
        self.survey.settled.note(step, inputs, record)
        return record

    def _keep(self, turn: Turn, record: Record) -> StepStatus:
        turn.warnings = list(record.warnings)
        if self.strict and turn.warnings:
            turn.fail_on_warnings()
            return "failed"
        return "up-to-date"

    def _rebuild(self, turn: Turn, old: Record | None, inputs: Inputs) -> StepStatus:
        # Imported here, so that a build with nothing to do does not pay for them.
        from releasebuild.engine.outputs.commit import Commit
        from releasebuild.engine.run.execution import execute

        step, staging, survey = turn.step, turn.staging, self.survey
        if inputs.hidden:
            turn.note(f"skipped hidden {listing(sorted(set(inputs.hidden)))}")
        if staging is not None:
            survey.cache.put(_STAGING, {staging.location: ""})
        files = execute(turn, inputs, survey, self.workers, recall=not self.always)
        if self.strict and turn.warnings:
            turn.fail_on_warnings()
            raise ReleaseError()
        fingerprint = survey.fingerprint(step, inputs)
        turn.reasons = changes_since(old, fingerprint) or turn.reasons  # complete, now that all digests are known
        outputs = [OutputFile(staging.path_of(file.name), file.size, file.sha256) for file in files if staging]
        record = Record("built", step.output, outputs, fingerprint, entries_of(step), turn.warnings)
        if self.locked and old is not None and (differences := _differences(old, record)):
            turn.reasons = differences
            return "out-of-date"
        if staging is None:
            survey.ledger.put(step.name, record)
        else:
            Commit(survey, step, staging, inputs.stamps, turn.hashing, self.force).apply(files, record)
        survey.settled.note(step, inputs, record)
        return "built"

    def _fail(self, turn: Turn, error: BaseException) -> StepResult:
        step, ledger = turn.step, self.survey.ledger
        turn.errors += explain(error, step.step.name, step.code, self.survey.spec.file.root)
        if (record := ledger.record(step.name)) is not None:
            # If the lock cannot be written, its record is of the last good build, which is still true of the files.
            with contextlib.suppress(OSError):
                ledger.put(step.name, Record("failed", record.output, record.outputs))
        return turn.end("failed")

    def _discard_staging(self, turn: Turn, created: list[str]) -> None:
        if turn.staging is not None and os.path.lexists(turn.staging.location):
            discard(turn.staging.location, created)
            self.survey.cache.delete(_STAGING, [turn.staging.location])


def _differences(locked: Record, built: Record) -> list[str]:
    was, now = ({output.path: output for output in record.outputs} for record in (locked, built))
    paths = sorted(path for path in was.keys() | now.keys() if was.get(path) != now.get(path))
    reasons = [f"output {path} differs from the lock" for path in paths]
    return reasons + (["warnings differ from the lock"] if locked.warnings != built.warnings else [])

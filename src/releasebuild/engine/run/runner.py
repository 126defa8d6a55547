"""Takes one step from its inputs to its record."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from releasebuild.api.errors import ReleaseError, StepError
from releasebuild.api.files import InputFile
from releasebuild.api.wording import listing
from releasebuild.engine.lock.record import Record
from releasebuild.engine.outputs.staging import Staging, discard, recover, staged
from releasebuild.engine.plan.consistency import Consistency
from releasebuild.engine.plan.inputs import Inputs
from releasebuild.engine.plan.state import State
from releasebuild.engine.plan.verdict import Verdict
from releasebuild.engine.plan.visibility import orphan_warnings
from releasebuild.engine.report.events import Reporter, StepReporter, Stopped
from releasebuild.engine.report.failures import ContestedError, explain
from releasebuild.engine.report.results import OutputFile, StepResult
from releasebuild.engine.run.invocation import Invocation
from releasebuild.engine.run.schedule import Postponed
from releasebuild.spec.model import StepSpec

if TYPE_CHECKING:
    from releasebuild.engine.run.fetching import Fetcher


class Flags(NamedTuple):
    dry_run: bool = False
    always: Collection[str] = ()
    """The steps that `-B` reruns."""
    force: bool = False
    strict: bool = False
    locked: bool = False
    update: Collection[str] = ()
    """The steps whose sources are asked whether they have moved."""


def verdict_of(
    step: StepSpec, inputs: Inputs, state: State, flags: Flags, report: StepReporter, *, thorough: bool
) -> Verdict:
    verdict = state.judge.verdict(step, inputs, report.hashing, thorough=thorough)
    if step.name not in flags.update:
        return verdict
    from releasebuild.engine.run.pins import with_source_changes

    return with_source_changes(verdict, step, state, report)


class Runner:
    def __init__(self, state: State, reporter: Reporter, flags: Flags, fetcher: Fetcher | None) -> None:
        self.state, self.reporter, self.flags, self.fetcher = state, reporter, flags, fetcher
        self.spec, self.judge, self.ownership, self.recorder = state.spec, state.judge, state.ownership, state.recorder
        self.consistency, self.stop = Consistency(state), threading.Event()

    def recover(self) -> None:
        """Tidy up after a killed build. What is rescued belongs to no step of this one, so the spec announces it."""
        for message in recover(self.state):
            self.reporter.note(self.spec.file.shown, "\n".join(message.lines()))

    def run(self, name: str, may_wait_for: Callable[[str], bool]) -> StepResult | Postponed:
        step = self.spec.steps[name]
        report = StepReporter(self.reporter, name, step.line, self.stop)
        verdict = Verdict()
        try:
            inputs = self._inputs(step, report)
            verdict = verdict_of(step, inputs, self.state, self.flags, report, thorough=self.flags.locked)
            result = self._bring_up_to_date(step, inputs, verdict, report)
        except (Stopped, KeyboardInterrupt):
            raise
        except BaseException as error:
            if isinstance(error, ContestedError) and may_wait_for(error.owner):
                return Postponed(error.owner)
            errors = explain(error, step.step.name, step.code, self.spec.file)
            result = StepResult("failed", report.reasons, errors=errors)
        record = self.ownership.record(name)
        # A step that never started, or that failed in a clone without its data, keeps its record.
        if result.status == "failed" and record is not None and report.reasons and not verdict.lacks_sources:
            # Only a failure that the stored lock would hide is worth a write that a deferred build otherwise avoids.
            now = verdict.record is not None and self.fetcher is not None and name not in self.fetcher.lacking
            # If the lock cannot be written, its record is of the last good build, which is still true of the files.
            with contextlib.suppress(OSError):
                self.recorder.put(name, record.unfinished("failed"), now=now)
        return report.finished(self._with_stale(name, result))

    def skip(self, name: str, reason: str) -> StepResult:
        report = StepReporter(self.reporter, name, self.spec.steps[name].line)
        return report.finished(self._with_stale(name, StepResult("skipped", (reason,))))

    def idle(self) -> None:
        self.recorder.catch_up()

    def _inputs(self, step: StepSpec, report: StepReporter) -> Inputs:
        inputs = self.state.resolver.inputs(step)
        if inputs.missing or inputs.faults:
            *errors, last = dict.fromkeys([*inputs.missing, *inputs.faults])
            if not (inputs.faults or last.hint or self.fetcher) and self._lacks_locked_sources(step):
                hint = "if the files are only on another machine, pass --from VERSION or --allow-missing"
                last = replace(last, hint=hint)
            raise ReleaseError(*errors, last)
        for note in inputs.notes:
            report.note(note)
        return inputs

    def _lacks_locked_sources(self, step: StepSpec) -> bool:
        record = self.ownership.record(step.name)
        if record is None or (read := record.last_read) is None:
            return False
        return not all(map(self.ownership.places.exists, (*read.sources, *(folder.path for folder in read.folders))))

    def _bring_up_to_date(self, step: StepSpec, inputs: Inputs, verdict: Verdict, report: StepReporter) -> StepResult:
        if self.flags.locked and (differences := (*verdict.changes, *verdict.unrecorded)):
            return StepResult("out-of-date", differences)
        if step.name in self.flags.always:
            verdict = verdict._replace(record=None)
        self.judge.require_known_sources(step, inputs, verdict, report.hashing)
        if verdict.lacks_sources and self.fetcher is None and not self.flags.force:
            self._require_no_fetched_part(inputs)
        self.consistency.admit(step, inputs, report.hashing)
        if verdict.record is not None:
            self.recorder.put(step.name, verdict.record)
            self.judge.confirm(step, inputs, verdict.record)
            if (staging := Staging.of(step, self.spec.file)) and os.path.lexists(staging.location):
                discard(staging.location)
            return self._judged(verdict.record.result("up-to-date"), inputs)
        report.started(verdict.reasons or ["-B reruns every step"])
        if inputs.hidden:
            report.note(f"skipped hidden {listing(sorted(set(inputs.hidden)))}")

        def fetch(files: Iterable[InputFile]) -> None:
            if self.fetcher is not None:
                self.fetcher.fetch(files, report)

        with staged(step, self.spec.file, self.state.cache) as staging:
            return self._rebuild(Invocation(step, self.spec.file, inputs, staging, report, fetch))

    def _require_no_fetched_part(self, inputs: Inputs) -> None:
        """A folder that `--from` has filled in part looks like one whose other files were deleted."""
        for path in sorted(inputs.stamps.keys() & self.ownership.written.fetched_sources()):
            hint = "pass --allow-missing or --from again. If you deleted the others on purpose, pass --force"
            raise StepError("was fetched by an earlier build, and other sources are still absent", file=path, hint=hint)

    def _rebuild(self, call: Invocation) -> StepResult:
        """Run the step, and commit its files and its record unless something speaks against them."""
        # With the context, the writers and the worker processes, these are a third of the start-up.
        from releasebuild.engine.outputs.commit import Commit
        from releasebuild.engine.run.execution import execute
        from releasebuild.engine.run.learning import Learner
        from releasebuild.engine.run.pins import StepRemote

        step, _, inputs, staging, report, _ = call
        old, learner = (
            self.ownership.record(step.name),
            Learner(call, self.state, afresh=step.name in self.flags.always),
        )
        remote = StepRemote(step, self.state, report.running, running=True, update=step.name in self.flags.update)
        run = execute(call, self.state, learner, remote, afresh=step.name in self.flags.always)
        if run.errors:
            return StepResult("failed", report.reasons, run.warnings, run.errors)
        files = {staging.path_of(file.name): file for file in run.files if staging}
        outputs = [OutputFile(path, file.size, file.sha256) for path, file in files.items()]
        executable = frozenset(path for path, file in files.items() if file.executable)
        made = Record(
            "built", step.output, outputs, warnings=list(run.warnings), executable=executable, pin=remote.saved
        )
        record, changes = self.judge.record(step, inputs, made, learner.to_lock)
        result = self._judged(replace(record.result("built"), reasons=tuple(changes) or report.reasons), inputs)
        if result.errors:
            return result
        if self.flags.locked and old and (differences := made.differences(old)):
            from releasebuild.engine.outputs.differing import keep_differing

            for note in keep_differing(step.file_name, files, old, staging, self.state) if staging else ():
                report.note(note)
            return StepResult("out-of-date", tuple(differences), run.warnings)
        if staging is None:
            self.recorder.put(step.name, record)
        else:
            Commit(self.state, step, staging, report.hashing, force=self.flags.force).apply(
                run.files, record, inputs.stamps
            )
            discard(staging.scratch)
        self.judge.confirm(step, inputs, record)
        return result

    def _judged(self, result: StepResult, inputs: Inputs) -> StepResult:
        orphans = orphan_warnings(inputs.orphans, {file.path for file in result.outputs} if inputs.orphans else ())
        result = replace(result, warnings=(*result.warnings, *orphans))
        return result.strictly() if self.flags.strict else result

    def _with_stale(self, name: str, result: StepResult) -> StepResult:
        record = self.ownership.record(name)
        if record is None or result.status not in ("failed", "skipped"):
            return result
        paths = {file.path for file in record.outputs}
        return replace(result, stale=tuple(sorted(filter(self.ownership.places.exists, paths))))

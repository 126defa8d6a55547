"""Takes a step from its inputs to its verdict, and in a build on to its record."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from releasebuild.api.errors import Message, ReleaseError, StepError
from releasebuild.api.pins import PinnedStep
from releasebuild.api.wording import listing
from releasebuild.engine.files.stamps import Stamp
from releasebuild.engine.outputs.staging import Staging, discard, staged
from releasebuild.engine.plan.inputs import Inputs
from releasebuild.engine.plan.state import State
from releasebuild.engine.plan.verdict import Verdict
from releasebuild.engine.plan.visibility import orphan_warnings
from releasebuild.engine.report.events import Meter, Reporter, StepReporter, Stopped
from releasebuild.engine.report.failures import ContestedError, explain
from releasebuild.engine.report.results import Result, StepResult
from releasebuild.engine.run.invocation import Invocation
from releasebuild.spec.model import StepSpec

if TYPE_CHECKING:
    from releasebuild.engine.run.fetching import Fetcher


class Postponed(NamedTuple):
    """The step asks for another turn after this one has had its own."""

    after: str


class Runner:
    def __init__(self, state: State, reporter: Reporter, fetcher: Fetcher | None) -> None:
        self.state, self.reporter, self.fetcher = state, reporter, fetcher
        self.spec, self.flags, self.ownership = state.spec, state.flags, state.ownership
        self.stop = threading.Event()
        self._seen: dict[str, Stamp] = {}
        self._mutex = threading.Lock()

    def run(self, name: str, may_wait_for: Callable[[str], bool]) -> StepResult | Postponed:
        step = self.spec.steps[name]
        report = StepReporter(self.reporter, name, step.line, self.stop)
        verdict = Verdict()
        try:
            inputs = self._inputs(step, report)
            verdict = _verdict(step, inputs, self.state, report, thorough=self.flags.locked)
            call = Invocation(step, self.state, inputs, Staging.of(step, self.spec.file), report, self.fetcher)
            result = self._bring_up_to_date(call, verdict)
        except (Stopped, KeyboardInterrupt):
            raise
        except BaseException as error:
            if isinstance(error, ContestedError) and may_wait_for(error.owner):
                return Postponed(error.owner)
            errors = explain(error, step.step.name, step.code, self.spec.file)
            result = StepResult("failed", report.reasons, errors=errors)
        record = self.ownership.record(name)
        # A step keeps its record if it never started, or if it could not get the files that the record is true of.
        same_pin = isinstance(step.step, PinnedStep) and not verdict.changes
        lacks_files = verdict.lacks_sources or (same_pin and verdict.damage)
        if result.status == "failed" and record is not None and report.reasons and not lacks_files:
            # Only a failure that the stored lock would hide is worth a write that a deferred build otherwise avoids.
            now = verdict.record is not None and self.fetcher is not None and name not in self.fetcher.lacking
            # If the lock cannot be written, its record is of the last good build, which is still true of the files.
            with contextlib.suppress(OSError):
                self.state.recorder.put(name, record.unfinished("failed"), now=now)
        return report.finished(self._with_stale(name, result))

    def skip(self, name: str, reason: str) -> StepResult:
        report = StepReporter(self.reporter, name, self.spec.steps[name].line)
        return report.finished(self._with_stale(name, StepResult("skipped", (reason,))))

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

    def _bring_up_to_date(self, call: Invocation, verdict: Verdict) -> StepResult:
        step, state, inputs, staging, report, _ = call
        if self.flags.locked and (differences := (*verdict.changes, *verdict.unrecorded)):
            return StepResult("out-of-date", differences)
        if call.afresh:
            verdict = verdict._replace(record=None)
        state.judge.require_known_sources(step, inputs, verdict, report.hashing)
        if (verdict.changes or verdict.lacks_sources) and not self.flags.force:
            self._check_fetched_sources(call, verdict)
        if self._has_moved(inputs):
            require_still_true(state, sorted(state.graph.ancestors(step.name)), report.hashing)
        if verdict.record is not None:
            state.recorder.put(step.name, verdict.record)
            state.judge.confirm(step, inputs, verdict.record)
            if staging and os.path.lexists(staging.location):
                discard(staging.location)
            return call.judged(verdict.record.result("up-to-date"))
        report.started(verdict.reasons or ["-B reruns every step"])
        if inputs.hidden:
            report.note(f"skipped hidden {listing(sorted(set(inputs.hidden)))}")
        # With the context, the writers and the worker processes, it is a third of the start-up.
        from releasebuild.engine.run.execution import rebuild

        with staged(staging, state) if staging else contextlib.nullcontext():
            return rebuild(call)

    def _has_moved(self, inputs: Inputs) -> bool:
        """Whether a file has changed since an earlier step of this build saw it."""
        if len(self.spec.steps) == 1:
            return False
        with self._mutex:
            return any(self._seen.setdefault(path, stamp) != stamp for path, stamp in inputs.stamps.items())

    def _check_fetched_sources(self, call: Invocation, verdict: Verdict) -> None:
        """What `--from` once fetched stays on the disk, and must not pass for a change that the user has made."""
        fetched, stamps = self.ownership.written.fetched_sources(), call.inputs.stamps
        if not (paths := sorted(path for path in fetched if path in stamps and not stamps[path].locked_digest)):
            return
        if verdict.lacks_sources and self.fetcher is None:  # the rest of its folder would count as deleted
            hint = "pass --allow-missing or --from again. If you deleted the others on purpose, pass --force"
            message = "was fetched by an earlier build, and other sources are still absent"
            raise StepError(message, file=paths[0], hint=hint)
        read = (record.last_read for record in self.state.recorder.file.lock.steps.values())
        locked = {(file.path, file.sha256) for each in read if each for file in each.files}
        for path in paths:
            if (path, fetched[path]) not in locked and call.digest(path, stamps[path]) == fetched[path]:
                hint = "delete it, and pass --from again. To build with this version of it, pass --force"
                raise StepError("was fetched for an older lock, and is out of date", file=path, hint=hint)

    def _with_stale(self, name: str, result: StepResult) -> StepResult:
        record = self.ownership.record(name)
        if record is None or result.status not in ("failed", "skipped"):
            return result
        paths = {file.path for file in record.outputs}
        return replace(result, stale=tuple(sorted(filter(self.ownership.places.exists, paths))))


def survey(state: State, names: Iterable[str], reporter: Reporter) -> Result:
    """What a build with the state's flags would find. It fails only if an input is known to be bad."""
    results: dict[str, StepResult] = {}
    flags, bad_input = state.flags, False
    for step in map(state.spec.steps.__getitem__, names):
        report, inputs = StepReporter(reporter, step.name, step.line), state.resolver.inputs(step)
        errors, warnings = tuple(inputs.faults), orphan_warnings(inputs.orphans)
        try:
            verdict = _verdict(step, inputs, state, report, thorough=True)
            if flags.dry_run:
                state.judge.require_known_sources(step, inputs, verdict, report.hashing)
        except Exception as error:
            verdict, errors = Verdict(), errors + explain(error, step.step.name, step.code, state.spec.file)
        before = [name for name in state.graph.before[step.name] if results[name].status != "up-to-date"]
        waits = [f"comes after {name}, which is not up to date" for name in before]
        reasons = [*verdict.reasons, *(verdict.unrecorded if flags.locked else ())]
        if flags.dry_run:
            errors += () if waits else tuple(inputs.missing)  # a step that would run first may write it
            reasons = reasons + waits or (["-B reruns every step"] if step.name in flags.always else [])
        else:
            reasons = reasons + [f"input {message}" for message in inputs.missing] or waits
        if errors:
            result, bad_input = StepResult("failed", tuple(reasons), errors=errors), True
        elif reasons or verdict.record is None:
            result = StepResult("out-of-date", tuple(reasons), warnings, inputs=tuple(sorted(inputs.stamps)))
        else:
            result = replace(verdict.record.result("up-to-date"), warnings=(*verdict.record.warnings, *warnings))
        results[step.name] = report.finished(result.strictly() if flags.strict else result)
    return Result("failed" if bad_input else "ok", state.recorder.header_errors() if flags.locked else (), results)


def require_still_true(state: State, names: Iterable[str], meter: Meter) -> None:
    """Steps that have had their turn must still pass `check`, so no gate passes one file while another is packed."""
    errors = []
    for step in map(state.spec.steps.__getitem__, names):
        inputs = state.resolver.inputs(step)
        reasons = [f"input {message}" for message in (*inputs.missing, *inputs.faults)]
        if reasons := reasons or state.judge.verdict(step, inputs, meter, thorough=True).reasons:
            hint = "build again when nothing else writes there. If a step writes there, exclude its files"
            errors.append(Message(f"{step.name}: its files changed during the build: {listing(reasons, 4)}", hint=hint))
    if errors:
        raise ReleaseError(*errors)


def _verdict(step: StepSpec, inputs: Inputs, state: State, report: StepReporter, *, thorough: bool) -> Verdict:
    """A source that has moved since it was pinned is one more reason to run."""
    verdict = state.judge.verdict(step, inputs, report.hashing, thorough=thorough)
    if step.name in state.flags.update and isinstance(step.step, PinnedStep) and state.ownership.pin(step):
        from releasebuild.engine.run.fetching import StepRemote

        if changes := list(step.step.changes(StepRemote(step, state, report.fetching))):
            return verdict._replace(changes=[*changes, *verdict.changes], record=None)
        report.note(f"{step.step.origin} has not changed")
    return verdict

"""`releasebuild check`, `rb.check` and the dry run: verdicts with no step run."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import closing

from releasebuild.api.errors import ReleaseError
from releasebuild.engine.executors import open_workers
from releasebuild.engine.plan.absent import Absentees
from releasebuild.engine.plan.inputs import Inputs
from releasebuild.engine.plan.order import Graph
from releasebuild.engine.plan.survey import Survey, changes_since, entry_changes
from releasebuild.engine.report.events import Reporter
from releasebuild.engine.report.failures import explain
from releasebuild.engine.report.results import Result, Status, StepResult
from releasebuild.engine.run.turn import Turn
from releasebuild.spec.load import DEFAULT_SPEC, load_spec


def check(
    spec_path: str | os.PathLike[str] = DEFAULT_SPEC,
    *,
    vars: Mapping[str, str] | None = None,
    allow_missing: bool = False,
    against: str | None = None,
    strict: bool = False,
    rehash: bool = False,
    jobs: int | None = None,
    reporter: Reporter | None = None,
) -> Result:
    """Say whether spec, lock and files agree. The keywords are the command's flags, with `vars` for `--set`."""
    try:
        spec = load_spec(spec_path, vars)
        graph = Graph.of(spec)
        with (
            closing(open_workers(spec, jobs, None)) as workers,
            Survey.open(spec, graph, workers, write_lock=False, rehash=rehash) as survey,
        ):
            errors = survey.ledger.header_errors()
            if against is not None:
                from releasebuild.engine.lock.history import unversioned_changes

                errors += unversioned_changes(spec, survey.ledger.stored, against)
            absentees = Absentees(survey) if allow_missing else None
            results: dict[str, StepResult] = {}
            for name in graph.before:
                turn = Turn(spec.steps[name], survey, reporter or Reporter())
                results[name] = _check_step(turn, survey, results, absentees, strict=strict)
            unseen = tuple(sorted(absentees.unseen)) if absentees else ()
            return Result(_worst(results, "out-of-date" if errors else "ok"), errors, results, unseen=unseen)
    except (ReleaseError, OSError) as error:
        return Result.of_error(error)


def preview(survey: Survey, names: Sequence[str], reporter: Reporter, *, always: bool) -> Result:
    """What a build would run, and why. That is an answer, not a failure, unless an input is already known to be bad."""
    results: dict[str, StepResult] = {}
    for name in names:
        turn = Turn(survey.spec.steps[name], survey, reporter)
        inputs = survey.inputs(turn.step)
        waits = _waits(turn, survey, results)
        # What is missing now may be written by a step that would run first.
        turn.errors = inputs.faults + ([] if waits else inputs.missing)
        _find_reasons(turn, survey, inputs, None)
        turn.reasons = turn.reasons + waits or (["-B reruns every step"] if always else [])
        results[name] = _verdict(turn, survey, inputs, strict=False)
    leftovers = tuple(leftover.path for leftover in survey.ledger.leftovers())
    return Result("failed" if _worst(results, "ok") == "failed" else "ok", (), results, leftovers)


def _check_step(
    turn: Turn, survey: Survey, results: Mapping[str, StepResult], absentees: Absentees | None, *, strict: bool
) -> StepResult:
    inputs = survey.inputs(turn.step)
    turn.errors = inputs.faults
    _find_reasons(turn, survey, inputs, absentees)
    turn.reasons += entry_changes(survey.ledger.record(turn.step.name), turn.step)
    missing = inputs.missing if absentees is None else absentees.unexplained(turn.step, inputs.missing)
    turn.reasons += [f"input {message}" for message in missing]
    turn.reasons = turn.reasons or _waits(turn, survey, results)
    return _verdict(turn, survey, inputs, strict=strict)


def _find_reasons(turn: Turn, survey: Survey, inputs: Inputs, absentees: Absentees | None) -> None:
    record = survey.ledger.record(turn.step.name)
    try:
        fingerprint, turn.reasons = survey.compare(turn.step, inputs, turn.hashing, thorough=True)
        damage = survey.damage(record.outputs if record and record.fingerprint else (), turn.hashing)
    except (ReleaseError, OSError) as error:
        turn.errors += explain(error, turn.step.step.name, turn.step.code, survey.spec.file.root)
        return
    if absentees is not None:
        turn.reasons = changes_since(record, absentees.complete(turn.step, fingerprint))
        turn.reasons += absentees.disagreements(turn.step)
        damage = absentees.excuse(damage)
    turn.reasons += [f"output {path} {how}" for path, how in damage.items()]


def _waits(turn: Turn, survey: Survey, results: Mapping[str, StepResult]) -> list[str]:
    before = [name for name in survey.graph.before[turn.step.name] if results[name].status != "up-to-date"]
    return [f"comes after {name}, which is not up to date" for name in before]


def _verdict(turn: Turn, survey: Survey, inputs: Inputs, *, strict: bool) -> StepResult:
    record = survey.ledger.record(turn.step.name)
    turn.warnings = list(record.warnings) if record and not turn.reasons else []
    if strict:
        turn.fail_on_warnings()
    if turn.errors:
        return turn.end("failed")
    return turn.end("out-of-date", sorted(inputs.stamps)) if turn.reasons else turn.end("up-to-date")


def _worst(results: Mapping[str, StepResult], otherwise: Status) -> Status:
    statuses = {result.status for result in results.values()}
    return "failed" if "failed" in statuses else "out-of-date" if "out-of-date" in statuses else otherwise

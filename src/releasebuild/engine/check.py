"""`releasebuild check`, `rb.check` and the dry run: verdicts with no step run."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from releasebuild.api.errors import ReleaseError
from releasebuild.engine.executors import open_workers
from releasebuild.engine.executors.workers import Workers
from releasebuild.engine.lock.history import unversioned_changes
from releasebuild.engine.plan.absent import AbsentFiles
from releasebuild.engine.plan.inputs import Inputs, Resolver
from releasebuild.engine.plan.order import Graph
from releasebuild.engine.plan.verdict import Judge, Verdict
from releasebuild.engine.plan.visibility import orphan_warnings
from releasebuild.engine.report.events import Reporter, StepReporter
from releasebuild.engine.report.failures import explain
from releasebuild.engine.report.results import Result, StepResult, worst
from releasebuild.engine.state import open_state
from releasebuild.spec.load import DEFAULT_SPEC, load_spec
from releasebuild.spec.model import Spec, StepSpec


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
        return check_spec(
            spec,
            allow_missing=allow_missing,
            against=against,
            strict=strict,
            rehash=rehash,
            jobs=jobs,
            reporter=reporter,
        )
    except (ReleaseError, OSError) as error:
        return Result.of_error(error)


def check_spec(
    spec: Spec,
    *,
    allow_missing: bool = False,
    against: str | None = None,
    strict: bool = False,
    rehash: bool = False,
    jobs: int | None = None,
    reporter: Reporter | None = None,
) -> Result:
    """`check` for a spec that is loaded. It raises what belongs to no step, such as a lock that cannot be read."""
    graph = Graph.of(spec)
    with (
        closing(open_workers(spec, jobs)) as workers,
        open_state(spec, workers, write_lock=False, rehash=rehash) as (cache, digests, ownership),
    ):
        errors = ownership.header_errors()
        if against is not None:
            errors += unversioned_changes(spec, ownership.file.lock, against)
        resolver, judge = Resolver(spec, graph, ownership), Judge(graph, ownership, digests, cache, rehash=rehash)
        absent = AbsentFiles(spec, graph, ownership) if allow_missing else None
        results: dict[str, StepResult] = {}
        for step in map(spec.steps.__getitem__, graph.before):
            report = StepReporter(reporter or Reporter(), step.name, step.line)
            inputs = resolver.inputs(step)
            verdict, result = _judged(spec, judge, step, inputs, report, absent)
            # Entries that match nothing here are in order as long as they are the ones that were locked.
            missing = inputs.missing if absent is None or verdict.unrecorded else absent.unexplained(step, inputs)
            reasons = [*verdict.reasons, *verdict.unrecorded, *(f"input {message}" for message in missing)]
            result = _with_reasons(result, reasons or _waits(graph, step, results), inputs)
            results[step.name] = report.finished(result.strictly() if strict else result)
        unseen = tuple(sorted(absent.unseen)) if absent else ()
        return Result(worst(results, "out-of-date" if errors else "ok"), errors, results, unseen=unseen)


def preview(
    spec: Spec, graph: Graph, names: Sequence[str], workers: Workers, reporter: Reporter, *, always: bool, rehash: bool
) -> Result:
    """What a build would run, and why. That is an answer, not a failure, unless an input is already known to be bad."""
    with open_state(spec, workers, write_lock=False, rehash=rehash) as (cache, digests, ownership):
        resolver, judge = Resolver(spec, graph, ownership), Judge(graph, ownership, digests, cache, rehash=rehash)
        results: dict[str, StepResult] = {}
        for step in map(spec.steps.__getitem__, names):
            report = StepReporter(reporter, step.name, step.line)
            inputs, waits = resolver.inputs(step), _waits(graph, step, results)
            verdict, result = _judged(spec, judge, step, inputs, report, None)
            if inputs.missing and not waits:  # or else a step that would run first may write it
                result = replace(result, status="failed", errors=(*result.errors, *inputs.missing), outputs=())
            reasons = verdict.reasons + waits or (["-B reruns every step"] if always else [])
            results[step.name] = report.finished(_with_reasons(result, reasons, inputs))
        leftovers = tuple(leftover.path for leftover in ownership.leftovers())
        return Result("failed" if worst(results) == "failed" else "ok", (), results, leftovers)


def _judged(
    spec: Spec, judge: Judge, step: StepSpec, inputs: Inputs, report: StepReporter, absent: AbsentFiles | None
) -> tuple[Verdict, StepResult]:
    """The verdict, and the step's result unless there are reasons to run it."""
    errors = tuple(inputs.faults)
    try:
        verdict = judge.verdict(step, inputs, report.hashing, thorough=True, absent=absent)
    except (ReleaseError, OSError) as error:
        verdict, errors = Verdict(), errors + explain(error, step.step.name, step.code, spec.file)
    if errors or verdict.record is None:
        return verdict, StepResult("failed" if errors else "out-of-date", errors=errors)
    result = verdict.record.result("up-to-date")
    return verdict, replace(result, warnings=(*result.warnings, *orphan_warnings(inputs.orphans)))


def _with_reasons(result: StepResult, reasons: Sequence[str], inputs: Inputs) -> StepResult:
    if result.status == "failed" or not reasons:
        return replace(result, reasons=tuple(reasons))
    return StepResult(
        "out-of-date", tuple(reasons), orphan_warnings(inputs.orphans), inputs=tuple(sorted(inputs.stamps))
    )


def _waits(graph: Graph, step: StepSpec, results: Mapping[str, StepResult]) -> list[str]:
    before = [name for name in graph.before[step.name] if results[name].status != "up-to-date"]
    return [f"comes after {name}, which is not up to date" for name in before]

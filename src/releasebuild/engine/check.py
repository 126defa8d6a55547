"""`releasebuild check`, `rb.check` and the dry run: verdicts with no step run."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from releasebuild.api.errors import ReleaseError
from releasebuild.engine.lock.history import unversioned_changes
from releasebuild.engine.plan.state import State, open_state
from releasebuild.engine.plan.verdict import Verdict
from releasebuild.engine.plan.visibility import orphan_warnings
from releasebuild.engine.report.events import Reporter, StepReporter
from releasebuild.engine.report.failures import explain
from releasebuild.engine.report.results import Result, StepResult, worst
from releasebuild.engine.run.runner import Flags, verdict_of
from releasebuild.spec.load import DEFAULT_SPEC, load_spec
from releasebuild.spec.model import Spec


def check(
    spec_path: str | os.PathLike[str] = DEFAULT_SPEC,
    *,
    vars: Mapping[str, str] | None = None,
    allow_missing: bool = False,
    against: str | None = None,
    strict: bool = False,
    rehash: bool = False,
    remote: bool = False,
    jobs: int | None = None,
    reporter: Reporter | None = None,
) -> Result:
    """Say whether spec, lock and files agree. The keywords are the command's flags, with `vars` for `--set`."""
    flags: dict[str, Any] = {"allow_missing": allow_missing, "against": against, "strict": strict, "rehash": rehash}
    try:
        return check_spec(load_spec(spec_path, vars), remote=remote, jobs=jobs, reporter=reporter, **flags)
    except (ReleaseError, OSError) as error:
        return Result.of_error(error)


def check_spec(
    spec: Spec,
    *,
    allow_missing: bool = False,
    against: str | None = None,
    strict: bool = False,
    rehash: bool = False,
    remote: bool = False,
    jobs: int | None = None,
    reporter: Reporter | None = None,
) -> Result:
    """`check` for a spec that is loaded. It raises what belongs to no step, such as a lock that cannot be read."""
    with open_state(spec, exclusive=False, jobs=jobs, rehash=rehash, allow_missing=allow_missing) as state:
        errors = () if against is None else unversioned_changes(spec, state.recorder.file.lock, against)
        flags = Flags(strict=strict, locked=True, update=spec.steps if remote else ())
        found = survey(state, state.graph.before, reporter or Reporter(), flags)
        errors, unseen = found.errors + errors, state.absent.unseen(spec.steps) if state.absent else ()
        return Result(worst(found.steps, "out-of-date" if errors else "ok"), errors, found.steps, unseen=unseen)


def survey(state: State, names: Iterable[str], reporter: Reporter, flags: Flags) -> Result:
    """What a build with these flags would find. It fails only if an input is known to be bad."""
    results: dict[str, StepResult] = {}
    bad_input = False
    for step in map(state.spec.steps.__getitem__, names):
        report, inputs = StepReporter(reporter, step.name, step.line), state.resolver.inputs(step)
        errors, warnings = tuple(inputs.faults), orphan_warnings(inputs.orphans)
        try:
            verdict = verdict_of(step, inputs, state, flags, report, thorough=True)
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

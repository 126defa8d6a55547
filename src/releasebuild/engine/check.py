"""`releasebuild check` and `rb.check`: verdicts with no step run."""

import os
from collections.abc import Mapping

from releasebuild.api.errors import ReleaseError
from releasebuild.engine.lock.history import unversioned_changes
from releasebuild.engine.plan.state import Flags, open_state
from releasebuild.engine.report.events import Reporter
from releasebuild.engine.report.results import Result, worst
from releasebuild.engine.run.runner import survey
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
    try:
        spec = load_spec(spec_path, vars)
        flags = Flags(jobs, rehash=rehash, strict=strict, allow_missing=allow_missing)
        return _check(spec, flags._replace(update=spec.steps) if remote else flags, against, reporter)
    except (ReleaseError, OSError) as error:
        return Result.of_error(error)


def check_spec(spec: Spec, *, allow_missing: bool, jobs: int | None = None, reporter: Reporter | None = None) -> Result:
    """`check` for a spec that is loaded. It raises what belongs to no step, such as a lock that cannot be read."""
    return _check(spec, Flags(jobs, allow_missing=allow_missing), None, reporter)


def _check(spec: Spec, flags: Flags, against: str | None, reporter: Reporter | None) -> Result:
    with open_state(spec, flags._replace(locked=True), exclusive=False) as state:
        errors = () if against is None else unversioned_changes(spec, state.recorder.file.lock, against)
        found = survey(state, state.graph.before, reporter or Reporter())
        errors, unseen = found.errors + errors, state.absent.unseen(spec.steps) if state.absent else ()
        return Result(worst(found.steps, "out-of-date" if errors else "ok"), errors, found.steps, unseen=unseen)

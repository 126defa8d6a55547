"""`releasebuild build`, and `rb.build`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Mapping
from contextlib import closing

from releasebuild.api.errors import ReleaseError
from releasebuild.engine.cache.mutex import only_build
from releasebuild.engine.executors import open_workers
from releasebuild.engine.plan.order import Graph
from releasebuild.engine.plan.survey import Survey
from releasebuild.engine.report.events import Reporter
from releasebuild.engine.report.results import Result, StepResult, messages_of
from releasebuild.engine.run.runner import Runner
from releasebuild.engine.run.schedule import Schedule
from releasebuild.spec.load import DEFAULT_SPEC, load_spec


def build(
    spec_path: str | os.PathLike[str] = DEFAULT_SPEC,
    steps: Collection[str] = (),
    *,
    vars: Mapping[str, str] | None = None,
    jobs: int | None = None,
    keep_going: bool = False,
    dry_run: bool = False,
    always: bool = False,
    force: bool = False,
    rehash: bool = False,
    strict: bool = False,
    locked: bool = False,
    executor: str | None = None,
    reporter: Reporter | None = None,
) -> Result:
    """Build what is out of date: every step, or these and their predecessors.

    The keywords are the command's flags, with `vars` for `--set` and `always` for `-B`. Nothing is printed, and a
    bad spec or a failed step is in the result, not raised.
    """
    reporter = reporter or Reporter()
    try:
        spec = load_spec(spec_path, vars)
        graph = Graph.of(spec)
        names = graph.select([steps] if isinstance(steps, str) else steps)
        with contextlib.ExitStack() as stack:
            if not dry_run:
                stack.enter_context(only_build(spec.file))
            workers = stack.enter_context(closing(open_workers(spec, jobs, executor)))
            write_lock = not (locked or dry_run)
            survey = stack.enter_context(Survey.open(spec, graph, workers, write_lock=write_lock, rehash=rehash))
            if dry_run:
                from releasebuild.engine.check import preview

                return preview(survey, names, reporter, always=always)
            runner = Runner(survey, workers, reporter, always=always, force=force, strict=strict, locked=locked)
            runner.sweep()
            results = Schedule(graph, names, runner, jobs=workers.jobs, keep_going=keep_going).run(survey.stop)
            return _conclude(survey, results, locked=locked)
    except (ReleaseError, OSError) as error:
        return Result.of_error(error)


def _conclude(survey: Survey, results: Mapping[str, StepResult], *, locked: bool) -> Result:
    statuses = {result.status for result in results.values()}
    leftovers = tuple(dict.fromkeys(leftover.path for leftover in survey.ledger.leftovers()))
    try:
        survey.ledger.save()
    except OSError as error:
        return Result("failed", messages_of(error), results, leftovers)
    survey.settled.save()
    if "failed" in statuses:
        return Result("failed", (), results, leftovers)
    errors = survey.ledger.header_errors() if locked else ()
    if errors or "out-of-date" in statuses:
        return Result("out-of-date", errors, results, leftovers)
    if len(results) == len(survey.spec.steps):
        survey.digests.forget_unused()
    return Result("ok", (), results, leftovers)

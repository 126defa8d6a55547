"""`releasebuild build`, and `rb.build`."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Mapping
from contextlib import closing

from releasebuild.api.errors import Message, ReleaseError
from releasebuild.engine.cache.mutex import only_build
from releasebuild.engine.executors import open_workers
from releasebuild.engine.lock.ownership import Ownership
from releasebuild.engine.plan.consistency import Consistency
from releasebuild.engine.plan.inputs import Resolver
from releasebuild.engine.plan.order import Graph
from releasebuild.engine.plan.verdict import Judge
from releasebuild.engine.report.events import Meter, Reporter
from releasebuild.engine.report.results import Result, StepResult, messages_of, worst
from releasebuild.engine.run.runner import Flags, Runner
from releasebuild.engine.run.schedule import Schedule
from releasebuild.engine.state import open_state
from releasebuild.spec.load import DEFAULT_SPEC, load_spec


def build(
    spec_path: str | os.PathLike[str] = DEFAULT_SPEC,
    steps: Iterable[str] = (),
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
        names = graph.select(spec.select_steps([steps] if isinstance(steps, str) else list(steps)))
        if dry_run:
            from releasebuild.engine.check import preview

            with closing(open_workers(spec, jobs, executor)) as workers:
                return preview(spec, graph, names, workers, reporter, always=always, rehash=rehash)
        with (
            only_build(spec.file),
            closing(open_workers(spec, jobs, executor)) as workers,
            open_state(spec, workers, write_lock=not locked, rehash=rehash) as (cache, digests, ownership),
        ):
            resolver = Resolver(spec, graph, ownership)
            judge = Judge(graph, ownership, digests, cache, rehash=rehash)
            consistency, stop = Consistency(spec, graph, resolver, judge), threading.Event()
            runner = Runner(
                spec=spec,
                resolver=resolver,
                judge=judge,
                consistency=consistency,
                ownership=ownership,
                digests=digests,
                cache=cache,
                workers=workers,
                reporter=reporter,
                stop=stop,
                flags=Flags(always=always, force=force, strict=strict, locked=locked),
            )
            runner.recover()
            try:
                results = Schedule(graph, names, runner, jobs=workers.jobs, keep_going=keep_going).run(stop)
            except KeyboardInterrupt:
                ownership.catch_up(now=True)
                raise
            result = _conclude(ownership, consistency, results, locked=locked)
            judge.save()
            if result.status == "ok" and len(results) == len(spec.steps):
                digests.forget_unused()
            return result
    except (ReleaseError, OSError) as error:
        return Result.of_error(error)


def _conclude(
    ownership: Ownership, consistency: Consistency, results: Mapping[str, StepResult], locked: bool
) -> Result:
    leftovers = tuple(dict.fromkeys(leftover.path for leftover in ownership.leftovers()))
    errors: tuple[Message, ...] = ()
    try:
        ownership.save(complete=worst(results) == "ok")
        # Where nothing ran, every step has just been found true of the one lock.
        if worst(results) == "ok" and any(result.status == "built" for result in results.values()):
            errors = tuple(consistency.errors(results, Meter.silent()))
    except (ReleaseError, OSError) as error:
        errors = messages_of(error)
    if errors:
        return Result("failed", errors, results, leftovers)
    errors = ownership.header_errors() if locked and worst(results) != "failed" else ()
    return Result(worst(results, "out-of-date" if errors else "ok"), errors, results, leftovers)

"""`releasebuild build`, and `rb.build`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from releasebuild.api.errors import Message, ReleaseError
from releasebuild.engine.plan.state import State, open_state
from releasebuild.engine.report.events import Meter, Reporter
from releasebuild.engine.report.results import Result, messages_of, worst
from releasebuild.engine.run.runner import Flags, Runner
from releasebuild.engine.run.schedule import Schedule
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
        wanted = spec.select_steps([steps] if isinstance(steps, str) else list(steps))
        flags = Flags(dry_run=dry_run, always=always, force=force, strict=strict, locked=locked)
        with open_state(
            spec, exclusive=not dry_run, write_lock=not (dry_run or locked), jobs=jobs, executor=executor, rehash=rehash
        ) as state:
            names = state.graph.select(wanted)
            if dry_run:
                from releasebuild.engine.check import survey

                result = survey(state, names, reporter, flags)
            else:
                result = _run_steps(state, names, Runner(state, reporter, flags), keep_going=keep_going)
            return replace(result, leftovers=tuple(dict.fromkeys(old.path for old in state.ownership.leftovers())))
    except (ReleaseError, OSError) as error:
        return Result.of_error(error)


def _run_steps(state: State, names: Sequence[str], runner: Runner, *, keep_going: bool) -> Result:
    runner.recover()
    try:
        results = Schedule(state.graph, names, runner, jobs=state.workers.jobs, keep_going=keep_going).run(runner.stop)
    except KeyboardInterrupt:
        state.recorder.catch_up(now=True)
        raise
    errors: tuple[Message, ...] = ()
    try:
        state.recorder.save(complete=worst(results) == "ok")
        # Where nothing ran, every step has just been found true of the one lock.
        if worst(results) == "ok" and any(result.status == "built" for result in results.values()):
            errors = tuple(runner.consistency.errors(results, Meter.silent()))
    except (ReleaseError, OSError) as error:
        errors = messages_of(error)
    state.judge.save()
    if errors or worst(results) == "failed":
        return Result("failed", errors, results)
    if worst(results) == "ok" and len(results) == len(state.spec.steps):
        state.digests.forget_unused()
    errors = state.recorder.header_errors() if runner.flags.locked else ()
    return Result(worst(results, "out-of-date" if errors else "ok"), errors, results)

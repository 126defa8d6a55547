"""`releasebuild build`, and `rb.build`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from releasebuild.api.errors import InvalidError, Message, ReleaseError
from releasebuild.engine.outputs.staging import recover
from releasebuild.engine.plan.state import Flags, State, open_state
from releasebuild.engine.report.events import SILENT, Reporter
from releasebuild.engine.report.failures import save_failures
from releasebuild.engine.report.results import Result, StepResult, messages_of, worst
from releasebuild.engine.run.runner import Runner, require_still_true, survey
from releasebuild.engine.run.schedule import Schedule
from releasebuild.spec.load import DEFAULT_SPEC, load_spec

if TYPE_CHECKING:
    from releasebuild.engine.run.fetching import Fetcher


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
    allow_missing: bool = False,
    from_: str | Iterable[str] = (),
    update: bool | str | Iterable[str] = False,
    executor: str | None = None,
    reporter: Reporter | None = None,
) -> Result:
    """Build what is out of date: every step, or these and their predecessors.

    The keywords are the command's flags, with `vars` for `--set` and `always` for `-B`. `update` is true for all
    steps, or names some. Nothing is printed, and a bad spec or a failed step is in the result, not raised.
    """
    reporter = reporter or Reporter()
    try:
        spec = load_spec(spec_path, vars)
        wanted, releases = spec.select_steps(_words(steps)), _words(from_)
        updated = [] if not update else spec.select_steps([] if update is True else _words(update))
        if update and locked:
            raise InvalidError(Message("--update changes the lock, so it cannot go with --locked"))
        allow_missing, rerun = allow_missing or bool(releases), wanted if always else ()
        flags = Flags(jobs, executor, keep_going, dry_run, force, rehash, strict, locked, allow_missing, rerun, updated)
        with open_state(spec, flags, exclusive=not dry_run) as state, _open_fetcher(state, releases, vars) as fetcher:
            names = state.graph.select(wanted)
            result = survey(state, names, reporter) if dry_run else _run_steps(Runner(state, reporter, fetcher), names)
            leftovers = tuple(dict.fromkeys(old.path for old in state.ownership.leftovers()))
            return replace(result, leftovers=leftovers, unseen=state.absent.unseen(names) if state.absent else ())
    except (ReleaseError, OSError) as error:
        return Result.of_error(error)


def _words(words: str | Iterable[str] | None) -> list[str]:
    return [words] if isinstance(words, str) else list(words or ())


def _open_fetcher(
    state: State, releases: Sequence[str], vars: Mapping[str, str] | None
) -> AbstractContextManager[Fetcher | None]:
    if state.absent is None:
        return nullcontext()
    from releasebuild.engine.run.fetching import Fetcher

    return closing(Fetcher(state, releases, vars))


def _run_steps(runner: Runner, names: Sequence[str]) -> Result:
    state = runner.state
    # What is rescued after a killed build belongs to no step of this one, so the spec announces it.
    for message in recover(state):
        runner.reporter.note(state.spec.file.shown, "\n".join(message.lines()))
    try:
        results = Schedule(runner, names).run()
    except KeyboardInterrupt:
        state.recorder.catch_up(now=True)
        raise
    save_failures(state.spec.file, results)
    try:
        _finish_lock(state, results)
    except (ReleaseError, OSError) as error:
        return Result("failed", messages_of(error), results)
    finally:
        state.judge.save(state.recorder.file.lock)
    if worst(results) == "ok" and len(results) == len(state.spec.steps) and state.absent is None:
        state.digests.forget_unused()
        state.ownership.written.forget_fetched_sources()
    errors = state.recorder.header_errors() if state.flags.locked and worst(results) != "failed" else ()
    return Result(worst(results, "out-of-date" if errors else "ok"), errors, results)


def _finish_lock(state: State, results: Mapping[str, StepResult]) -> None:
    recorder, succeeded = state.recorder, worst(results) == "ok"
    for name in recorder.unconfirmed:  # it has not had its turn
        step = state.spec.steps[name]
        with suppress(ReleaseError, OSError):
            if not state.judge.verdict(step, state.resolver.inputs(step), SILENT, thorough=False).changes:
                recorder.confirm(name)
    if not recorder.deferred:
        recorder.save(complete=succeeded)
    # Where nothing ran, every step has just been found true of the one lock.
    if succeeded and any(result.status == "built" for result in results.values()):
        require_still_true(state, results, SILENT)
    if recorder.deferred and succeeded:
        recorder.save(complete=True)

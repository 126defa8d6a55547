"""Runs one step's own code, from a prepared staging folder to its finished files."""

from __future__ import annotations

import inspect
import os
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from releasebuild.api.errors import Message, StepError
from releasebuild.api.executor import WorkerLostError
from releasebuild.api.pins import Remote
from releasebuild.engine.cache.digests import Digests
from releasebuild.engine.files.places import folders_above
from releasebuild.engine.files.stamps import settle
from releasebuild.engine.outputs.rescue import rescue
from releasebuild.engine.outputs.staging import StagedFile, Staging
from releasebuild.engine.outputs.writers import written_twice
from releasebuild.engine.plan.state import State
from releasebuild.engine.report.events import Stopped
from releasebuild.engine.report.failures import MisuseError, explain
from releasebuild.engine.run.context import StepContext
from releasebuild.engine.run.invocation import Invocation
from releasebuild.engine.run.item_cache import ItemCache
from releasebuild.engine.run.learning import Learner
from releasebuild.engine.run.mapping import Mapper


class StepRun(NamedTuple):
    """What came of running a step. Its files count only if it has no errors."""

    files: Sequence[StagedFile]
    warnings: tuple[Message, ...]
    errors: tuple[Message, ...]


def execute(call: Invocation, state: State, learner: Learner, remote: Remote, *, afresh: bool) -> StepRun:
    """Run the step, and make sure that its files come from the inputs as they were found."""
    step, spec, inputs, staging, report, _ = call
    digests, workers = state.digests, state.workers
    items = ItemCache(call, state.cache, digests, afresh=afresh)
    if staging is not None and staging.is_folder and os.path.isfile(staging.destination):
        hint = f"move it away, or if the step wrote it: releasebuild clean {step.name}"
        raise StepError("is a file, where the step writes a folder", file=staging.output, hint=hint)
    if staging is not None and os.path.isdir(staging.location):
        staging.sweep(keep=items.staged_locations())
    settle(digests.unknown(inputs.stamps).values(), report.hashing.advance)
    mapper = Mapper(call, digests, items, workers)
    ctx = StepContext(call, state, items, mapper, learner, remote)
    files: list[StagedFile] = []
    errors: tuple[Message, ...] = ()
    try:
        with closing(ctx):
            files = _run(call, ctx, digests)
        if staging is not None and not ctx.failures:
            _require_one_tree(files, staging)
    except (Stopped, KeyboardInterrupt, WorkerLostError):
        raise
    except BaseException as error:
        errors = (
            *explain(error, step.step.name, step.code, spec),
            *(rescue(staging.location, spec) if staging else ()),
        )
    if mapper.recalled and not errors:
        report.note(f"{mapper.recalled.count(False)} of {len(mapper.recalled)} items ran", detail=True)
    if not (errors or ctx.failures):
        items.forget_unused()
    warnings = sorted(set(ctx.warnings), key=lambda warning: (warning.file or "", warning.message, warning.hint or ""))
    return StepRun(files, tuple(warnings), (*dict.fromkeys(ctx.failures), *errors))


def _run(call: Invocation, ctx: StepContext, digests: Digests) -> list[StagedFile]:
    step, inputs, report = call.step, call.inputs, call.report
    try:
        _require_no_answer(step.step.run(ctx))
        files, read = ctx.finish()
        unread = {path: stamp for path, stamp in inputs.stamps.items() if path not in read}
        if not ctx.failures:
            digests.get_all(unread, report.hashing)
    except BaseException as error:
        report.stop()
        if isinstance(error, Exception):  # whatever broke, an input that moved is the likelier cause
            digests.require_unchanged(inputs.stamps)
        raise
    digests.require_unchanged(inputs.stamps)
    digests.remember(inputs.stamps, read)
    return sorted(files)


def _require_no_answer(answer: object) -> None:
    """A gate that answers, rather than fails, must not pass."""
    if inspect.iscoroutine(answer):
        answer.close()
    if answer is False or inspect.isgenerator(answer) or inspect.iscoroutine(answer) or isinstance(answer, Exception):
        shown = "False" if answer is False else f"a {type(answer).__name__}"
        raise MisuseError(f"returns {shown} from run", hint="to fail, call ctx.check or raise rb.StepError")


def _require_one_tree(files: Sequence[StagedFile], staging: Staging) -> None:
    if not files:
        raise MisuseError(f"wrote no output, where {staging.output} is expected", hint="write it through ctx.output")
    names: set[str] = set()
    for file in sorted(files):
        if file.name in names:
            raise written_twice(staging, file.name)
        names.add(file.name)
        for folder in folders_above(file.name):
            if folder in names:
                raise MisuseError(f"writes {staging.path_of(folder)} both as a file and as a folder", hint="rename one")

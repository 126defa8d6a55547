"""Runs one step's own code, and commits its files and its record."""

import inspect
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from releasebuild.api.errors import Message, StepError
from releasebuild.api.executor import WorkerLostError
from releasebuild.engine.files.places import folders_above
from releasebuild.engine.files.stamps import settle
from releasebuild.engine.lock.record import Record
from releasebuild.engine.outputs.commit import Commit
from releasebuild.engine.outputs.rescue import rescue
from releasebuild.engine.outputs.staging import StagedFile, Staging, discard
from releasebuild.engine.outputs.writers import written_twice
from releasebuild.engine.report.events import Stopped
from releasebuild.engine.report.failures import MisuseError, explain
from releasebuild.engine.report.results import OutputFile, StepResult
from releasebuild.engine.run.context import StepContext
from releasebuild.engine.run.invocation import Invocation
from releasebuild.engine.run.learning import Learner
from releasebuild.engine.run.mapping import Mapper


def rebuild(call: Invocation) -> StepResult:
    step, state, inputs, staging, report, _ = call
    old, learner = state.ownership.record(step.name), Learner(call)
    ctx, staged, errors = _execute(call, learner)
    warnings = sorted(set(ctx.warnings), key=lambda warning: (warning.file or "", warning.message, warning.hint or ""))
    if errors or ctx.failures:
        return StepResult("failed", report.reasons, tuple(warnings), (*dict.fromkeys(ctx.failures), *errors))
    files = {staging.path_of(file.name): file for file in staged if staging}
    outputs = [OutputFile(path, file.size, file.sha256) for path, file in files.items()]
    executable = frozenset(path for path, file in files.items() if file.executable)
    made = Record("built", step.output, outputs, warnings=warnings, executable=executable, pin=ctx.remote.saved)
    record, changes = state.judge.record(step, inputs, made, learner.to_lock)
    result = call.judged(replace(record.result("built"), reasons=tuple(changes) or report.reasons))
    if result.errors:
        return result
    if state.flags.locked and old and (differences := made.differences(old)):
        from releasebuild.engine.outputs.differing import keep_differing

        for note in keep_differing(step.file_name, files, old, staging, state) if staging else ():
            report.note(note)
        return StepResult("out-of-date", tuple(differences), tuple(warnings))
    if staging is None:
        state.recorder.put(step.name, record)
    else:
        Commit(state, step, staging, report.hashing).apply(files, record, inputs.stamps)
        discard(staging.scratch)
    state.judge.confirm(step, inputs, record)
    return result


def _execute(call: Invocation, learner: Learner) -> tuple[StepContext, list[StagedFile], tuple[Message, ...]]:
    """Run the step. What it raises comes back as messages."""
    step, state, inputs, staging, report, _ = call
    mapper = Mapper(call)
    if staging is not None and staging.is_folder and os.path.isfile(staging.destination):
        hint = f"move it away, or if the step wrote it: releasebuild clean {step.name}"
        raise StepError("is a file, where the step writes a folder", file=staging.output, hint=hint)
    if staging is not None and os.path.isdir(staging.location):
        staging.sweep(keep=mapper.cache.staged_locations())
    settle(state.digests.unknown(inputs.stamps).values(), report.hashing.advance)
    ctx = StepContext(call, mapper, learner)
    try:
        with closing(ctx):
            files = _run(call, ctx)
        if staging is not None and not ctx.failures:
            _require_one_tree(files, staging)
    except (Stopped, KeyboardInterrupt, WorkerLostError):
        raise
    except BaseException as error:
        errors = explain(error, step.step.name, step.code, state.spec.file)
        return ctx, [], (*errors, *(rescue(staging.location, state.spec.file) if staging else ()))
    if mapper.recalled:
        report.note(f"{mapper.recalled.count(False)} of {len(mapper.recalled)} items ran", detail=True)
    if not ctx.failures:
        mapper.cache.forget_unused()
    return ctx, files, ()


def _run(call: Invocation, ctx: StepContext) -> list[StagedFile]:
    """Make sure that the step's files come from the inputs as they were found."""
    stamps, digests = call.inputs.stamps, call.state.digests
    try:
        _require_no_answer(call.step.step.run(ctx))
        files, read = ctx.finish()
        if not ctx.failures:
            digests.get_all({path: stamp for path, stamp in stamps.items() if path not in read}, call.report.hashing)
    except BaseException as error:
        call.report.stop()
        if isinstance(error, Exception):  # whatever broke, an input that moved is the likelier cause
            digests.require_unchanged(stamps)
        raise
    digests.require_unchanged(stamps)
    digests.remember(stamps, read)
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

"""Runs one step's own code, from a prepared staging folder to its finished files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing

from releasebuild.api.errors import ReleaseError, StepError
from releasebuild.engine.executors import Workers
from releasebuild.engine.files.stamps import settle
from releasebuild.engine.outputs.staging import StagedFile, Staging
from releasebuild.engine.outputs.writers import StagedOutput, written_twice
from releasebuild.engine.plan.inputs import Inputs
from releasebuild.engine.plan.survey import Survey
from releasebuild.engine.report.failures import MisuseError
from releasebuild.engine.run.context import StepContext
from releasebuild.engine.run.item_cache import ItemMemory
from releasebuild.engine.run.mapping import Mapper
from releasebuild.engine.run.turn import Turn


def execute(turn: Turn, inputs: Inputs, survey: Survey, workers: Workers, *, recall: bool) -> list[StagedFile]:
    """Run the step, and return its files once they are known to come from the inputs as they were found."""
    step, staging, digests = turn.step, turn.staging, survey.digests
    memory = ItemMemory(step.name, survey.cache, digests, inputs.stamps, staging, turn.hashing)
    if staging is not None and staging.is_folder and os.path.isfile(staging.destination):
        hint = f"move it away, or if the step wrote it: releasebuild clean {step.name}"
        raise StepError("is a file, where the step writes a folder", file=staging.output, hint=hint)
    if staging is not None and os.path.isdir(staging.location):
        staging.sweep(keep=memory.staged_locations())
    settle(digests.unknown(inputs.stamps).values(), turn.hashing.advance)
    root = survey.spec.file.root
    mapper = Mapper(turn, root, inputs.stamps, digests, memory, workers, recall=recall)
    output = StagedOutput(staging, turn.running.advance, memory.reusable_size)
    with closing(StepContext(turn, survey, inputs, output, mapper, workers.jobs)) as ctx:
        try:
            step.step.run(ctx)
            files = ctx.finish()
        except BaseException as error:
            turn.over.set()
            if isinstance(error, Exception):  # whatever broke, an input that moved is the likelier cause
                digests.require_unchanged(inputs.stamps)
            raise
        finally:
            turn.warnings = sorted(
                set(ctx.warnings), key=lambda warning: (warning.file or "", warning.message, warning.hint or "")
            )
            turn.errors = list(dict.fromkeys(ctx.failures))
    if mapper.recalled:
        turn.note(f"{mapper.recalled.count(False)} of {len(mapper.recalled)} items ran", detail=True)
    if not turn.errors:
        digests.get_all(inputs.stamps, turn.hashing)
    digests.require_unchanged(inputs.stamps)
    if turn.errors:
        raise ReleaseError()
    if staging is not None:
        _require_one_tree(files, staging)
    memory.forget_unused()
    return sorted(files)


def _require_one_tree(files: Sequence[StagedFile], staging: Staging) -> None:
    if not files:
        raise MisuseError(f"wrote no output, where {staging.output} is expected", hint="write it through ctx.output")
    names: set[str] = set()
    for file in sorted(files):
        if file.name in names:
            raise written_twice(staging, file.name)
        names.add(file.name)
        folder = file.name
        while folder := folder.rpartition("/")[0]:
            if folder in names:
                raise MisuseError(f"writes {staging.path_of(folder)} both as a file and as a folder", hint="rename one")

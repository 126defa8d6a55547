"""Runs one step's own code, from a prepared staging folder to its finished files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from releasebuild.api.errors import Message, StepError
from releasebuild.api.executor import WorkerLostError
from releasebuild.engine.cache.digests import Digests
from releasebuild.engine.cache.store import Cache
from releasebuild.engine.executors.workers import Workers
from releasebuild.engine.files.stamps import settle
from releasebuild.engine.lock.ownership import Ownership
from releasebuild.engine.outputs.staging import StagedFile, Staging
from releasebuild.engine.outputs.writers import StagedOutput, written_twice
from releasebuild.engine.plan.inputs import Inputs
from releasebuild.engine.report.events import StepReporter
from releasebuild.engine.report.failures import MisuseError, explain
from releasebuild.engine.run.context import StepContext
from releasebuild.engine.run.item_cache import ItemCache
from releasebuild.engine.run.mapping import Mapper
from releasebuild.spec.model import StepSpec


class Run(NamedTuple):
    """What came of running a step. Its files count only if it has no errors."""

    files: Sequence[StagedFile]
    warnings: tuple[Message, ...]
    errors: tuple[Message, ...]


def execute(
    step: StepSpec,
    inputs: Inputs,
    staging: Staging | None,
    report: StepReporter,
    ownership: Ownership,
    digests: Digests,
    cache: Cache,
    workers: Workers,
    afresh: bool,
) -> Run:
    """Run the step, and make sure that its files come from the inputs as they were found."""
    items = ItemCache(step.name, cache, digests, inputs.stamps, staging, report.hashing)
    if staging is not None and staging.is_folder and os.path.isfile(staging.destination):
        hint = f"move it away, or if the step wrote it: releasebuild clean {step.name}"
        raise StepError("is a file, where the step writes a folder", file=staging.output, hint=hint)
    if staging is not None and os.path.isdir(staging.location):
        staging.sweep(keep=items.staged_locations())
    settle(digests.unknown(inputs.stamps).values(), report.hashing.advance)
    root = ownership.places.root
    mapper = Mapper(step, staging, report, root, inputs.stamps, digests, items, workers, recall=not afresh)
    output = StagedOutput(staging, report.running.advance, items.reusable_size)
    files: list[StagedFile] = []
    errors: tuple[Message, ...] = ()
    with closing(StepContext(step, inputs, report, ownership, digests, output, mapper, workers.jobs)) as ctx:
        try:
            try:
                step.step.run(ctx)
                files = sorted(ctx.finish())
                if not ctx.failures:
                    digests.get_all(inputs.stamps, report.hashing)
            except BaseException as error:
                report.stop()
                if isinstance(error, Exception):  # whatever broke, an input that moved is the likelier cause
                    digests.require_unchanged(inputs.stamps)
                raise
            digests.require_unchanged(inputs.stamps)
            if staging is not None and not ctx.failures:
                _require_one_tree(files, staging)
        except WorkerLostError:
            raise
        except (Exception, SystemExit) as error:
            errors = explain(error, step.step.name, step.code, root)
    if mapper.recalled and not errors:
        report.note(f"{mapper.recalled.count(False)} of {len(mapper.recalled)} items ran", detail=True)
    if not (errors or ctx.failures):
        items.forget_unused()
    warnings = sorted(set(ctx.warnings), key=lambda warning: (warning.file or "", warning.message, warning.hint or ""))
    return Run(files, tuple(warnings), (*dict.fromkeys(ctx.failures), *errors))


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

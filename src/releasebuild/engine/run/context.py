"""The `Context` that a running step gets."""

from __future__ import annotations

import copy
import inspect
import json
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

from releasebuild.api.context import Context, Item, Task, Value
from releasebuild.api.errors import ReleaseError
from releasebuild.api.files import InputFile
from releasebuild.api.pins import Remote
from releasebuild.engine.outputs.absent_input import AbsentInput
from releasebuild.engine.outputs.staging import StagedFile, Staging
from releasebuild.engine.outputs.writers import StagedOutput, sync
from releasebuild.engine.plan.inputs import FoundFile
from releasebuild.engine.plan.state import State
from releasebuild.engine.report.failures import MisuseError
from releasebuild.engine.run import child_process
from releasebuild.engine.run.invocation import Invocation
from releasebuild.engine.run.item_cache import ItemCache
from releasebuild.engine.run.learning import Learner
from releasebuild.engine.run.mapping import Mapper
from releasebuild.engine.run.task import BaseTask, ItemOutcome
from releasebuild.spec.model import below
from releasebuild.threads import Pool


class StepContext(BaseTask, Context):
    output: StagedOutput

    def __init__(
        self, call: Invocation, state: State, items: ItemCache, mapper: Mapper, learner: Learner, remote: Remote
    ) -> None:
        step, spec, inputs, staging, report, self._fetch = call
        digests, ownership, jobs = state.digests, state.ownership, state.workers.jobs
        super().__init__(spec, step.code)
        self.root = Path(spec.root)
        self.inputs = [_input_file(found, call) for found in inputs.files]
        self.options = _with_files(call)
        self.remote, self._learner, self._staging = remote, learner, staging
        self._files = [
            *self.inputs,
            *(_input_file(found, call) for files in inputs.tracked.values() for found in files),
        ]
        self.output = StagedOutput(staging, self._files, report.running.advance, items.reusable_size)
        self.jobs = jobs
        self.log = os.path.relpath(os.path.join(spec.state, "logs", f"{step.file_name}.log"), spec.root)
        self._log = child_process.Log(self.root, self.log, report.output)
        self._running, self._hashing, self._note = report.running, report.hashing, report.note
        self._stamps = inputs.stamps
        self._digests, self._ownership, self._step = digests, ownership, step
        self._mapper = mapper
        self._hashing_started = False
        self._pool = Pool(jobs)
        self._maps: list[Iterator[Any]] = []
        self._streams: list[Generator[Any, None, None]] = []
        self._task_files: list[StagedFile] = []
        self._task_error: ReleaseError | None = None
        report.running.total = sum(file.size for file in self.inputs)

    def digest(self, file: InputFile) -> str:
        if not isinstance(file, InputFile) or file.spelled not in self._stamps:
            raise MisuseError(f"asks for the digest of {file!r}, which is not an input", hint="pass one of ctx.inputs")
        stamp = self._stamps[file.spelled]
        if (known := self._digests.known(file.spelled, stamp)) is not None:
            return known
        if not self._hashing_started:  # a step that asks for one will ask for the others
            self._hashing_started = True
            self._digests.start(self._stamps, self._hashing)
        return self._digests.get(file.spelled, stamp, self._hashing)

    def progress(self, advance: int = 0, *, total: int | None = None) -> None:
        if total is not None:
            self._running.total = total
        self._running.advance(advance)

    def info(self, message: str) -> None:
        self._note(str(message))

    def is_foreign(self, name: str) -> bool:
        if not os.path.lexists(self.output.destination / name):
            return False
        path = below(self._step.output or "", name)
        return all(file.path != path for file in self._ownership.written_files(self._step))

    def map(self, function: Callable[[Task, Item], Value], items: Iterable[Item]) -> Iterator[Value]:
        self._maps.append(self._absorb(self._mapper.map(function, items)))
        return self._maps[-1]

    def fetch(self, files: Iterable[InputFile]) -> None:
        self._fetch(files)

    def learn(self, topic: str, items: Iterable[Item], read: Callable[[list[Item]], Iterable[Any]]) -> list[Any]:
        return self._learner.learn(self, str(topic), list(items), read)

    def stream(self, function: Callable[[Item], Value], iterable: Iterable[Item]) -> Iterator[Value]:
        def results() -> Generator[Value, None, None]:
            for value in self._pool.map(function, iterable):
                self._running.advance()
                yield value

        self._streams = [*filter(_is_unread, self._streams), results()]
        return self._streams[-1]

    def execute(self, arguments: Sequence[str], env: Mapping[str, str] | None = None) -> CompletedProcess[str]:
        self._fetch(self._files)
        return child_process.run(arguments, self.root, env or {}, self.progress, self._log)

    def finish(self) -> tuple[list[StagedFile], dict[str, str]]:
        """Every file that the step and its tasks wrote, and the digests of the inputs that the step itself read."""
        # A gate that never reads its results must not pass unchecked.
        for results in (*filter(_is_unread, self._streams), *self._maps):
            for _ in results:
                pass
        if self._task_error is not None:  # the step caught it, but the items after it never ran
            raise self._task_error
        self._mapper.finish()
        read = {path: digest for path, digest in (self.output.copied | self.hashed).items() if path in self._stamps}
        files = self.output.collect()
        sync(files, self._staging)
        files += self._task_files
        if self._staging is None or self.failures or all(file.location for file in files):
            return files, read
        return self._with_absent_copies(files, self._staging), read

    def close(self) -> None:
        self._pool.close()
        self._mapper.close()
        self.output.abandon()

    def _with_absent_copies(self, files: Sequence[StagedFile], staging: Staging) -> list[StagedFile]:
        """A copy needs no bytes if it is in place, or if the last build wrote them and nothing is in its way."""
        written = {file.sha256 for record in self._ownership.records_for(self._step) for file in record.outputs}
        sources = {file.sha256: file for file in self._files if isinstance(file, AbsentInput)}
        settled, needed = [], []
        for file in files:
            if file.location or (file.sha256 in written and not os.path.lexists(staging.location_of(file.name))):
                settled.append(file)
            elif staging.is_in_place(file, lambda path, stamp: self._digests.get(path, stamp, self._hashing)):
                settled.append(file._replace(location=staging.location_of(file.name)))
            else:
                needed.append(file)
        self._fetch(sources[file.sha256] for file in needed)
        output = StagedOutput(staging, (), self._running.advance)
        for file in needed:
            output.copy(replace(sources[file.sha256], executable=file.executable), file.name or None)
        sync(copies := output.collect(), staging)
        return [*settled, *copies]

    def _has_digest(self, file: InputFile) -> bool:
        return file.spelled in self._stamps and bool(self._digests.known(file.spelled, self._stamps[file.spelled]))

    def _absorb(self, outcomes: Iterator[ItemOutcome]) -> Iterator[Any]:
        for outcome in outcomes:
            self.warnings += outcome.warnings
            self.failures += outcome.failures
            self._task_files += outcome.files
            if outcome.errors:
                self._task_error = ReleaseError(*outcome.errors)
                raise self._task_error
            yield json.loads(outcome.value)


def _is_unread(stream: Generator[Any, None, None]) -> bool:
    return inspect.getgeneratorstate(stream) == inspect.GEN_CREATED


def _input_file(found: FoundFile, call: Invocation) -> InputFile:
    fields = found.name, found.path, call.spec.locate(found.path), found.stamp.size, found.executable
    if sha256 := found.stamp.locked_digest:
        return AbsentInput(*fields, sha256, lambda file: call.fetch([file]))
    return InputFile(*fields)


def _with_files(call: Invocation) -> dict[str, Any]:
    options = copy.deepcopy(dict(call.step.local_options))
    for (*above, key), entry in call.step.file_options.items():
        table: Any = options
        for name in above:
            table = table[name]
        files = [_input_file(found, call) for found in call.inputs.tracked[entry]]
        table[key] = files[0] if entry.file_only else files
    return options

"""The `Context` that a running step gets."""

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
from releasebuild.engine.outputs.absent_input import AbsentInput
from releasebuild.engine.outputs.staging import StagedFile, Staging
from releasebuild.engine.outputs.writers import StagedOutput, sync
from releasebuild.engine.plan.inputs import FoundFile
from releasebuild.engine.report.failures import MisuseError
from releasebuild.engine.run import child_process
from releasebuild.engine.run.fetching import StepRemote
from releasebuild.engine.run.invocation import Invocation
from releasebuild.engine.run.learning import Learner
from releasebuild.engine.run.mapping import Mapper
from releasebuild.engine.run.task import BaseTask, ItemOutcome
from releasebuild.spec.model import below
from releasebuild.threads import Pool


class StepContext(BaseTask, Context):
    output: StagedOutput
    remote: StepRemote

    def __init__(self, call: Invocation, mapper: Mapper, learner: Learner) -> None:
        step, state, inputs, staging, report, _ = call
        super().__init__(state.spec.file, step.code)
        self.root, self.jobs = Path(state.spec.file.root), state.workers.jobs
        self.inputs = [_input_file(found, call) for found in inputs.files]
        self.options = _with_files(call)
        self.remote = StepRemote(step, state, report.running, running=True)
        tracked = [_input_file(found, call) for files in inputs.tracked.values() for found in files]
        self._files = [*self.inputs, *tracked]
        self.output = StagedOutput(staging, self._files, report.running.advance, mapper.cache.reusable_size)
        self.log = os.path.relpath(os.path.join(state.spec.file.state, "logs", f"{step.file_name}.log"), self.root)
        self._log = child_process.Log(self.root, self.log, report.output)
        self._call, self._mapper, self._learner = call, mapper, learner
        self._running, self._stamps, self._digests = report.running, inputs.stamps, state.digests
        self._hashing_started = False
        self._pool = Pool(self.jobs)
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
            self._digests.start(self._stamps, self._call.report.hashing)
        return self._call.digest(file.spelled, stamp)

    def progress(self, advance: int = 0, *, total: int | None = None) -> None:
        if total is not None:
            self._running.total = total
        self._running.advance(advance)

    def info(self, message: str) -> None:
        self._call.report.note(str(message))

    def is_foreign(self, name: str) -> bool:
        if not os.path.lexists(self.output.destination / name):
            return False
        path = below(self._call.step.output or "", name)
        return all(file.path != path for file in self._call.state.ownership.written_files(self._call.step))

    def map(self, function: Callable[[Task, Item], Value], items: Iterable[Item]) -> Iterator[Value]:
        self._maps.append(self._absorb(self._mapper.map(function, items)))
        return self._maps[-1]

    def fetch(self, files: Iterable[InputFile]) -> None:
        self._call.fetch(files)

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
        self._call.fetch(self._files)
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
        sync(files, self._call.staging)
        files += self._task_files
        if self._call.staging is None or self.failures or all(file.location for file in files):
            return files, read
        return self._with_absent_copies(files, self._call.staging), read

    def close(self) -> None:
        self._pool.close()
        self._mapper.close()
        self.output.abandon()

    def _with_absent_copies(self, files: Sequence[StagedFile], staging: Staging) -> list[StagedFile]:
        """A copy needs no bytes if it is in place, or if the last build wrote them and nothing is in its way."""
        records = self._call.state.ownership.records_for(self._call.step)
        written = {file.sha256 for record in records for file in record.outputs}
        sources = {file.sha256: file for file in self._files if isinstance(file, AbsentInput)}
        settled, needed = [], []
        for file in files:
            if file.location or (file.sha256 in written and not os.path.lexists(staging.location_of(file.name))):
                settled.append(file)
            elif staging.is_in_place(file, self._call.digest):
                settled.append(file._replace(location=staging.location_of(file.name)))
            else:
                needed.append(file)
        self._call.fetch(sources[file.sha256] for file in needed)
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
    fields = found.name, found.path, call.state.spec.file.locate(found.path), found.stamp.size, found.executable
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

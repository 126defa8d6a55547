"""Items of `ctx.map`, as they travel to a worker, run there, and come back."""

import hashlib
import json
import os
import time
from abc import abstractmethod
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from operator import attrgetter
from typing import Any, NamedTuple

from releasebuild.api.context import Task
from releasebuild.api.errors import FileName, Message, StepError
from releasebuild.api.files import InputFile
from releasebuild.api.rules import Rule
from releasebuild.engine.cache.digests import changed
from releasebuild.engine.files.hashing import hash_file
from releasebuild.engine.outputs.absent_input import NotFetched
from releasebuild.engine.outputs.staging import StagedFile, Staging
from releasebuild.engine.outputs.writers import StagedOutput, sync
from releasebuild.engine.report.events import Progress, Stopped
from releasebuild.engine.report.failures import MisuseError, explain, spelling, without_mounts
from releasebuild.plugins.code import Code
from releasebuild.spec.model import SpecFile

FILE_MARK = "\0file"
"""In an item's JSON, `{FILE_MARK: n}` stands for its nth file."""

FunctionName = tuple[str, str]
"""Its module, and its name there."""

_THIS_PROCESS = os.urandom(8).hex()
_SAME = "every worker needs the same plugin files as this machine, and they must not change during a build"
_verified: set[Code] = set()


class MapItem(NamedTuple):
    key: str
    """What it is remembered under."""
    text: str
    files: Sequence[InputFile]


@dataclass(frozen=True)
class Job:
    uses: str
    code: Code
    spec: SpecFile
    function: FunctionName
    items: Sequence[MapItem]
    digests: Mapping[str, str]
    """Those that are known already, by path."""
    to_hash: Collection[str]
    """The files that the tasks hash while they are still in the page cache."""
    staging: Staging | None
    driver: str = _THIS_PROCESS
    """Identifies the process that sent it."""


class ItemOutcome(NamedTuple):
    value: str = "null"
    files: Sequence[StagedFile] = ()
    warnings: Sequence[Message] = ()
    failures: Sequence[Message] = ()
    """Failed checks."""
    errors: Sequence[Message] = ()
    """What the function raised."""
    progress: int = 0
    seconds: float = 0
    needs: str | None = None
    """The absent file at which it stopped."""

    @property
    def is_reusable(self) -> bool:
        return not (self.errors or self.failures or self.needs) and all(file.location for file in self.files)


def encode_item(value: object, inputs: Container[str], caller: str) -> tuple[str, list[InputFile]]:
    """An item's JSON, and the files that it holds."""
    files: list[InputFile] = []

    def mark(value: object) -> object:
        if not isinstance(value, InputFile) or value.spelled not in inputs:
            raise TypeError(f"it holds a {type(value).__name__}")
        files.append(value)
        return {FILE_MARK: len(files) - 1}

    try:
        return json.dumps(value, default=mark, separators=(",", ":")), files
    except (TypeError, ValueError) as error:
        hint = "items are numbers, strings, lists, dicts and the step's input files"
        raise MisuseError(f"gives {caller} an item that is not JSON: {error}", hint=hint) from None


class BaseTask(Task):
    """What a task and a step have in common: it collects their warnings, failed checks and digests."""

    def __init__(self, spec: SpecFile, code: Code) -> None:
        self._spec, self._code = spec, code
        self.hashed: dict[str, str] = {}
        """The digests of the inputs that it has read, by path."""
        self.warnings: list[Message] = []
        self.failures: list[Message] = []

    @property
    def plugin_rules(self) -> list[type[Rule]]:
        return [rule.load() for rule in self._code.rules]

    def read(self, file: InputFile) -> bytes:
        fd = os.open(file.location, os.O_RDONLY)
        try:
            data = os.read(fd, file.size + 1)
            while len(data) < file.size and (more := os.read(fd, file.size + 1 - len(data))):
                data += more
        finally:
            os.close(fd)
        if len(data) != file.size:
            raise changed(file.spelled)
        if not self._has_digest(file):
            self.hashed[file.spelled] = hashlib.sha256(data).hexdigest()
        return data

    @abstractmethod
    def _has_digest(self, file: InputFile) -> bool:
        """Whether it is known from before. A change since then shows in the file's stamp, which fails the step."""

    def warn(self, message: str, *, file: FileName | None = None, hint: str | None = None) -> None:
        self.warnings.append(self._message(message, file, hint))

    def check(self, condition: object, message: str, *, file: FileName | None = None, hint: str | None = None) -> bool:
        if not condition:
            self.failures.append(self._message(message, file, hint))
        return bool(condition)

    def _message(self, message: str, file: FileName | None, hint: str | None) -> Message:
        found = Message.about(file, without_mounts(str(message), self._spec))
        hint = hint and without_mounts(str(hint), self._spec)
        return Message(found.message, found.file and spelling(found.file, self._spec), hint=hint)


class _Task(BaseTask):
    output: StagedOutput

    def __init__(self, job: Job, item: MapItem, progress: Progress) -> None:
        super().__init__(job.spec, job.code)
        self.output = StagedOutput(job.staging, item.files, self.progress)
        self.done = 0
        self.stopped = False
        self._known = job.digests
        self._report = progress

    def digest(self, file: InputFile) -> str:
        path = file.spelled
        if path in self._known:
            return self._known[path]
        if path not in self.hashed:
            self.hashed[path] = self.output.copied.get(path) or hash_file(file.location, lambda _: self.progress())
        return self.hashed[path]

    def progress(self, advance: int = 0, *, total: int | None = None) -> None:
        self.done += advance
        self.stopped = True  # if it raises, with whatever the executor stops a call
        self._report(advance)
        self.stopped = False

    def _has_digest(self, file: InputFile) -> bool:
        return file.spelled in self._known


def run_job(job: Job, progress: Progress) -> tuple[list[ItemOutcome], dict[str, str]]:
    """The items' outcomes, up to the first error, and the digests that were taken."""
    outcomes, digests = [], dict[str, str]()
    for item in job.items:
        task = _Task(job, item, progress)
        outcomes.append(_run_item(job, item, task))
        digests |= task.hashed
        if outcomes[-1].errors:
            break
    try:
        sync((file for outcome in outcomes for file in outcome.files), job.staging)
    except StepError as error:
        return [ItemOutcome(errors=error.messages)], digests
    return outcomes, digests


def _run_item(job: Job, item: MapItem, task: _Task) -> ItemOutcome:
    """Errors come back as messages, since an exception may be of a class that only the worker has."""
    try:
        function, start = _function(job), time.monotonic()
        value = json.loads(item.text, object_hook=lambda o: item.files[o[FILE_MARK]] if FILE_MARK in o else o)
        text = _as_json(function(task, value), job)
        files = task.output.collect()
        for file in item.files:
            if file.spelled in job.to_hash:
                task.digest(file)
    except NotFetched as error:
        return ItemOutcome(needs=str(error))
    except BaseException as error:
        if task.stopped or isinstance(error, Stopped | KeyboardInterrupt):
            raise
        return ItemOutcome("null", (), task.warnings, task.failures, explain(error, job.uses, job.code, job.spec))
    finally:
        task.output.abandon()
    return ItemOutcome(text, files, task.warnings, task.failures, (), task.done, time.monotonic() - start)


def find_function(module: str, name: str) -> Any:
    return attrgetter(name)(import_module(module))


def _function(job: Job) -> Callable[[Task, Any], object]:
    if job.driver != _THIS_PROCESS and job.code not in _verified:
        try:
            same = job.code.is_same_here()
        except (ImportError, OSError) as error:
            raise StepError(f"a worker cannot load the plugin {job.code.origin}: {error}", hint=_SAME) from None
        if not same:
            raise StepError(f"a worker has another version of the plugin {job.code.origin}", hint=_SAME)
        job.code.load()
        _verified.add(job.code)
    function: Callable[[Task, Any], object] = find_function(*job.function)
    return function


def _as_json(value: object, job: Job) -> str:
    try:
        return json.dumps(value, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        hint = "return numbers, strings, lists and dicts; write bytes to task.output"
        raise MisuseError(f"returns a value from {job.function[1]} that is not JSON: {error}", hint=hint) from None

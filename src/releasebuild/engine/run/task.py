"""One item of `ctx.map`, as it travels to a worker, runs there, and comes back."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from releasebuild.api.context import Task
from releasebuild.api.errors import FileName, Message, StepError
from releasebuild.api.files import InputFile
from releasebuild.engine.files.hashing import hash_file
from releasebuild.engine.outputs.staging import StagedFile, Staging
from releasebuild.engine.outputs.writers import StagedOutput
from releasebuild.engine.report.events import Progress
from releasebuild.engine.report.failures import MisuseError, explain
from releasebuild.plugins.code import Code

FILE_MARK = "\0file"
"""In an item's JSON, `{FILE_MARK: n}` stands for its nth file."""

THIS_PROCESS = os.urandom(8).hex()

_SAME = "every worker needs the same plugin files as this machine, and they must not change during a build"
_verified: set[Code] = set()


@dataclass(frozen=True)
class Job:
    uses: str
    code: Code
    root: str
    function: tuple[str, str]
    """Its module, and its name there."""
    item: str
    files: Sequence[InputFile]
    digests: Mapping[str, str]
    """Those that are known already, by path."""
    to_hash: Collection[str]
    """The files that this task hashes while they are still in the page cache."""
    staging: Staging | None
    driver: str
    """Identifies the process that sent it."""


@dataclass(frozen=True)
class Outcome:
    value: str = "null"
    files: Sequence[StagedFile] = ()
    warnings: Sequence[Message] = ()
    failures: Sequence[Message] = ()
    """Failed checks."""
    errors: Sequence[Message] = ()
    """What the function raised."""
    digests: Mapping[str, str] = field(default_factory=dict)
    progress: int = 0


class Findings(Task):
    """Collects the warnings and failed checks of a task or a step."""

    def __init__(self, root: str) -> None:
        self._prefix = f"{root}/"
        self.warnings: list[Message] = []
        self.failures: list[Message] = []

    def warn(self, message: str, *, file: FileName | None = None, hint: str | None = None) -> None:
        self.warnings.append(self._message(message, file, hint))

    def check(self, condition: object, message: str, *, file: FileName | None = None, hint: str | None = None) -> bool:
        if not condition:
            self.failures.append(self._message(message, file, hint))
        return bool(condition)

    def _message(self, message: str, file: FileName | None, hint: str | None) -> Message:
        found = Message.about(file, str(message))
        return Message(found.message, found.file and found.file.removeprefix(self._prefix), hint=hint)


class _Task(Findings):
    output: StagedOutput

    def __init__(self, job: Job, progress: Progress) -> None:
        super().__init__(job.root)
        self.output = StagedOutput(job.staging, self.progress)
        self.done = 0
        self.hashed: dict[str, str] = {}
        self._known = job.digests
        self._report = progress

    def digest(self, file: InputFile) -> str:
        path = file.spelled
        if path in self._known:
            return self._known[path]
        if path not in self.hashed:
            self.hashed[path] = self.output.copied.get(path) or hash_file(file.location, lambda _: self._report(0))
        return self.hashed[path]

    def progress(self, advance: int = 0, *, total: int | None = None) -> None:
        self.done += advance
        self._report(advance)


def run_job(job: Job, progress: Progress) -> Outcome:
    """Errors come back as messages, since an exception may be of a class that only the worker has."""
    task = _Task(job, progress)
    try:
        item = json.loads(job.item, object_hook=lambda o: job.files[o[FILE_MARK]] if FILE_MARK in o else o)
        value = _as_json(_function(job)(task, item), job)
        files = task.output.collect()
        for file in job.files:
            if file.spelled in job.to_hash:
                task.digest(file)
    except (Exception, SystemExit) as error:
        errors = explain(error, job.uses, job.code, job.root)
        return Outcome(warnings=task.warnings, failures=task.failures, errors=errors, digests=task.hashed)
    finally:
        task.output.abandon()
    return Outcome(value, files, task.warnings, task.failures, digests=task.hashed, progress=task.done)


def find_function(module: str, name: str) -> Any:
    found: Any = import_module(module)
    for part in name.split("."):
        found = getattr(found, part)
    return found


def _function(job: Job) -> Callable[[Task, Any], object]:
    if job.driver != THIS_PROCESS and job.code not in _verified:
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

"""What a running step, and each task that it maps, can do."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from releasebuild.api.errors import FileName
from releasebuild.api.files import InputFile, Output
from releasebuild.api.rules import Rule

if TYPE_CHECKING:
    from pathlib import Path
    from subprocess import CompletedProcess

    from releasebuild.api.pins import Remote

Item = TypeVar("Item")
Value = TypeVar("Value")


class Task(ABC):
    """What a function given to `Context.map` works with."""

    output: Output

    @property
    def plugin_rules(self) -> Sequence[type[Rule]]:
        """The rules that the step asked for with `Setup.track_rule`."""
        return ()

    @abstractmethod
    def digest(self, file: InputFile) -> str:
        """The file's SHA-256 in hex, read only if it is not known yet."""

    def read(self, file: InputFile) -> bytes:
        """A small input, whole. Its digest is taken on the way, so that it need not be read again."""
        return file.path.read_bytes()

    @abstractmethod
    def progress(self, advance: int = 0, *, total: int | None = None) -> None:
        """Add bytes to the step's bar, or set how many there are to do (by default, the size of the inputs).

        Raises when the build is interrupted, so long loops call it often, even with nothing to add.
        """

    @abstractmethod
    def warn(self, message: str, *, file: FileName | None = None, hint: str | None = None) -> None:
        """Record a warning. It goes into the lock, so it must hold no time, host name or absolute path."""

    @abstractmethod
    def check(self, condition: object, message: str, *, file: FileName | None = None, hint: str | None = None) -> bool:
        """Return the condition's truth. If it is false the step goes on, and then fails with the message."""


class Context(Task):
    """What `Step.run` works with."""

    inputs: Sequence[InputFile]
    """Sorted by name."""
    options: Mapping[str, Any]
    """Validated, with defaults filled in. An option that has no default and is not given is absent."""
    root: Path
    """The spec's folder."""
    jobs: int
    """How many cores the build may use on this machine, for a library that has threads of its own."""
    remote: Remote
    """For a `PinnedStep`: its pin, and the way to its source."""
    log: str
    """The file that keeps all output of `execute`, from the spec's folder. Name it when a program fails."""

    @abstractmethod
    def info(self, message: str) -> None:
        """Tell the user something. It is not recorded."""

    @abstractmethod
    def is_foreign(self, name: str) -> bool:
        """Whether the output folder holds a file of this name that this step did not write, and so will not remove."""

    @abstractmethod
    def map(self, function: Callable[[Task, Item], Value], items: Iterable[Item]) -> Iterator[Value]:
        """Yield `function(task, item)` for each item, in order: in parallel, remembered, and possibly elsewhere.

        `function` is at module level. Items and results are JSON data, and items may hold input files. A success is
        remembered under the code, the function and the item, with its warnings and files, so the item must hold
        every file and option that the function depends on.
        """

    def fetch(self, files: Iterable[InputFile]) -> None:
        """Fetch those of these inputs that are absent, several at a time. That is faster than one by one, on use."""

    def learn(self, topic: str, items: Iterable[Item], read: Callable[[list[Item]], Iterable[Any]]) -> list[Any]:
        """What `read` finds out about each item, in order. It is kept in the lock, so the files need not be here again.

        Items and values are JSON data, and items may hold input files. `read` gets only the items that the lock does
        not know under this topic and code, and yields one small value for each: `partial(ctx.map, function)` does.
        So an item must hold every file and option that its value depends on, and no more. A warning is kept
        with its item. `-B` reads again every item whose files are here.
        """
        return [json.loads(json.dumps(value)) for value in read(list(items))]

    @abstractmethod
    def stream(self, function: Callable[[Item], Value], iterable: Iterable[Item]) -> Iterator[Value]:
        """Yield `function(value)` for each value, in order, from local threads, with only a few in flight."""

    @abstractmethod
    def execute(self, arguments: Sequence[str], env: Mapping[str, str] | None = None) -> CompletedProcess[str]:
        """Run a program in the spec's folder, with these variables added. Raises OSError if it cannot start.

        Absent inputs are fetched first, since the program may read any of them.
        An interruption ends it and all that it started. `stdout` has the last lines of its output and errors together.
        """

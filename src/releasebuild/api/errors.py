"""Errors that reach the user as a message, never as a traceback."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from releasebuild.api.files import InputFile

FileName: TypeAlias = InputFile | str | os.PathLike[str]


@dataclass(frozen=True)
class Message:
    """A warning or an error: what is wrong, where, and what to do."""

    message: str
    file: str | None = None
    line: int | None = None
    hint: str | None = None
    traceback: str | None = None

    def __post_init__(self) -> None:
        # A plugin may pass anything, such as the exception that it caught.
        object.__setattr__(self, "message", str(self.message))
        object.__setattr__(self, "hint", None if self.hint is None else str(self.hint))

    @classmethod
    def about(cls, file: FileName | None, message: str, hint: str | None = None) -> Message:
        if file is not None:
            file = file.spelled if isinstance(file, InputFile) else os.fspath(file)
        return cls(message, file, hint=hint)

    def lines(self) -> list[str]:
        """With the hint. A line break in the file's name starts no line."""
        first, *rest = self.message.split("\n")
        return [str(Message(first, self.file, self.line)), *rest, *(self.hint.split("\n") if self.hint else ())]

    def __str__(self) -> str:
        if self.file is None:
            return self.message
        return f"{self.file}:{self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"


class ReleaseError(Exception):
    """One or more problems that the user can act on. Exit 1, unless a subclass says otherwise."""

    def __init__(self, *messages: Message) -> None:
        super().__init__("\n".join(map(str, messages)))
        self.messages = messages

    def __reduce__(self) -> tuple[object, ...]:
        # Subclasses have constructors of their own, which the default would call with the joined text.
        return Exception.__new__, (type(self), *self.args), self.__dict__


class InvalidError(ReleaseError):
    """Bad usage, spec or plugin: nothing runs. Exit 2."""


class StepError(ReleaseError):
    """Fails the step, shown as `<file>: <message>` with the hint below it."""

    def __init__(self, message: str, *, file: FileName | None = None, hint: str | None = None) -> None:
        super().__init__(Message.about(file, message, hint))


class OptionError(Exception):
    """Raised by `Step.configure` to reject an option, or `output`. Shown as `steps.<step>.<key> <message>`."""

    def __init__(self, key: str, message: str, *, hint: str | None = None) -> None:
        super().__init__(f"{key} {message}")
        self.key = key
        self.message = message
        self.hint = hint


@contextmanager
def blame(file: FileName, *kinds: type[Exception]) -> Iterator[None]:
    """Turn these kinds of exception into a `StepError` that names the file, keeping their `hint` if they have one."""
    try:
        yield
    except kinds as error:
        raise StepError(str(error), file=file, hint=getattr(error, "hint", None)) from error

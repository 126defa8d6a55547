"""From an exception in a step to what the user is told."""

from __future__ import annotations

from dataclasses import replace

from releasebuild.api.errors import Message, ReleaseError, StepError
from releasebuild.engine.report.results import messages_of
from releasebuild.formats.errors import FormatError
from releasebuild.plugins.code import BUILT_IN, Code


class MisuseError(StepError):
    """A step broke a rule of the API."""


class ContestedError(StepError):
    """Another step owns a file. It may yet give it up, if its turn is still to come."""

    def __init__(self, path: str, step: str, owner: str) -> None:
        super().__init__(f"is written by both {owner} and {step}", file=path, hint="give one of them another output")
        self.owner = owner


def explain(error: BaseException, uses: str, code: Code, root: str) -> tuple[Message, ...]:
    """Bad input and a bad machine get a sentence. Only a bug gets a traceback."""
    culprit = f"the step {uses}" if code.origin == BUILT_IN else f"the step {uses} of the plugin {code.origin}"
    if isinstance(error, MisuseError):
        return tuple(replace(message, message=f"{culprit} {message.message}") for message in error.messages)
    if isinstance(error, ReleaseError | OSError):
        return tuple(replace(m, file=m.file and m.file.removeprefix(f"{root}/")) for m in messages_of(error))
    if isinstance(error, FormatError):
        return (Message(str(error).replace(f"{root}/", ""), hint=error.hint),)
    if isinstance(error, MemoryError):
        return (Message("ran out of memory", hint="try fewer jobs at once, with -j"),)
    import traceback

    hint = "this is a bug in the plugin: for bad input it should raise rb.StepError, or call ctx.check"
    return (
        Message(
            f"{culprit} raised {type(error).__name__}: {error}",
            hint="this is a bug in releasebuild" if code.origin == BUILT_IN else hint,
            traceback="".join(traceback.format_exception(error)),
        ),
    )

"""From an exception in a step to what the user is told, now and in `releasebuild report`."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import astuple, replace

from releasebuild.api.errors import Message, ReleaseError, StepError
from releasebuild.engine.report.results import StepResult, messages_of
from releasebuild.formats.errors import FormatError
from releasebuild.plugins.code import BUILT_IN, Code
from releasebuild.spec.model import SpecFile

_FAILURES = "failures.json"


class MisuseError(StepError):
    """A step broke a rule of the API."""


class ContestedError(StepError):
    """Another step owns a file. It may yet give it up, if its turn is still to come."""

    def __init__(self, path: str, step: str, owner: str) -> None:
        hint = "give one of them another output"
        if path.rpartition("/")[2] == "README.md":
            hint = f"a weights step writes a model card of its own: set card = false there. Otherwise, {hint}"
        super().__init__(f"is written by both {owner} and {step}", file=path, hint=hint)
        self.owner = owner


class UnavailableError(BaseException):
    """An absent file cannot be fetched. A gate's `except Exception` must not take that for a file that it has seen."""

    def __init__(self, *messages: Message) -> None:
        self.messages = messages


def explain(error: BaseException, uses: str, code: Code, spec: SpecFile) -> tuple[Message, ...]:
    """Bad input and a bad machine get a sentence. Only a bug gets a traceback."""
    culprit = f"the step {uses}" if code.origin == BUILT_IN else f"the step {uses} of the plugin {code.origin}"
    if isinstance(error, UnavailableError):
        return error.messages
    if isinstance(error, MisuseError):
        return tuple(replace(message, message=f"{culprit} {message.message}") for message in error.messages)
    if isinstance(error, ReleaseError | OSError):
        return tuple(replace(m, file=m.file and spelling(m.file, spec)) for m in messages_of(error))
    if isinstance(error, FormatError):
        return (Message(without_mounts(str(error), spec).replace(f"{spec.root}/", ""), hint=error.hint),)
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


def without_mounts(text: str, spec: SpecFile) -> str:
    """With each value from `[paths]` turned back into its name. A warning goes into the lock."""
    for folder in sorted(set(spec.paths.values()) - {"/"}, reverse=True):
        whole_path = rf"(?<![\w./}}-]){re.escape(folder)}(?![\w-]|\.\w)"
        text = re.sub(whole_path, lambda found: spelling(found[0], spec), text)
    return text


def spelling(location: str, spec: SpecFile) -> str:
    """How the spec would spell an absolute path, so that a message holds nothing of this machine."""
    folders = [(folder.rstrip("/"), f"${{{name}}}/") for name, folder in spec.paths.items() if folder != spec.root]
    for folder, spelled in sorted([*folders, (spec.root, "")], reverse=True):
        if f"{location}/".startswith(f"{folder}/"):
            return (spelled + location[len(folder) + 1 :]).rstrip("/") or "."
    return location


def load_failures(spec: SpecFile) -> dict[str, StepResult]:
    with suppress(OSError, ValueError, TypeError), open(os.path.join(spec.state, _FAILURES), "rb") as file:
        stored = {step: [tuple(Message(*m) for m in kind) for kind in kinds] for step, kinds in json.load(file).items()}
        return {step: StepResult("failed", (), warnings, errors) for step, (warnings, errors) in stored.items()}
    return {}


def save_failures(spec: SpecFile, results: Mapping[str, StepResult]) -> None:
    """The lock does not have the findings of a step that failed. Steps that this build did not come to keep theirs."""
    old = load_failures(spec)
    latest = old | {name: result for name, result in results.items() if result.status != "skipped"}
    if (failed := {name: (step.warnings, step.errors) for name, step in latest.items() if step.errors}) or old:
        with suppress(OSError), open(os.path.join(spec.state, _FAILURES), "w") as file:
            json.dump(failed, file, default=astuple)

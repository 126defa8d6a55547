"""What a build or a check found: the value that `--json` prints."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from releasebuild.api.errors import InvalidError, Message, ReleaseError

Status = Literal["ok", "failed", "out-of-date", "invalid"]
StepStatus = Literal["built", "up-to-date", "out-of-date", "failed", "skipped"]


class OutputFile(NamedTuple):
    path: str
    size: int
    sha256: str


@dataclass(frozen=True)
class StepResult:
    status: StepStatus
    reasons: tuple[str, ...] = ()
    """Why it ran, would run, or was skipped."""
    warnings: tuple[Message, ...] = ()
    errors: tuple[Message, ...] = ()
    seconds: float = 0.0
    outputs: tuple[OutputFile, ...] = ()
    notes: tuple[str, ...] = ()
    """What it told the user."""
    stale: tuple[str, ...] = ()
    """Files of an earlier build that are still there, though the step failed or was skipped."""
    inputs: tuple[str, ...] = ()
    """For a dry run or a check, the files that an out-of-date step would read."""
    line: int | None = None
    """Where the spec declares the step."""

    def strictly(self) -> StepResult:
        """With its warnings as errors."""
        errors = [Message(f"{w.message} (a warning, with --strict)", w.file, hint=w.hint) for w in self.warnings]
        return (
            replace(self, status="failed", warnings=(), errors=(*self.errors, *errors), outputs=()) if errors else self
        )

    def as_json(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "reasons": list(self.reasons),
            "warnings": [message_as_json(message) for message in self.warnings],
            "errors": [message_as_json(message) for message in self.errors],
            "seconds": round(self.seconds, 3),
            "outputs": [output._asdict() for output in self.outputs],
            "notes": list(self.notes),
            "stale": list(self.stale),
            "inputs": list(self.inputs),
            "line": self.line,
        }


@dataclass(frozen=True)
class Result:
    """The outcome of a build or a check. `result["status"]` reads its JSON form."""

    status: Status
    errors: tuple[Message, ...] = ()
    """Problems that belong to no step."""
    steps: Mapping[str, StepResult] = field(default_factory=dict)
    leftovers: tuple[str, ...] = ()
    """Outputs of an earlier version or a removed step that are still on disk."""
    unseen: tuple[str, ...] = ()
    """Absent files that `--allow-missing` took at their locked digests."""

    @classmethod
    def of_error(cls, error: ReleaseError | OSError) -> Result:
        return cls("invalid" if isinstance(error, InvalidError) else "failed", messages_of(error))

    def as_json(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "errors": [message_as_json(message) for message in self.errors],
            "steps": {name: step.as_json() for name, step in self.steps.items()},
            "leftovers": list(self.leftovers),
            "unseen": list(self.unseen),
        }

    def __getitem__(self, key: str) -> Any:
        return self.as_json()[key]


def worst(results: Mapping[str, StepResult], otherwise: Status = "ok") -> Status:
    statuses = {result.status for result in results.values()}
    return "failed" if "failed" in statuses else "out-of-date" if "out-of-date" in statuses else otherwise


def messages_of(error: ReleaseError | OSError) -> tuple[Message, ...]:
    if isinstance(error, ReleaseError):
        return error.messages
    name = error.filename2 or error.filename
    return (Message(error.strerror or str(error), None if name is None else str(name)),)


def message_as_json(message: Message) -> dict[str, Any]:
    """`message` is the whole sentence, file and line included, so a consumer that shows nothing else loses nothing."""
    details = {"file": message.file, "line": message.line, "hint": message.hint, "traceback": message.traceback}
    return {"message": str(message), **{key: value for key, value in details.items() if value is not None}}

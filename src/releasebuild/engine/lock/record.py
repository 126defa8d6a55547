"""What `release.lock` holds: the committed record of a release."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from releasebuild.api.errors import Message
from releasebuild.engine.lock.fingerprint import Fingerprint
from releasebuild.engine.report.results import OutputFile, StepResult, StepStatus
from releasebuild.spec.model import ReleaseHeader

LOCK_VERSION = 3

Learnt = Mapping[str, dict[str, list[Any]]]
"""What `ctx.learn` found, by topic and key."""


class Pin(NamedTuple):
    """The state of its source that a step has saved."""

    origin: str
    value: Any


class Leftover(NamedTuple):
    """A file that a step wrote, with the `output` that the step had then."""

    path: str
    size: int
    sha256: str
    step: str
    output: str

    @property
    def file(self) -> OutputFile:
        return OutputFile(self.path, self.size, self.sha256)


@dataclass(frozen=True)
class Record:
    """What is known of one step."""

    state: Literal["built", "pending", "failed"]
    output: str | None
    outputs: Sequence[OutputFile]
    """While pending, and after a failure then, both the old and the new files, so a path may appear twice."""
    fingerprint: Fingerprint | None = None
    """Only when built."""
    entries: Sequence[Mapping[str, Any]] = ()
    warnings: Sequence[Message] = ()
    executable: frozenset[str] | None = None
    """The outputs that are. None if it was built under lock version 1, when any mode matches."""
    learnt: Learnt = field(default_factory=dict)
    pin: Pin | None = None
    earlier: Fingerprint | None = None
    """When not built, the last fingerprint that it had. A clone needs it to know which sources it lacks."""

    @property
    def last_read(self) -> Fingerprint | None:
        return self.fingerprint or self.earlier

    def unfinished(self, state: Literal["pending", "failed"], **changes: Any) -> Record:
        return replace(
            self, state=state, fingerprint=None, earlier=self.last_read, warnings=(), executable=None, **changes
        )

    def result(self, status: StepStatus) -> StepResult:
        return StepResult(status, warnings=tuple(self.warnings), outputs=tuple(self.outputs))

    def differences(self, locked: Record) -> list[str]:
        """In what the two runs made."""
        was, now = ({output.path: output for output in record.outputs} for record in (locked, self))
        paths = {path for path in was.keys() | now.keys() if was.get(path) != now.get(path)}
        if self.executable is not None and locked.executable is not None:
            paths |= self.executable ^ locked.executable
        reasons = [f"output {path} differs from the lock" for path in sorted(paths)]
        reasons += ["the pin differs from the lock"] * (self.pin != locked.pin)
        return reasons + (["warnings differ from the lock"] if list(locked.warnings) != list(self.warnings) else [])

    def as_leftovers(self, step: str) -> list[Leftover]:
        return [Leftover(*file, step, self.output or "") for file in self.outputs]


class Lock(NamedTuple):
    release: ReleaseHeader | None = None
    """None where there is no lock yet."""
    steps: Mapping[str, Record] = {}
    leftovers: Sequence[Leftover] = ()
    unconfirmed: Sequence[str] = ()
    """Steps that may have read older data than the others. Only the data can tell, since its folders are folded."""

    @property
    def outputs(self) -> dict[str, OutputFile]:
        """The release's files by path. Leftovers are not among them."""
        return {output.path: output for record in self.steps.values() for output in record.outputs}

    @property
    def modes(self) -> dict[str, bool]:
        """Whether each of them is executable, where that is recorded."""
        return {
            output.path: output.path in record.executable
            for record in self.steps.values()
            if record.executable is not None
            for output in record.outputs
        }

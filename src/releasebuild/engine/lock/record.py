"""`release.lock`: the committed record of a release, and how it is written."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from releasebuild import posix
from releasebuild.api.errors import Message
from releasebuild.engine.files.places import PRIVATE_PREFIX
from releasebuild.engine.lock.fingerprint import Fingerprint, InputRecord
from releasebuild.engine.report.results import OutputFile, StepResult, StepStatus
from releasebuild.spec.model import Release

LOCK_VERSION = 1

_encode = json.JSONEncoder(ensure_ascii=False).encode


class Leftover(NamedTuple):
    """A file that a step wrote, with the `output` that the step had then."""

    path: str
    size: int
    sha256: str
    step: str
    output: str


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

    def result(self, status: StepStatus) -> StepResult:
        return StepResult(status, warnings=tuple(self.warnings), outputs=tuple(self.outputs))

    def differences(self, locked: Record) -> list[str]:
        """In what the two runs made."""
        was, now = ({output.path: output for output in record.outputs} for record in (locked, self))
        paths = sorted(path for path in was.keys() | now.keys() if was.get(path) != now.get(path))
        reasons = [f"output {path} differs from the lock" for path in paths]
        return reasons + (["warnings differ from the lock"] if locked.warnings != self.warnings else [])

    @cached_property
    def text(self) -> str:
        """Kept, because each step's commit writes the lock with all the other steps unchanged."""
        fields = {
            "state": _encode(self.state),
            "output": _encode(self.output),
            "outputs": _lines((output._asdict() for output in self.outputs), 3),
        }
        if self.fingerprint is not None:
            fields |= {
                "uses": _encode(self.fingerprint.uses),
                "code": _encode(self.fingerprint.code),
                "options": _table({key: _encode(value) for key, value in self.fingerprint.options.items()}, 3),
                "entries": _lines(self.entries, 3),
                "inputs": _block("[]", list(map(_input_line, self.fingerprint.inputs)), 3),
                "tracked": _block("[]", list(map(_input_line, self.fingerprint.tracked)), 3),
                "warnings": _lines((_set_fields(vars(warning)) for warning in self.warnings), 3),
            }
        return _table(dict(sorted(fields.items())), 2)


class Lock(NamedTuple):
    release: Release | None = None
    """None where there is no lock yet."""
    steps: Mapping[str, Record] = {}
    leftovers: Sequence[Leftover] = ()

    @property
    def outputs(self) -> dict[str, OutputFile]:
        """The release's files by path. Leftovers are not among them."""
        return {output.path: output for record in self.steps.values() for output in record.outputs}


def write_lock(location: str, lock: Lock) -> bytes:
    """Replace the file in one step, durably, and return its bytes. The caller holds the build's mutex."""
    release = lock.release or Release(None, None, {})
    fields = {
        "lock_version": _encode(LOCK_VERSION),
        "release": _table({key: _encode(value) for key, value in release._asdict().items()}, 1),
        "steps": _table({name: record.text for name, record in sorted(lock.steps.items())}, 1),
        "leftovers": _lines((leftover._asdict() for leftover in lock.leftovers), 1),
    }
    # The stray bytes of a name that is not UTF-8 become \udcXX, which is also JSON's escape for them.
    data = f"{_table(fields, 0)}\n".encode("utf-8", "backslashreplace")
    temporary = temporary_lock(location)
    try:
        with open(temporary, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, location)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise OSError(error.errno, f"cannot be written: {error.strerror}", os.path.basename(location)) from None
    posix.sync_folder(os.path.dirname(location))
    return data


def temporary_lock(location: str) -> str:
    folder, name = os.path.split(location)
    return os.path.join(folder, f"{PRIVATE_PREFIX}-{name}.part")


def _input_line(record: InputRecord) -> str:
    """Spelled out, because the general encoder takes five times as long over each of 100,000 files."""
    name, path, size, sha256, executable, step = record
    more = ', "executable": true' * executable + (f', "step": {_encode(step)}' if step else "")
    return f'{{"name": {_encode(name)}, "path": {_encode(path)}, "size": {size}, "sha256": "{sha256}"{more}}}'


def _set_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None and value is not False}


def _lines(items: Iterable[object], depth: int) -> str:
    return _block("[]", [_encode(item) for item in items], depth)


def _table(fields: Mapping[str, str], depth: int) -> str:
    return _block("{}", [f"{_encode(key)}: {text}" for key, text in fields.items()], depth)


def _block(brackets: str, lines: Sequence[str], depth: int) -> str:
    """JSON with one item per line, so that a diff shows one line for each file."""
    if not lines:
        return brackets
    outer = "\n" + "  " * depth
    inner = outer + "  "
    return brackets[0] + inner + f",{inner}".join(lines) + outer + brackets[1]

"""`release.lock`: the committed record of a release, as values and as text."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar

from releasebuild import posix
from releasebuild.api.errors import InvalidError, Message
from releasebuild.engine.fingerprint import Fingerprint, InputRecord
from releasebuild.engine.places import PRIVATE_PREFIX
from releasebuild.engine.results import OutputFile
from releasebuild.spec.model import Release

LOCK_VERSION = 1

Kind = TypeVar("Kind")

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


@dataclass(frozen=True)
class Lock:
    release: Release | None = None
    """None where there is no lock yet."""
    steps: Mapping[str, Record] = field(default_factory=dict)
    leftovers: list[Leftover] = field(default_factory=list)

    @property
    def outputs(self) -> dict[str, OutputFile]:
        """The release's files by path. Leftovers are not among them."""
        return {output.path: output for record in self.steps.values() for output in record.outputs}


def read_lock(location: str) -> Lock:
    try:
        with open(location, "rb") as file:
            return parse_lock(file.read(), os.path.basename(location))
    except FileNotFoundError:
        return Lock()


def parse_lock(data: bytes, shown: str) -> Lock:
    try:
        document = json.loads(data)
        if (version := _expect(int, document["lock_version"])) > LOCK_VERSION:
            message = f"has lock_version {version}, and this releasebuild reads up to {LOCK_VERSION}"
            raise InvalidError(Message(message, shown, hint="upgrade releasebuild"))
        release = document["release"]
        return Lock(
            Release(release["name"], release["version"], _expect(dict, release["vars"])),
            {name: _record(record) for name, record in document["steps"].items()},
            [
                Leftover(*_output(item), _expect(str, item["step"]), _expect(str, item["output"]))
                for item in document["leftovers"]
            ],
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        if marker := re.search(rb"^(<{7}|={7}|>{7})", data, re.MULTILINE):
            hint = f"take either side (git checkout --theirs {shown}), then build, which brings it up to date"
            line = data.count(b"\n", 0, marker.start()) + 1
            raise InvalidError(Message("has merge conflict markers", shown, line, hint)) from None
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        hint = "restore it from git, or delete it and build again"
        raise InvalidError(Message(f"is not a valid lock: {cause}", shown, hint=hint)) from None


def write_lock(location: str, lock: Lock) -> None:
    """Replace the file in one step, durably. The caller holds the build's mutex."""
    fields = {
        "lock_version": _encode(LOCK_VERSION),
        "release": _table({key: _encode(value) for key, value in vars(lock.release).items()}, 1),
        "steps": _table({name: record.text for name, record in sorted(lock.steps.items())}, 1),
        "leftovers": _lines((leftover._asdict() for leftover in lock.leftovers), 1),
    }
    temporary = temporary_lock(location)
    try:
        with open(temporary, "wb") as file:
            # The stray bytes of a name that is not UTF-8 become \udcXX, which is also JSON's escape for them.
            file.write(f"{_table(fields, 0)}\n".encode("utf-8", "backslashreplace"))
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, location)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise OSError(error.errno, f"cannot be written: {error.strerror}", os.path.basename(location)) from None
    posix.sync_folder(os.path.dirname(location))


def temporary_lock(location: str) -> str:
    folder, name = os.path.split(location)
    return os.path.join(folder, f"{PRIVATE_PREFIX}-{name}.part")


def _record(record: Mapping[str, Any]) -> Record:
    output = None if record["output"] is None else _expect(str, record["output"])
    outputs = [_output(item) for item in record["outputs"]]
    if record["state"] != "built":
        return Record("pending" if record["state"] == "pending" else "failed", output, outputs)
    inputs, tracked = ([_input(item) for item in record[key]] for key in ("inputs", "tracked"))
    fingerprint = Fingerprint(record["uses"], record["code"], _expect(dict, record["options"]), output, inputs, tracked)
    entries = [_expect(dict, entry) for entry in record["entries"]]
    warnings = [
        Message(_expect(str, item["message"]), item.get("file"), hint=item.get("hint")) for item in record["warnings"]
    ]
    return Record("built", output, outputs, fingerprint, entries, warnings)


def _output(item: Mapping[str, Any]) -> OutputFile:
    path, size, sha256 = item["path"], item["size"], item["sha256"]
    if not (type(path) is type(sha256) is str and type(size) is int) or "\0" in path:
        raise TypeError(f"{item} does not describe a file")
    return OutputFile(path, size, sha256)


def _input(item: Mapping[str, Any]) -> InputRecord:
    name, path, size, sha256 = item["name"], item["path"], item["size"], item["sha256"]
    if not (type(name) is type(path) is type(sha256) is str and type(size) is int) or "\0" in path:
        raise TypeError(f"{item} does not describe an input")
    return InputRecord._make((name, path, size, sha256, item.get("executable", False), item.get("step")))


def _expect(kind: type[Kind], value: object) -> Kind:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r} is not of type {kind.__name__}")
    return value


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

"""Reads `release.lock`, and says what is wrong with one that cannot be used."""

from __future__ import annotations

import json
import os
import re
from collections import UserList
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, TypeVar

from releasebuild.api.errors import InvalidError, Message
from releasebuild.engine.lock.fingerprint import Fingerprint, InputRecord
from releasebuild.engine.lock.record import LOCK_VERSION, Leftover, Lock, Record
from releasebuild.engine.report.results import OutputFile
from releasebuild.spec.model import Release

Kind = TypeVar("Kind")

_INPUTS_START, _INPUTS_END = b'\n      "inputs": [\n', b"\n      ]"


def read_lock(location: str) -> Lock:
    data = lock_bytes(location)
    return Lock() if data is None else parse_lock(data, os.path.basename(location))


def lock_bytes(location: str) -> bytes | None:
    try:
        with open(location, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return None


def parse_lock(data: bytes, shown: str, *, known_valid: bool = False) -> Lock:
    """The inputs are most of a large lock. In one that is known to be valid, they are left until they are needed."""
    try:
        text, unread = _without_inputs(data) if known_valid else (data, [])
        document = json.loads(text)
        if (version := _expect(int, document["lock_version"])) > LOCK_VERSION:
            message = f"has lock_version {version}, and this releasebuild reads up to {LOCK_VERSION}"
            raise InvalidError(Message(message, shown, hint="upgrade releasebuild"))
        release = document["release"]
        return Lock(
            Release(release["name"], release["version"], _expect(dict, release["vars"])),
            {name: _record(record, unread) for name, record in document["steps"].items()},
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


def _record(record: Mapping[str, Any], unread: Sequence[_UnreadInputs]) -> Record:
    output = None if record["output"] is None else _expect(str, record["output"])
    outputs = [_output(item) for item in record["outputs"]]
    if record["state"] != "built":
        return Record("pending" if record["state"] == "pending" else "failed", output, outputs)
    listed, tracked = record["inputs"], list(map(_input, record["tracked"]))
    inputs: Sequence[InputRecord] = unread[listed] if unread and type(listed) is int else list(map(_input, listed))
    options, produces = _expect(dict, record["options"]), _produced(output, outputs)
    fingerprint = Fingerprint(record["uses"], record["code"], options, output, produces, inputs, tracked)
    entries = [_expect(dict, entry) for entry in record["entries"]]
    warnings = [
        Message(_expect(str, item["message"]), item.get("file"), hint=item.get("hint")) for item in record["warnings"]
    ]
    return Record("built", output, outputs, fingerprint, entries, warnings)


def _produced(output: str | None, outputs: Sequence[OutputFile]) -> Literal["file", "folder"] | None:
    if output is None:
        return None
    return "file" if [file.path for file in outputs] == [output] else "folder"


def _output(item: Mapping[str, Any]) -> OutputFile:
    path, size, sha256 = item["path"], item["size"], item["sha256"]
    if not (type(path) is type(sha256) is str and type(size) is int) or not _is_path(path):
        raise TypeError(f"{item} does not describe a file")
    return OutputFile(path, size, sha256)


def _input(item: Mapping[str, Any]) -> InputRecord:
    name, path, size, sha256 = item["name"], item["path"], item["size"], item["sha256"]
    if not (type(name) is type(path) is type(sha256) is str and type(size) is int) or not _is_path(path):
        raise TypeError(f"{item} does not describe an input")
    return InputRecord._make((name, path, size, sha256, item.get("executable", False), item.get("step")))


def _is_path(text: str) -> bool:
    """Raises a ValueError for a surrogate that stands for no byte."""
    return "\0" not in text and (text.isascii() or bool(os.fsencode(text)))


def _expect(kind: type[Kind], value: object) -> Kind:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r} is not of type {kind.__name__}")
    return value


def _without_inputs(data: bytes) -> tuple[bytes, list[_UnreadInputs]]:
    """The lock with a number in place of each list of inputs, and those lists. No JSON string holds a line break."""
    kept, lists, end = [], list[_UnreadInputs](), 0
    while (start := data.find(_INPUTS_START, end)) >= 0 and (stop := data.find(_INPUTS_END, start)) >= 0:
        kept += [data[end:start], b'"inputs": %d' % len(lists)]
        lists.append(_UnreadInputs(memoryview(data)[start + len(_INPUTS_START) : stop]))
        end = stop + len(_INPUTS_END)
    return b"".join([*kept, data[end:]]), lists


class _UnreadInputs(UserList[InputRecord]):
    """Parsed on first use."""

    def __init__(self, items: memoryview) -> None:
        self._items = items

    @cached_property
    def data(self) -> list[InputRecord]:  # type: ignore[override]
        return list(map(_input, json.loads(b"[%s]" % self._items)))

    def __iter__(self) -> Iterator[InputRecord]:
        return iter(self.data)

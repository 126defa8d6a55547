"""Reads `release.lock`, and says what is wrong with one that cannot be used."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypeVar

from releasebuild.api.errors import InvalidError, Message
from releasebuild.engine.lock.fingerprint import Fingerprint
from releasebuild.engine.lock.folding import FolderRecord, InputRecord
from releasebuild.engine.lock.record import LOCK_VERSION, Learnt, Leftover, Lock, Pin, Record
from releasebuild.engine.report.results import OutputFile
from releasebuild.spec.model import ReleaseHeader, tidy

Kind = TypeVar("Kind")

_INTERPRETER = r"python(?!.*\.(py|sh|bash|pl|rb|js|jl|R|awk|jq)$).*|bash|sh|node"


def read_lock(location: str) -> Lock:
    data = lock_bytes(location)
    return Lock() if data is None else parse_lock(data, os.path.basename(location))


def lock_bytes(location: str) -> bytes | None:
    try:
        with open(location, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return None


def parse_lock(data: bytes, shown: str) -> Lock:
    try:
        document = json.loads(data)
        if (version := _expect(int, document["lock_version"])) > LOCK_VERSION:
            message = f"has lock_version {version}, and this releasebuild reads up to {LOCK_VERSION}"
            raise InvalidError(Message(message, shown, hint="upgrade releasebuild"))
        release = document["release"]
        header = ReleaseHeader(release["name"], release["version"], _expect(dict, release["vars"]))
        steps = {name: _record(record) for name, record in document["steps"].items()}
        leftovers = list(map(_leftover, document["leftovers"]))
        return Lock(header, steps, leftovers, tuple(_expect(list, document.get("unconfirmed", []))))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        if marker := re.search(rb"^(<{7}|={7}|>{7})", data, re.MULTILINE):
            hint = f"take either side (git checkout --theirs {shown}), then build, which brings it up to date"
            line = data.count(b"\n", 0, marker.start()) + 1
            raise InvalidError(Message("has merge conflict markers", shown, line, hint)) from None
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        hint = "restore it from git, or delete it and build again"
        raise InvalidError(Message(f"is not a valid lock: {cause}", shown, hint=hint)) from None


def _record(record: Mapping[str, Any]) -> Record:
    output = None if record["output"] is None else _expect(str, record["output"])
    outputs = [_output(item) for item in record["outputs"]]
    pin = Pin(_expect(str, record["pin"]["origin"]), record["pin"]["value"]) if "pin" in record else None
    source = record if record["state"] == "built" else record.get("earlier")
    fingerprint = None if source is None else _fingerprint(source, output, outputs)
    entries = [] if source is None else [_expect(dict, entry) for entry in source["entries"]]
    if record["state"] != "built":
        unfinished = Record("failed", output, outputs, fingerprint, entries, learnt=_learnt(record), pin=pin)
        return unfinished.unfinished("pending" if record["state"] == "pending" else "failed")
    warnings = [
        Message(_expect(str, item["message"]), item.get("file"), hint=item.get("hint")) for item in record["warnings"]
    ]
    executable = frozenset(_expect(list, record["executable"])) if "executable" in record else None
    return Record("built", output, outputs, fingerprint, entries, warnings, executable, _learnt(record), pin)


def _fingerprint(record: Mapping[str, Any], output: str | None, outputs: Sequence[OutputFile]) -> Fingerprint:
    inputs, tracked = (_inputs(record[key]) for key in ("inputs", "tracked"))
    folders = (list(map(_folder, record.get(key, ()))) or () for key in ("input_folders", "tracked_folders"))
    if "state" in record and "executable" not in record:
        tracked = _without_interpreter(record, tracked)
    options, produces = _expect(dict, record["options"]), _produced(output, outputs)
    return Fingerprint(record["uses"], record["code"], options, output, produces, inputs, tracked, *folders)


def _learnt(record: Mapping[str, Any]) -> Learnt:
    learnt: Learnt = _expect(dict, record.get("learnt", {}))
    for entries in learnt.values():
        if not ({*map(type, entries.values())} <= {list} and all(entries.values())):
            raise TypeError("an entry under learnt is no list with a value")
    return learnt


def _without_interpreter(record: Mapping[str, Any], tracked: list[InputRecord]) -> list[InputRecord]:
    """A record from version 1, which may live on in a later lock, tracks the interpreter of a `command`."""
    program, *arguments = map(tidy, record["options"]["run"] if record["uses"] == "command" else [""])
    named = {*arguments, *(entry["entry"] for entry in record["entries"])}
    if program in named or not re.fullmatch(_INTERPRETER, os.path.basename(program)):
        return tracked
    return [file for file in tracked if file.path != program]


def _produced(output: str | None, outputs: Sequence[OutputFile]) -> Literal["file", "folder"] | None:
    if output is None:
        return None
    return "file" if [file.path for file in outputs] == [output] else "folder"


def _output(item: Mapping[str, Any]) -> OutputFile:
    path, size, sha256 = item["path"], item["size"], item["sha256"]
    if not (type(path) is type(sha256) is str and type(size) is int) or not _is_path(path):
        raise TypeError(f"{item} does not describe a file")
    return OutputFile(path, size, sha256)


def _inputs(items: Sequence[Mapping[str, Any]]) -> list[InputRecord]:
    """Checked column by column, which for 10,000 files is twice as fast."""
    rows = [(i["name"], i["path"], i["size"], i["sha256"], i.get("executable", False), i.get("step")) for i in items]
    for field, kind, column in zip(InputRecord._fields, (str, str, int, str), zip(*rows, strict=True), strict=False):
        if {*map(type, column)} != {kind} or (field == "path" and not _is_path("".join(column))):
            raise TypeError(f"an input has a wrong {field}")
    return list(map(partial(tuple.__new__, InputRecord), rows))


def _leftover(item: Mapping[str, Any]) -> Leftover:
    return Leftover(*_output(item), _expect(str, item["step"]), _expect(str, item["output"]))


def _folder(item: Mapping[str, Any]) -> FolderRecord:
    path, size, sha256 = _output(item)
    return FolderRecord(path, _expect(int, item["files"]), size, sha256)


def _is_path(text: str) -> bool:
    """Raises a ValueError for a surrogate that stands for no byte."""
    return "\0" not in text and (text.isascii() or bool(text.encode("utf-8", "surrogateescape")))


def _expect(kind: type[Kind], value: object) -> Kind:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r} is not of type {kind.__name__}")
    return value

"""`release.lock` on disk: JSON with one item per line, so that a diff shows one line for each file."""

import contextlib
import json
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256

from releasebuild import posix
from releasebuild.engine.files.places import PRIVATE_PREFIX
from releasebuild.engine.lock.fingerprint import Fingerprint
from releasebuild.engine.lock.folding import InputRecord, fold
from releasebuild.engine.lock.reader import lock_bytes, parse_lock
from releasebuild.engine.lock.record import LOCK_VERSION, Lock, Record
from releasebuild.spec.model import ReleaseHeader

# Each write is of the whole lock, so a build of thousands of steps cannot afford two for each. After this many, the
# lock waits twenty times as long as its last write took.
_PROMPT_WRITES = 64
_PATIENCE = 20

_encode = json.JSONEncoder(ensure_ascii=False).encode


class LockFile:
    def __init__(self, location: str) -> None:
        folder, self.name = os.path.split(location)
        self._location, self.temporary = location, os.path.join(folder, f"{PRIVATE_PREFIX}-{self.name}.part")
        data = lock_bytes(location)
        self.lock = Lock() if data is None else parse_lock(data, self.name)
        self.digest = "" if data is None else sha256(data).hexdigest()
        self._found = self.lock, data
        self._texts: dict[str, tuple[Record, str]] = {}
        """Each record's text, because a step's commit writes the lock with all the other steps unchanged."""
        self._writes = 0
        self._due = 0.0

    @property
    def was_old(self) -> bool:
        return bool(self._found[1] and json.loads(self._found[1])["lock_version"] < LOCK_VERSION)

    @property
    def is_due(self) -> bool:
        return self._writes < _PROMPT_WRITES or time.monotonic() >= self._due

    def write(self, lock: Lock) -> None:
        """Replace the file in one step, durably, unless it says the same. The caller holds the build's mutex."""
        if lock == self.lock:
            return
        start = time.monotonic()
        # A build that ends where it began leaves the very bytes that it found, in whichever version.
        data = (lock == self._found[0] and self._found[1]) or self._render(lock)
        try:
            with open(self.temporary, "wb") as file:
                file.write(data)
                file.flush()
                posix.sync(file.fileno())
            os.replace(self.temporary, self._location)
        except OSError as error:
            with contextlib.suppress(OSError):
                os.unlink(self.temporary)
            raise OSError(error.errno, f"cannot be written: {error.strerror}", self.name) from None
        self.lock, self.digest = lock, sha256(data).hexdigest()
        posix.sync_folder(os.path.dirname(self._location))
        self._writes += 1
        self._due = (now := time.monotonic()) + _PATIENCE * (now - start)

    def _render(self, lock: Lock) -> bytes:
        for name, record in lock.steps.items():
            if name not in self._texts or self._texts[name][0] is not record:
                self._texts[name] = record, _record(record)
        release = lock.release or ReleaseHeader(None, None, {})
        fields = {
            "lock_version": _encode(LOCK_VERSION),
            "release": _table({key: _encode(value) for key, value in release._asdict().items()}, 1),
            "steps": _table({name: self._texts[name][1] for name in sorted(lock.steps)}, 1),
            "leftovers": _lines((leftover._asdict() for leftover in lock.leftovers), 1),
        }
        if lock.unconfirmed:
            fields["unconfirmed"] = _lines(lock.unconfirmed, 1)
        # The stray bytes of a name that is not UTF-8 become \udcXX, which is also JSON's escape for them.
        return f"{_table(fields, 0)}\n".encode("utf-8", "backslashreplace")


def _record(record: Record) -> str:
    fields = {
        "state": _encode(record.state),
        "output": _encode(record.output),
        "outputs": _lines((output._asdict() for output in record.outputs), 3),
    }
    if record.executable is not None:
        fields["executable"] = _lines(sorted(record.executable), 3)
    if record.pin is not None:
        fields["pin"] = _nested(record.pin._asdict(), 3, levels=3)
    if record.learnt:
        learnt = {topic: dict(sorted(record.learnt[topic].items())) for topic in sorted(record.learnt)}
        fields["learnt"] = _nested(learnt, 3, levels=2)
    if record.fingerprint is not None:
        warnings = ({key: value for key, value in vars(each).items() if value is not None} for each in record.warnings)
        fields |= {"warnings": _lines(warnings, 3), **_fingerprint(record.fingerprint, record, 3)}
    elif record.earlier is not None:
        fields["earlier"] = _table(_fingerprint(record.earlier, record, 4), 3)
    return _table(dict(sorted(fields.items())), 2)


def _fingerprint(fingerprint: Fingerprint, record: Record, depth: int) -> dict[str, str]:
    fields = {
        "uses": _encode(fingerprint.uses),
        "code": _encode(fingerprint.code),
        "options": _nested(dict(fingerprint.options), depth, levels=1),
        "entries": _lines(record.entries, depth),
    }
    for key, folders_key in (("inputs", "input_folders"), ("tracked", "tracked_folders")):
        listed, more = fold(getattr(fingerprint, key))  # a record from version 1 lists them all
        fields[key] = _block("[]", list(map(_input_line, listed)), depth)
        if folders := getattr(fingerprint, folders_key) or more:
            fields[folders_key] = _lines((folder._asdict() for folder in folders), depth)
    return fields


def _input_line(record: InputRecord) -> str:
    """Spelled out, because the general encoder takes five times as long over each of 10,000 files."""
    name, path, size, sha256, executable, step = record
    more = ', "executable": true' * executable + (f', "step": {_encode(step)}' if step else "")
    return f'{{"name": {_encode(name)}, "path": {_encode(path)}, "size": {size}, "sha256": "{sha256}"{more}}}'


def _nested(value: object, depth: int, *, levels: int) -> str:
    """With a line for each key of the outer tables."""
    if not (levels and isinstance(value, dict)):
        return _encode(value)
    return _table({key: _nested(item, depth + 1, levels=levels - 1) for key, item in value.items()}, depth)


def _lines(items: Iterable[object], depth: int) -> str:
    return _block("[]", [_encode(item) for item in items], depth)


def _table(fields: Mapping[str, str], depth: int) -> str:
    return _block("{}", [f"{_encode(key)}: {text}" for key, text in fields.items()], depth)


def _block(brackets: str, lines: Sequence[str], depth: int) -> str:
    if not lines:
        return brackets
    outer = "\n" + "  " * depth
    inner = outer + "  "
    return brackets[0] + inner + f",{inner}".join(lines) + outer + brackets[1]

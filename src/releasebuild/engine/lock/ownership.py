"""Who owns which file: the lock, kept in step with a build, together with what this checkout wrote."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256

from releasebuild.api.errors import Message
from releasebuild.engine.cache.store import Cache
from releasebuild.engine.files.places import Places
from releasebuild.engine.lock.fingerprint import release_changes
from releasebuild.engine.lock.reader import lock_bytes, parse_lock
from releasebuild.engine.lock.record import Leftover, Lock, Record, write_lock
from releasebuild.engine.report.results import OutputFile
from releasebuild.spec.model import Spec, StepSpec

_WRITTEN = "written"


class Ownership:
    def __init__(self, spec: Spec, cache: Cache, *, writable: bool) -> None:
        self.places = Places(spec.file.root)
        self.mutex = threading.RLock()
        """Held across a commit, so that two steps cannot both claim a file."""
        self.stored, self.stored_digest = Lock(), ""
        if (data := lock_bytes(spec.file.lock)) is not None:
            self.stored_digest = sha256(data).hexdigest()
            self.stored = parse_lock(data, os.path.basename(spec.file.lock))
        self._spec = spec
        self._cache = cache
        self._writable = writable
        self._records = {name: record for name, record in self.stored.steps.items() if name in spec.steps}
        self._former = list(self.stored.leftovers)
        self._owners: dict[str, str | None] | None = None
        for name, record in self.stored.steps.items():
            if name not in spec.steps:
                self._former += _as_leftovers(name, record)

    def record(self, step: str) -> Record | None:
        return self._records.get(step)

    def owners(self) -> Mapping[str, str | None]:
        """By key, the step that owns each file that a step wrote or is declared to write. None for a leftover."""
        with self.mutex:
            if self._owners is None:
                self._owners = {self.places.key(leftover.path): None for leftover in self._retired()}
                self._owners |= self._live_owners()
                for step in self._spec.steps.values():
                    if step.output is not None and step.step.produces == "file":
                        self._owners[self.places.key(step.output)] = step.name
            return self._owners

    def current_files(self, step: StepSpec) -> Sequence[OutputFile]:
        """The files that the step wrote under its present `output`."""
        record = self.record(step.name)
        return record.outputs if record is not None and record.output == step.output else ()

    def former_files(self, step: StepSpec) -> list[OutputFile]:
        """Others that it wrote there, under a lock that git has since swapped or before `output` changed and back."""
        former = [old for old in self.leftovers() if (old.step, old.output) == (step.name, step.output)]
        return [OutputFile(old.path, old.size, old.sha256) for old in former]

    def written_files(self, step: StepSpec) -> list[OutputFile]:
        return [*self.current_files(step), *self.former_files(step)]

    def leftovers(self) -> list[Leftover]:
        """What earlier versions and removed steps wrote, and is still on disk."""
        with self.mutex:
            return self._on_disk(self._retired())

    def put(self, step: str, record: Record) -> None:
        """Replace a step's record, and write the lock. If that fails, nothing has changed."""
        with self.mutex:
            if (old := self._records.get(step)) == record:
                return
            before = dict(self._records), list(self._former)
            self._records[step] = record
            if old is not None and old.output != record.output:
                self._former += _as_leftovers(step, old)
            self._owners = None
            try:
                self.save()
            except OSError:
                self._records, self._former = before
                raise

    def release(self, paths: Iterable[str]) -> None:
        """Stop counting these paths as leftovers."""
        with self.mutex:
            gone = set(paths)
            self._former = [leftover for leftover in self._former if leftover.path not in gone]
            self._cache.delete(_WRITTEN, gone)
            self._owners = None

    def save(self) -> None:
        """Write the lock, if it has changed and there is something to record."""
        with self.mutex:
            if self._records or self.stored.release:
                self._store(Lock(self._spec.release, dict(self._records), self._on_disk(self._former)))

    def save_leftovers(self) -> None:
        """Drop the leftovers that are gone from the lock, and leave the rest of it as the last build wrote it."""
        remaining = list(set(self.stored.leftovers).intersection(self._former))
        self._store(self.stored._replace(leftovers=self._on_disk(remaining)))

    def note_written(self, step: StepSpec, files: Iterable[OutputFile]) -> None:
        """Remember these outside the lock too, which git may swap for one that does not know them."""
        rows = {file.path: json.dumps([file.size, file.sha256, step.name, step.output]) for file in files}
        self._cache.put(_WRITTEN, rows)

    def unrecorded(self) -> list[Leftover]:
        """What this checkout wrote that the lock does not mention."""
        recorded = self.stored.outputs.keys() | {leftover.path for leftover in self.stored.leftovers}
        rows = self._cache.all(_WRITTEN)
        return [Leftover(path, *json.loads(rows[path])) for path in rows.keys() - recorded]

    def last_written(self, path: str) -> str | None:
        """The digest with which this checkout last wrote a path."""
        row = self._cache.get(_WRITTEN, path)
        return None if row is None else Leftover(path, *json.loads(row)).sha256

    def adopt(self, leftovers: Iterable[Leftover]) -> None:
        with self.mutex:
            self._former += leftovers
            self._owners = None

    def header_errors(self) -> tuple[Message, ...]:
        """How the stored lock differs from the spec, other than in the steps that both have."""
        name, hint = os.path.basename(self._spec.file.lock), "run releasebuild, and commit the lock"
        return tuple(Message(change, name, hint=hint) for change in self._header_changes())

    def _header_changes(self) -> list[str]:
        old, new = self.stored.release, self._spec.release
        if old is None:
            return ["does not exist"]
        return [
            *release_changes(old, new),
            *(f"step {name} was removed from the spec" for name in self.stored.steps if name not in self._spec.steps),
        ]

    def _store(self, lock: Lock) -> None:
        if self._writable and lock != self.stored:
            self.stored_digest = sha256(write_lock(self._spec.file.lock, lock)).hexdigest()
            self.stored = lock

    def _live_owners(self) -> dict[str, str]:
        steps = self._spec.steps.values()
        return {self.places.key(file.path): step.name for step in steps for file in self.current_files(step)}

    def _retired(self) -> list[Leftover]:
        """Former files, and those of a step whose `output` has changed since it last ran."""
        moved = [(name, old) for name, old in self._records.items() if old.output != self._spec.steps[name].output]
        return self._former + [leftover for name, record in moved for leftover in _as_leftovers(name, record)]

    def _on_disk(self, leftovers: Sequence[Leftover]) -> list[Leftover]:
        live = self._live_owners() if leftovers else {}
        return sorted(
            {old for old in leftovers if self.places.key(old.path) not in live and self.places.exists(old.path)}
        )


def _as_leftovers(step: str, record: Record) -> list[Leftover]:
    return [Leftover(*file, step, record.output or "") for file in record.outputs]

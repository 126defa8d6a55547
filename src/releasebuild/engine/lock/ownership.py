"""Who owns which file: the lock's records, kept in step with a build, together with what this checkout wrote."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from releasebuild.api.errors import Message
from releasebuild.engine.cache.store import Cache
from releasebuild.engine.files.places import Places
from releasebuild.engine.lock.file import LockFile
from releasebuild.engine.lock.fingerprint import release_changes
from releasebuild.engine.lock.record import Leftover, Lock, Record
from releasebuild.engine.report.results import OutputFile
from releasebuild.spec.model import Spec, StepSpec

_WRITTEN = "written"


class Claim(NamedTuple):
    """A step wrote a file, or is declared to."""

    step: str
    output: str
    path: str
    is_leftover: bool


class Ownership:
    def __init__(self, spec: Spec, cache: Cache, *, writable: bool) -> None:
        self.places = Places(spec.file)
        self.file = LockFile(spec.file.lock)
        self.mutex = threading.RLock()
        """Held across a commit, so that two steps cannot both claim a file."""
        self.claims: dict[str, Claim] = {}
        """By key."""
        self._spec, self._cache, self._writable = spec, cache, writable
        self._records = {name: record for name, record in self.file.lock.steps.items() if name in spec.steps}
        self._former_at: defaultdict[str, set[Leftover]] = defaultdict(set)
        self._former_of: defaultdict[str, set[Leftover]] = defaultdict(set)
        self._unsaved = False
        self.adopt(self.file.lock.leftovers)
        for name, record in self.file.lock.steps.items():
            if name not in spec.steps or record.output != spec.steps[name].output:
                self.adopt(record.as_leftovers(name))
        for step in spec.steps.values():
            self._claim(step, [file.path for file in self.current_files(step)])
        for step in spec.steps.values():
            self._claim(step, [step.output] if step.output and step.step.produces == "file" else [])

    def record(self, step: str) -> Record | None:
        return self._records.get(step)

    def owner(self, path: str) -> str | None:
        claim = self.claims.get(self.places.key(path))
        return None if claim is None or claim.is_leftover else claim.step

    def current_files(self, step: StepSpec) -> Sequence[OutputFile]:
        """The files that the step wrote under its present `output`."""
        record = self.record(step.name)
        return record.outputs if record is not None and record.output == step.output else ()

    def former_files(self, step: StepSpec) -> list[OutputFile]:
        """Others that it wrote there, under a lock that git has since swapped or before `output` changed and back."""
        with self.mutex:
            former = [old for old in self._former_of.get(step.name, ()) if old.output == step.output]
        return [OutputFile(old.path, old.size, old.sha256) for old in self._on_disk(self._unclaimed(former))]

    def written_files(self, step: StepSpec) -> list[OutputFile]:
        return [*self.current_files(step), *self.former_files(step)]

    def leftovers(self) -> list[Leftover]:
        """What earlier versions and removed steps wrote, and is still on disk."""
        with self.mutex:
            return self._on_disk(self._unclaimed(set().union(*self._former_of.values())))

    def known_digests(self, path: str) -> set[str]:
        """Those with which a step left a file at this path, as far as the leftovers and this checkout know."""
        row = self._cache.get(_WRITTEN, path)
        written = [Leftover(path, *json.loads(row))] if row else []
        return {old.sha256 for old in (*written, *self._former_at.get(self.places.key(path), ()))}

    def put(self, name: str, record: Record) -> None:
        """Replace a step's record, and write the lock if that is due. If the write fails, nothing has changed."""
        with self.mutex:
            if (old := self._records.get(name)) == record:
                return
            self._set(name, record)
            self._unsaved = True
            try:
                if self.file.is_due:
                    self.save()
            except OSError:
                self._set(name, old)
                raise

    def catch_up(self, *, now: bool = False) -> None:
        """Write the records that are waiting, if that is due. A failure is left for the last write to report."""
        if self._unsaved and (now or self.file.is_due) and self.mutex.acquire(blocking=False):
            with contextlib.suppress(OSError):
                self.save()
            self.mutex.release()

    def save(self, *, complete: bool = False) -> None:
        """Only a `complete` build records the spec's header by itself, and forgets the leftovers that are not here."""
        with self.mutex:
            if self._writable and (self._unsaved or (complete and (self._records or self.file.lock.release))):
                # A step whose `output` has changed still has its old files in its record.
                recorded = {name: record.output for name, record in self._records.items()}
                former = self._unclaimed(
                    old
                    for name, files in self._former_of.items()
                    for old in files
                    if old.output != recorded.get(name) or old.output == self._spec.steps[name].output
                )
                self.file.write(
                    Lock(self._spec.release, dict(self._records), self._on_disk(former) if complete else former)
                )
            self._unsaved = False

    def save_leftovers(self, disowned: Collection[str] = ()) -> None:
        """Drop from the lock the leftovers that are released or gone, and those steps that are `disowned`."""
        lock = self.file.lock
        leftovers = [old for old in lock.leftovers if old in self._former_of.get(old.step, ())]
        steps = {name: record for name, record in lock.steps.items() if name not in disowned}
        self.file.write(Lock(lock.release, steps, self._on_disk(self._unclaimed(leftovers))))

    def adopt(self, leftovers: Iterable[Leftover]) -> None:
        with self.mutex:
            for old in leftovers:
                key = self.places.key(old.path)
                self._former_at[key].add(old)
                self._former_of[old.step].add(old)
                self.claims.setdefault(key, Claim(old.step, old.output, old.path, is_leftover=True))

    def release(self, paths: Collection[str]) -> None:
        """Stop counting these paths as leftovers."""
        with self.mutex:
            for key in map(self.places.key, paths):
                for old in self._former_at.pop(key, ()):
                    self._former_of[old.step].discard(old)
                if key in self.claims and self.claims[key].is_leftover:
                    del self.claims[key]
            self._cache.delete(_WRITTEN, paths)

    def note_written(self, step: StepSpec, files: Iterable[OutputFile]) -> None:
        """Remember these outside the lock too, which git may swap for one that does not know them."""
        rows = {file.path: json.dumps([file.size, file.sha256, step.name, step.output]) for file in files}
        self._cache.put(_WRITTEN, rows)

    def unrecorded(self) -> list[Leftover]:
        """What this checkout wrote that the lock does not mention."""
        lock, rows = self.file.lock, self._cache.all(_WRITTEN)
        recorded = lock.outputs.keys() | {leftover.path for leftover in lock.leftovers}
        return [Leftover(path, *json.loads(rows[path])) for path in rows.keys() - recorded]

    def header_errors(self) -> tuple[Message, ...]:
        """How the stored lock differs from the spec, other than in the steps that both have."""
        lock, changes = self.file.lock, ["does not exist"]
        if lock.release is not None:
            removed = [f"step {name} was removed from the spec" for name in lock.steps if name not in self._spec.steps]
            changes = release_changes(lock.release, self._spec.release) + removed
        return tuple(
            Message(change, self.file.name, hint="run releasebuild, and commit the lock") for change in changes
        )

    def _set(self, name: str, record: Record | None) -> None:
        step, before = self._spec.steps[name], {file.path for file in self.current_files(self._spec.steps[name])}
        if record is None:
            del self._records[name]
        else:
            self._records[name] = record
        paths = {file.path for file in self.current_files(step)}
        self._claim(step, paths - before)
        for key in map(self.places.key, before - paths - {step.output}):
            if key in self.claims and self.claims[key].step == name and self.claims[key].path not in paths:
                del self.claims[key]
                self.adopt(list(self._former_at.get(key, ())))

    def _claim(self, step: StepSpec, paths: Iterable[str]) -> None:
        output = step.output or ""
        self.claims.update({self.places.key(path): Claim(step.name, output, path, False) for path in paths})

    def _unclaimed(self, leftovers: Iterable[Leftover]) -> list[Leftover]:
        """Without those that a step has written since."""

        def is_written(path: str) -> bool:
            owner = self.owner(path)
            return owner is not None and bool(self.current_files(self._spec.steps[owner]))

        return sorted(old for old in leftovers if not is_written(old.path))

    def _on_disk(self, leftovers: Iterable[Leftover]) -> list[Leftover]:
        return [old for old in leftovers if os.path.lexists(self.places.location(old.path))]

"""Keeps `release.lock` in step with a build."""

from __future__ import annotations

import contextlib
from collections.abc import Collection

from releasebuild.api.errors import Message
from releasebuild.engine.lock.file import LockFile
from releasebuild.engine.lock.fingerprint import release_changes
from releasebuild.engine.lock.ownership import Ownership
from releasebuild.engine.lock.record import Lock, Record
from releasebuild.spec.model import Spec


class Recorder:
    def __init__(self, spec: Spec, file: LockFile, ownership: Ownership, *, writable: bool) -> None:
        self.file = file
        self._spec, self._ownership, self._writable = spec, ownership, writable
        self._unsaved = False

    def put(self, name: str, record: Record) -> None:
        """Replace a step's record, and write the lock if that is due. If the write fails, nothing has changed."""
        with self._ownership.mutex:
            if (old := self._ownership.record(name)) == record:
                return
            self._ownership.set_record(name, record)
            self._unsaved = True
            try:
                if self.file.is_due:
                    self.save()
            except OSError:
                self._ownership.set_record(name, old)
                raise

    def catch_up(self, *, now: bool = False) -> None:
        """Write the records that are waiting, if that is due. A failure is left for the last write to report."""
        if self._unsaved and (now or self.file.is_due) and self._ownership.mutex.acquire(blocking=False):
            with contextlib.suppress(OSError):
                self.save()
            self._ownership.mutex.release()

    def save(self, *, complete: bool = False) -> None:
        """Only a `complete` build records the spec's header by itself, and forgets the leftovers that are not here."""
        records, steps = self._ownership.records, self._spec.steps
        with self._ownership.mutex:
            if self._writable and (self._unsaved or (complete and (records or self.file.lock.release))):
                # A step whose `output` has changed still has its old files in its record.
                moved = {(name, each.output) for name, each in records.items() if each.output != steps[name].output}
                leftovers = self._ownership.leftovers(on_disk=complete)
                former = [old for old in leftovers if (old.step, old.output) not in moved]
                self.file.write(Lock(self._spec.release, dict(records), former))
            self._unsaved = False

    def save_leftovers(self, disowned: Collection[str] = ()) -> None:
        """Drop from the lock the leftovers that are released or gone, and those steps that are `disowned`."""
        lock = self.file.lock
        steps = {name: record for name, record in lock.steps.items() if name not in disowned}
        self.file.write(Lock(lock.release, steps, sorted({*lock.leftovers} & {*self._ownership.leftovers()})))

    def header_errors(self) -> tuple[Message, ...]:
        """How the stored lock differs from the spec, other than in the steps that both have."""
        lock, changes = self.file.lock, ["does not exist"]
        if lock.release is not None:
            removed = [f"step {name} was removed from the spec" for name in lock.steps if name not in self._spec.steps]
            changes = release_changes(lock.release, self._spec.release) + removed
        hint = "run releasebuild, and commit the lock"
        return tuple(Message(change, self.file.name, hint=hint) for change in changes)

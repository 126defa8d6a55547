"""Keeps `release.lock` in step with a build."""

import contextlib
from collections.abc import Collection

from releasebuild.api.errors import Message
from releasebuild.engine.lock.file import LockFile
from releasebuild.engine.lock.fingerprint import Fingerprint, release_changes
from releasebuild.engine.lock.ownership import Ownership
from releasebuild.engine.lock.record import Lock, Record
from releasebuild.spec.model import Spec


class Recorder:
    """If `deferred`, only `save` writes. A build that lacks files cannot repair a lock that it left half done."""

    def __init__(self, spec: Spec, file: LockFile, ownership: Ownership, *, writable: bool, deferred: bool) -> None:
        self.file, self.deferred = file, deferred
        self._spec, self._ownership, self._writable = spec, ownership, writable
        self._unsaved = False
        self._folded = any(record.last_read.folders for record in ownership.records.values() if record.last_read)
        self._doubted, self._confirmed = set(file.lock.unconfirmed), set[str]()

    @property
    def unconfirmed(self) -> tuple[str, ...]:
        return tuple(sorted(self._ownership.records.keys() & self._doubted - self._confirmed))

    def put(self, name: str, record: Record, *, now: bool = False) -> None:
        """Replace a step's record, and write the lock `now` or if that is due. If that fails, nothing has changed."""
        with self._ownership.mutex:
            old = self._ownership.record(name)
            if record.last_read is not None:
                self._doubt_others(name, old.last_read if old else None, record.last_read)
            if record.state == "built":
                self.confirm(name)
            if old == record:
                return
            self._ownership.set_record(name, record)
            self._unsaved = True
            try:
                if not self.deferred and (now or self.file.is_due):
                    self.save()
                elif now and self._writable:
                    lock = self.file.lock
                    steps = {**lock.steps, name: record}
                    self.file.write(lock._replace(release=lock.release or self._spec.release, steps=steps))
            except OSError:
                self._ownership.set_record(name, old)
                raise

    def confirm(self, name: str) -> None:
        """The step's record is true of the sources as they are now."""
        self._unsaved |= name in self._doubted and name not in self._confirmed
        self._confirmed.add(name)

    def catch_up(self, *, now: bool = False) -> None:
        """Write the records that are waiting, if that is due. A failure is left for the last write to report."""
        is_due = self._unsaved and not self.deferred and (now or self.file.is_due)
        if is_due and self._ownership.mutex.acquire(blocking=False):
            with contextlib.suppress(OSError):
                self.save()
            self._ownership.mutex.release()

    def save(self, *, complete: bool = False) -> None:
        """Only a `complete` build records the spec's header by itself, and forgets the leftovers that are gone."""
        records, steps = self._ownership.records, self._spec.steps
        with self._ownership.mutex:
            if self._writable and (self._unsaved or (complete and (records or self.file.lock.release))):
                # A step whose `output` has changed still has its old files in its record.
                moved = {(name, each.output) for name, each in records.items() if each.output != steps[name].output}
                leftovers = self._ownership.leftovers(on_disk=complete and not self.deferred)
                former = [old for old in leftovers if (old.step, old.output) not in moved]
                self.file.write(Lock(self._spec.release, dict(records), former, self.unconfirmed))
            self._unsaved = False

    def save_leftovers(self, disowned: Collection[str] = ()) -> None:
        """Drop from the lock the leftovers that are released or gone, and those steps that are `disowned`."""
        lock = self.file.lock
        steps = {name: record for name, record in lock.steps.items() if name not in disowned}
        self.file.write(
            lock._replace(steps=steps, leftovers=sorted({*lock.leftovers} & {*self._ownership.leftovers()}))
        )

    def header_errors(self) -> tuple[Message, ...]:
        """How the stored lock differs from the spec, other than in the steps that both have."""
        lock, changes = self.file.lock, ["does not exist"]
        if lock.release is not None:
            removed = [f"step {name} was removed from the spec" for name in lock.steps if name not in self._spec.steps]
            changes = release_changes(lock.release, self._spec.release) + removed
        hint = "run releasebuild, and commit the lock"
        return tuple(Message(change, self.file.name, hint=hint) for change in changes)

    def _doubt_others(self, name: str, old: Fingerprint | None, new: Fingerprint) -> None:
        """Those that may have read an older version of the sources that this step has now read."""
        self._folded |= bool(new.folders)
        if name in self.file.lock.unconfirmed:
            old = None
        if not self._folded or old == new:
            return
        files = {file.path for file in {*new.files} ^ {*(old.files if old else ())} if file.step is None}
        folders = {folder.path for folder in {*new.folders} ^ {*(old.folders if old else ())}}
        for other, record in self._ownership.records.items():
            if other != name and record.fingerprint and record.fingerprint.shares_folded_sources(files, folders):
                self._doubted.add(other)

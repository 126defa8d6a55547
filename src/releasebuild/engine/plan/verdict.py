"""Whether a step is up to date, and if not, why. `build`, `-n`, `check` and `publish` all ask here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from releasebuild.engine.cache.digests import Digests
from releasebuild.engine.cache.store import Cache
from releasebuild.engine.lock.fingerprint import Fingerprint, InputRecord
from releasebuild.engine.lock.ownership import Ownership
from releasebuild.engine.lock.record import Record
from releasebuild.engine.plan.absent import AbsentFiles
from releasebuild.engine.plan.inputs import Found, Inputs
from releasebuild.engine.plan.shortcut import Shortcut
from releasebuild.engine.report.events import Meter
from releasebuild.spec.model import StepSpec

_UNFINISHED = {"pending": "its last build was interrupted while committing", "failed": "its last build failed"}


class Verdict(NamedTuple):
    changes: Sequence[str] = ()
    """How its fingerprint differs from the locked one."""
    damage: Sequence[str] = ()
    """How its files differ from the locked ones."""
    unrecorded: Sequence[str] = ()
    """Differences that rerun nothing by themselves, but make the lock untrue of the spec."""
    record: Record | None = None
    """What the lock should say of it, if it need not run."""

    @property
    def reasons(self) -> list[str]:
        """Why it must run."""
        return [*self.changes, *self.damage]


class Judge:
    def __init__(self, ownership: Ownership, digests: Digests, cache: Cache, *, rehash: bool) -> None:
        self._ownership = ownership
        self._digests = digests
        self._shortcut = Shortcut(cache, ownership, digests, forget=rehash)

    def verdict(
        self, step: StepSpec, inputs: Inputs, meter: Meter, *, thorough: bool, absent: AbsentFiles | None = None
    ) -> Verdict:
        """A file is hashed only if that can show a difference.

        Unless `thorough`, the first evident difference is enough: a step that must run anyway hashes as it goes.
        """
        old = self._ownership.record(step.name)
        if old is None or old.fingerprint is None:
            if absent is not None:
                absent.complete(step, Fingerprint.declared(step))
            return Verdict(changes_since(old, Fingerprint.declared(step)))
        obsolete = {file.path: "is obsolete" for file in self._ownership.former_files(step)}
        if not (obsolete or absent) and self._shortcut.holds(step, inputs, old):
            return Verdict(record=old)
        unrecorded = entry_changes(old, step)
        fingerprint = self._fingerprint(step, inputs)
        if not thorough and (changes := changes_since(old, fingerprint)):
            return Verdict(changes, (), unrecorded)
        if doubtful := fingerprint.doubtful(old.fingerprint):
            self._digests.get_all({path: inputs.stamps[path] for path in doubtful}, meter)
            fingerprint = self._fingerprint(step, inputs)
        changes = changes_since(old, fingerprint if absent is None else absent.complete(step, fingerprint))
        damage = self._digests.damage(old.outputs, meter) if thorough or not changes else {}
        if absent is not None:
            changes += absent.disagreements(step)
            damage = absent.excuse(damage)
        verdict = Verdict(changes, [f"output {path} {how}" for path, how in (damage | obsolete).items()], unrecorded)
        if verdict.reasons:
            return verdict
        return verdict._replace(record=replace(old, fingerprint=fingerprint, entries=entries_of(step)))

    def new_record(self, step: StepSpec, inputs: Inputs) -> Record:
        """For a step that has just run, so that all its inputs are hashed. It lacks what the step made."""
        return Record("built", step.output, (), self._fingerprint(step, inputs), entries_of(step))

    def confirm(self, step: StepSpec, inputs: Inputs, record: Record) -> None:
        """The record has just been made from these inputs, or been found true of them."""
        self._shortcut.note(step, inputs, record)

    def save(self) -> None:
        """Spare the next build the work, once the lock is final."""
        self._shortcut.save()

    def _fingerprint(self, step: StepSpec, inputs: Inputs) -> Fingerprint:
        """With the digests that are known so far."""

        def records(files: Iterable[Found]) -> list[InputRecord]:
            return [
                InputRecord(name, path, stamp.size, self._digests.known(path, stamp), executable, producer)
                for name, path, stamp, executable, producer in files
            ]

        tracked = sorted(set(records(file for files in inputs.tracked.values() for file in files)))
        return Fingerprint.declared(step)._replace(inputs=records(inputs.files), tracked=tracked)


def changes_since(record: Record | None, fingerprint: Fingerprint | None) -> list[str]:
    if record is None:
        return ["never built"]
    if record.fingerprint is None or fingerprint is None:
        return [_UNFINISHED[record.state]]
    return fingerprint.changes_since(record.fingerprint)


def entries_of(step: StepSpec) -> list[Mapping[str, Any]]:
    """What the lock records of how the step's files were asked for. The options settle the optional tracked ones."""
    return [entry.as_json() for entry in (*step.entries, *(entry for entry in step.tracked if not entry.optional))]


def entry_changes(record: Record, step: StepSpec) -> list[str]:
    old, new = record.entries, entries_of(step)
    if old == new:
        return []
    was, now = ([entry.get("entry") for entry in a if entry not in b] for a, b in ((old, new), (new, old)))
    return [
        *(f"input entry {entry} {'changed' if entry in was else 'added'}" for entry in now),
        *(f"input entry {entry} removed" for entry in was if entry not in now),
    ]

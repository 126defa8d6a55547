"""Whether a step is up to date, and if not, why. `build`, `-n`, `check` and `publish` all ask here."""

from __future__ import annotations

import json
import marshal
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from releasebuild.api.errors import Message, ReleaseError
from releasebuild.engine.cache.digests import Digests, DigestTable
from releasebuild.engine.cache.store import Cache
from releasebuild.engine.files.places import Places
from releasebuild.engine.files.stamps import Stamp, is_executable, stamp_at
from releasebuild.engine.lock.file import LockFile
from releasebuild.engine.lock.fingerprint import Fingerprint
from releasebuild.engine.lock.folding import InputRecord
from releasebuild.engine.lock.listings import Listings
from releasebuild.engine.lock.ownership import Ownership
from releasebuild.engine.lock.record import Learnt, Lock, Record
from releasebuild.engine.plan.inputs import FoundFile, Inputs
from releasebuild.engine.plan.order import Graph
from releasebuild.engine.plan.visibility import swapped
from releasebuild.engine.report.events import Meter
from releasebuild.engine.report.results import OutputFile
from releasebuild.spec.model import StepSpec

if TYPE_CHECKING:
    from releasebuild.engine.plan.absent import AbsentFiles


_SHORTCUT = "shortcut"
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
    lacks_sources: bool = False
    """Some that it was built from are not on this machine."""

    @property
    def reasons(self) -> list[str]:
        """Why it must run."""
        return [*self.changes, *self.damage]


class Shortcut:
    """Knows a step that is up to date by the stamps of its files alone.

    A digest stands for as long as its file's stamp does. So if the lock, the step and every stamp are as they were when
    its record was last found true, it still is, and no digest need be loaded.
    """

    def __init__(self, cache: Cache, file: LockFile, places: Places, digests: DigestTable, *, forget: bool) -> None:
        self._cache, self._file, self._places, self._digests = cache, file, places, digests
        if forget:  # `--rehash` may find other bytes under the same stamps, which later builds must not overlook
            cache.delete(_SHORTCUT, [""])
        # One value, so that its parts cannot come from two builds.
        self._saved = json.loads(cache.get(_SHORTCUT, "") or '["", {}]')
        stats = self._saved[1] if self._saved[0] == file.digest else {}
        self._stats = {name: (record, stats[name]) for name, record in file.lock.steps.items() if name in stats}
        self._held: set[str] = set()

    def holds(self, step: StepSpec, inputs: Inputs, record: Record) -> bool:
        if step.name not in self._stats:
            return False
        outputs = self._outputs(record)
        self._digests.keep(chain(outputs, (file.path for file in inputs)))
        if held := self._stats[step.name] == (record, _stat_digest(step, inputs, outputs.values())):
            self._held.add(step.name)
        return held

    def note(self, step: StepSpec, inputs: Inputs, record: Record) -> None:
        if step.name in self._held and self._stats[step.name][0] is record:
            return
        outputs = self._outputs(record)
        if all((now := outputs[f.path]) and self._digests.known(f.path, now) == f.sha256 for f in record.outputs):
            self._stats[step.name] = record, _stat_digest(step, inputs, outputs.values())

    def save(self) -> None:
        """Only what is true of the lock on disk, which a failed step or `--locked` can set apart from the build's."""
        stored = self._file.lock.steps
        stats = {name: stat for name, (record, stat) in self._stats.items() if stored.get(name) == record}
        if (saved := [self._file.digest, stats]) != self._saved:
            self._cache.put(_SHORTCUT, {"": json.dumps(saved)})

    def _outputs(self, record: Record) -> Mapping[str, Stamp | None]:
        return {file.path: stamp_at(self._places.location(file.path)) for file in record.outputs}


class Judge:
    def __init__(
        self,
        graph: Graph,
        ownership: Ownership,
        digests: Digests,
        listings: Listings,
        shortcut: Shortcut,
        absent: AbsentFiles | None,
    ) -> None:
        self._graph, self._ownership, self._digests = graph, ownership, digests
        self._listings, self._shortcut, self._absent = listings, shortcut, absent

    def verdict(self, step: StepSpec, inputs: Inputs, meter: Meter, *, thorough: bool) -> Verdict:
        """A file is hashed only if that can show a difference.

        Unless `thorough`, the first evident difference is enough: a step that must run anyway hashes as it goes.
        """
        old, absent = self._ownership.record(step.name), self._absent
        if old is None or old.fingerprint is None:
            return Verdict(["never built" if old is None else _UNFINISHED[old.state]])
        obsolete = {file.path: "is obsolete" for file in self._ownership.former_files(step)}
        if not obsolete and self._shortcut.holds(step, inputs, old):
            return Verdict(record=old)
        unrecorded = list(_entry_changes(old.entries, _entries(step)))
        locked, fingerprint = self._comparable(step, old.fingerprint), self._fingerprint(step, inputs)
        unmatched = [path for path in locked.sources if path not in inputs.stamps]
        if not inputs.faults:
            self._require_no_swap(step, unmatched)
        lacking = self._lacks_sources(unmatched, fingerprint, locked)
        if not (thorough or absent) and (changes := fingerprint.changes_since(locked)):
            return Verdict(changes, (), unrecorded, lacks_sources=lacking)
        if unhashed := fingerprint.needs_hashing(locked):
            self._digests.get_all({path: inputs.stamps[path] for path in unhashed}, meter)
            fingerprint = self._fingerprint(step, inputs)
        if absent is not None:
            fingerprint = absent.with_folders(step, fingerprint, locked)
        changes = fingerprint.changes_since(locked)
        damage = self._damage(old, meter) if thorough or not changes else {}
        if absent is not None:
            changes += absent.disagreements(step)
            damage = {path: how for path, how in damage.items() if not absent.is_absent(path)}
        outputs = [f"output {path} {how}" for path, how in (damage | obsolete).items()]
        verdict = Verdict(changes, outputs, unrecorded, lacks_sources=lacking)
        if verdict.reasons:
            return verdict
        fingerprint = self._to_lock(fingerprint, locked, old.fingerprint)
        return verdict._replace(record=replace(old, fingerprint=fingerprint, entries=_entries(step)))

    def require_known_sources(self, step: StepSpec, inputs: Inputs, verdict: Verdict, meter: Meter) -> None:
        """Before a build records a step, it must know all the absent sources, and their digests."""
        if (absent := self._absent) is None:
            return
        from releasebuild.engine.plan.absent import WITH_THE_FILES, unknown_sources

        errors = [Message(reason, hint=WITH_THE_FILES) for reason in absent.disagreements(step)]
        if verdict.record is None or verdict.unrecorded:
            self._digests.get_all(inputs.stamps if absent.read_by(step).folders else {}, meter)
            errors += unknown_sources(step, self._fingerprint(step, inputs), absent, self._ownership.places)
        if errors:
            raise ReleaseError(*errors)

    def record(
        self, step: StepSpec, inputs: Inputs, made: Record, learnt: Callable[[Fingerprint], Learnt]
    ) -> tuple[Record, list[str]]:
        """Complete the record of what a step has just made. Now that all is hashed, the reasons are complete too."""
        old, found, changes = self._ownership.record(step.name), self._fingerprint(step, inputs), []
        if old is None or old.fingerprint is None:
            fingerprint = self._listings.fold(found)
        else:
            locked = self._comparable(step, old.fingerprint)
            fingerprint, changes = self._to_lock(found, locked, old.fingerprint), found.changes_since(locked)
        record = replace(made, fingerprint=fingerprint, entries=_entries(step), learnt=learnt(fingerprint))
        # Modes that were never recorded are no reason to rewrite the lock.
        return old if old is not None and replace(record, executable=None) == old else record, changes

    def confirm(self, step: StepSpec, inputs: Inputs, record: Record) -> None:
        """The record has just been made from these inputs, or been found true of them."""
        if self._absent is None:  # a build that allows nothing to be absent would trust it too
            self._shortcut.note(step, inputs, record)

    def save(self, lock: Lock) -> None:
        """Spare the next build the work, once the lock is final."""
        self._shortcut.save()
        self._listings.keep_only(lock)

    def _require_no_swap(self, step: StepSpec, unmatched: Sequence[str]) -> None:
        """The step would run without these sources, and so delete or replace their only copy.

        A link to a leftover is in no such danger, but a source that a link makes a leftover would be dropped.
        """
        hint = "replace the link between the two with a copy, or remove it"
        errors = [
            Message(f"was a source, and is now one file with {claim.path}, which {claim.step} writes", path, hint=hint)
            for path, claim in swapped(step.name, unmatched, self._graph, self._ownership)
            if not claim.is_leftover or os.path.islink(self._ownership.places.location(claim.output))
        ]
        if errors:
            raise ReleaseError(*errors)

    def _lacks_sources(self, unmatched: Sequence[str], fingerprint: Fingerprint, locked: Fingerprint) -> bool:
        if locked.folders and len(fingerprint.files) < len(locked.files) + sum(each.files for each in locked.folders):
            return True
        return not all(os.path.exists(self._ownership.places.location(path)) for path in unmatched)

    def _fingerprint(self, step: StepSpec, inputs: Inputs) -> Fingerprint:
        """With the digests that are known so far."""
        known, make = self._digests.known, tuple.__new__

        def records(files: Iterable[FoundFile]) -> list[InputRecord]:
            return [
                make(InputRecord, (name, path, stamp.size, known(path, stamp), executable, producer))
                for name, path, stamp, executable, producer in files
            ]

        tracked = sorted(set(records(file for files in inputs.tracked.values() for file in files)))
        return Fingerprint.declared(step)._replace(inputs=records(inputs.files), tracked=tracked)

    def _comparable(self, step: StepSpec, locked: Fingerprint) -> Fingerprint:
        """With the defaults of options that the step has gained since, and file by file where the cache knows them."""
        if locked.uses == step.step.name:
            locked = locked._replace(options={**step.defaults, **locked.options})
        return self._listings.unfold(locked)

    def _to_lock(self, fingerprint: Fingerprint, comparable: Fingerprint, locked: Fingerprint) -> Fingerprint:
        """What has not changed stays as the lock spells it, so that an upgrade alone rewrites nothing."""
        if json.dumps(fingerprint.options, sort_keys=True) != json.dumps(comparable.options, sort_keys=True):
            return self._listings.fold(fingerprint)
        if fingerprint == comparable:
            return locked
        return self._listings.fold(fingerprint._replace(options=locked.options))

    def _damage(self, record: Record, meter: Meter) -> dict[str, str]:
        damage = self._digests.damage(record.outputs, meter)
        if record.executable is not None:
            damage |= self._wrong_modes((file for file in record.outputs if file.path not in damage), record.executable)
        return damage

    def _wrong_modes(self, files: Iterable[OutputFile], executable: frozenset[str]) -> Iterator[tuple[str, str]]:
        for file in files:
            now = is_executable(os.stat(self._ownership.places.location(file.path)))
            if now != (file.path in executable):
                yield file.path, f"is {'now' if now else 'no longer'} executable"


def _entries(step: StepSpec) -> list[Mapping[str, Any]]:
    """What the lock records of how the step's files were asked for. The options settle the optional tracked ones."""
    return [entry.as_json() for entry in (*step.entries, *(entry for entry in step.tracked if not entry.optional))]


def _entry_changes(old: Sequence[Mapping[str, Any]], new: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    if old == new:
        return
    before, after = ({json.dumps(each, sort_keys=True): each.get("entry") for each in side} for side in (old, new))
    was, now = ({a[key]: None for key in a if key not in b} for a, b in ((before, after), (after, before)))
    yield from (f"input entry {entry} {'changed' if entry in was else 'added'}" for entry in now)
    yield from (f"input entry {entry} removed" for entry in was if entry not in now)


def _stat_digest(step: StepSpec, inputs: Inputs, outputs: Iterable[Stamp | None]) -> str:
    entries = [entry.as_json() for entry in (*step.entries, *step.tracked)]
    declared = json.dumps([Fingerprint.declared(step), entries, list(outputs)])
    files = [_columns(files) for files in (inputs.files, *inputs.tracked.values())]
    # Of the ways to serialise 100,000 files it is by far the fastest, and its version 2 gives equal values equal bytes.
    return sha256(marshal.dumps([declared, files], 2)).hexdigest()


def _columns(files: Sequence[FoundFile]) -> list[object]:
    """Without the named tuples, which `marshal` refuses."""
    names, paths, stamps, executable, producers = zip(*files, strict=True) if files else [()] * len(FoundFile._fields)
    return [names, paths, list(chain.from_iterable(stamps)), executable, producers]

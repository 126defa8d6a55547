"""Looks at a project: what each step would read, and why it is out of date."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any, NamedTuple

from releasebuild.engine.cache.digests import Digests
from releasebuild.engine.cache.store import Cache
from releasebuild.engine.executors import Workers
from releasebuild.engine.files.stamps import stamp_at
from releasebuild.engine.lock.fingerprint import Fingerprint, InputRecord
from releasebuild.engine.lock.ownership import Ledger
from releasebuild.engine.lock.record import Leftover, Record
from releasebuild.engine.plan.inputs import Found, Inputs, resolve
from releasebuild.engine.plan.order import Graph
from releasebuild.engine.plan.settled import Saved, Settled
from releasebuild.engine.report.events import Meter, Reporter
from releasebuild.engine.report.results import OutputFile
from releasebuild.spec.model import Spec, StepSpec

_UNFINISHED = {"pending": "its last build was interrupted while committing", "failed": "its last build failed"}


class Survey(NamedTuple):
    spec: Spec
    graph: Graph
    cache: Cache
    ledger: Ledger
    digests: Digests
    settled: Settled
    stop: threading.Event
    """Set when the build is over or interrupted."""

    @classmethod
    @contextmanager
    def open(cls, spec: Spec, graph: Graph, workers: Workers, *, write_lock: bool, rehash: bool) -> Iterator[Survey]:
        with ExitStack() as stack:
            cache = stack.enter_context(closing(Cache(spec.file.state)))
            if rehash:  # it may find other bytes under the same stamps, which later builds must not overlook
                Saved().store(cache)
            saved = Saved.load(cache)
            ledger = Ledger(spec, cache, writable=write_lock, valid_digest=saved.lock_digest)
            digests = stack.enter_context(closing(Digests(spec.file.root, cache, workers, rehash=rehash)))
            survey = cls(spec, graph, cache, ledger, digests, Settled(cache, ledger, digests, saved), threading.Event())
            stack.callback(survey.stop.set)
            survey._adopt_unrecorded()
            yield survey

    def inputs(self, step: StepSpec) -> Inputs:
        return resolve(step, self.spec, self.ledger, self.graph)

    def fingerprint(self, step: StepSpec, inputs: Inputs) -> Fingerprint:
        """With the digests that are known so far."""

        def records(files: Iterable[Found]) -> list[InputRecord]:
            return [
                InputRecord(name, path, stamp.size, self.digests.known(path, stamp), executable, producer)
                for name, path, stamp, executable, producer in files
            ]

        tracked = sorted(set(records(file for files in inputs.tracked.values() for file in files)))
        return Fingerprint(
            step.step.name,
            step.code.identity,
            step.options,
            step.output,
            step.step.produces,
            records(inputs.files),
            tracked,
        )

    def compare(self, step: StepSpec, inputs: Inputs, meter: Meter, *, thorough: bool) -> tuple[Fingerprint, list[str]]:
        """The step's fingerprint, and how it differs from the recorded one.

        A file is hashed only if that can show a difference, and, unless `thorough`, only if none is evident already:
        a step that must run anyway hashes as it goes.
        """
        record = self.ledger.record(step.name)
        fingerprint = self.fingerprint(step, inputs)
        changes = changes_since(record, fingerprint)
        if record is None or record.fingerprint is None or (changes and not thorough):
            return fingerprint, changes
        if unhashed := [new for new in (*fingerprint.inputs, *fingerprint.tracked) if new.sha256 is None]:
            sizes = {old.path: old.size for old in (*record.fingerprint.inputs, *record.fingerprint.tracked)}
            doubtful = {new.path: inputs.stamps[new.path] for new in unhashed if sizes.get(new.path) == new.size}
            self.digests.get_all(doubtful, meter)
            fingerprint = self.fingerprint(step, inputs)
            changes = changes_since(record, fingerprint)
        return fingerprint, changes

    def damage(self, files: Sequence[OutputFile] | Sequence[Leftover], meter: Meter) -> dict[str, str]:
        """By path, `is missing` or `changed` for each file that has none of the digests recorded for it."""
        locations = {file.path: self.ledger.places.location(file.path) for file in files}
        stamps = {path: stamp for path, location in locations.items() if (stamp := stamp_at(location))}
        candidates = {
            file.path: stamp
            for file in files
            if (stamp := stamps.get(file.path)) and stamp.size == file.size
            if self.digests.known(file.path, stamp) or os.path.isfile(locations[file.path])
        }
        digests = self.digests.get_all(candidates, meter)
        intact = {file.path for file in files if digests.get(file.path) == file.sha256}
        return {path: "changed" if path in stamps else "is missing" for path in locations if path not in intact}

    def silent_meter(self) -> Meter:
        return Meter(Reporter(), "", "hashing", [self.stop])

    def _adopt_unrecorded(self) -> None:
        """Files that this checkout wrote are not sources, even under a lock that has never heard of them."""
        unrecorded = self.ledger.unrecorded()
        damaged = self.damage(unrecorded, self.silent_meter())
        self.ledger.release(damaged)
        self.ledger.adopt(file for file in unrecorded if file.path not in damaged)


def changes_since(record: Record | None, fingerprint: Fingerprint) -> list[str]:
    if record is None:
        return ["never built"]
    if record.fingerprint is None:
        return [_UNFINISHED[record.state]]
    return fingerprint.changes_since(record.fingerprint)


def entries_of(step: StepSpec) -> list[Mapping[str, Any]]:
    """What the lock records of how the step's files were asked for. The options settle the optional tracked ones."""
    return [entry.as_json() for entry in (*step.entries, *(entry for entry in step.tracked if not entry.optional))]


def entry_changes(record: Record | None, step: StepSpec) -> list[str]:
    """Differences that rerun nothing by themselves, but make the lock untrue of the spec."""
    if record is None or record.fingerprint is None:
        return []
    old, new = record.entries, entries_of(step)
    was, now = ([entry.get("entry") for entry in a if entry not in b] for a, b in ((old, new), (new, old)))
    return [
        *(f"input entry {entry} {'changed' if entry in was else 'added'}" for entry in now),
        *(f"input entry {entry} removed" for entry in was if entry not in now),
    ]

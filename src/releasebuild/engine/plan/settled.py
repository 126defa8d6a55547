"""Knows a step that is up to date by the stamps of its files alone.

A digest stands for as long as its file's stamp does. So if the lock, the step and every stamp are as they were when its
record was last found true, it still is, and neither the record's inputs nor the digests need be loaded.
"""

from __future__ import annotations

import json
import marshal
from collections.abc import Iterable, Mapping
from hashlib import sha256
from itertools import chain
from typing import NamedTuple

from releasebuild.engine.cache.digest_table import DigestTable
from releasebuild.engine.cache.store import Cache
from releasebuild.engine.files.stamps import Stamp, stamp_at
from releasebuild.engine.lock.ownership import Ledger
from releasebuild.engine.lock.record import Record
from releasebuild.engine.plan.inputs import Found, Inputs
from releasebuild.spec.model import StepSpec

_KIND = "settled"


class Saved(NamedTuple):
    """What the last build left in the cache, as one value, so that its parts cannot come from two builds."""

    lock_digest: str | None = None
    looks: Mapping[str, str] = {}

    @classmethod
    def load(cls, cache: Cache) -> Saved:
        return cls(*json.loads(cache.get(_KIND, "") or "[]"))

    def store(self, cache: Cache) -> None:
        cache.put(_KIND, {"": json.dumps(self)})


class Settled:
    def __init__(self, cache: Cache, ledger: Ledger, digests: DigestTable, saved: Saved) -> None:
        self._cache, self._ledger, self._digests, self._saved = cache, ledger, digests, saved
        looks = saved.looks if saved.lock_digest == ledger.stored_digest else {}
        self._looks = {name: (record, looks[name]) for name, record in ledger.stored.steps.items() if name in looks}

    def holds(self, step: StepSpec, inputs: Inputs, record: Record) -> bool:
        if step.name not in self._looks:
            return False
        outputs = self._outputs(record)
        self._digests.keep(chain(outputs, (file.path for file in inputs)))
        return self._looks[step.name] == (record, _look(step, inputs, outputs.values()))

    def note(self, step: StepSpec, inputs: Inputs, record: Record) -> None:
        """The record has just been made from these inputs, or been found true of them."""
        outputs = self._outputs(record)
        if all((now := outputs[f.path]) and self._digests.known(f.path, now) == f.sha256 for f in record.outputs):
            self._looks[step.name] = record, _look(step, inputs, outputs.values())

    def save(self) -> None:
        """Only what is true of the lock on disk, which a failed step or `--locked` can set apart from the build's."""
        stored = self._ledger.stored.steps
        looks = {name: look for name, (record, look) in self._looks.items() if stored.get(name) == record}
        if (saved := Saved(self._ledger.stored_digest, looks)) != self._saved:
            saved.store(self._cache)

    def _outputs(self, record: Record) -> Mapping[str, Stamp | None]:
        return {file.path: stamp_at(self._ledger.places.location(file.path)) for file in record.outputs}


def _look(step: StepSpec, inputs: Inputs, outputs: Iterable[Stamp | None]) -> str:
    entries = [entry.as_json() for entry in (*step.entries, *step.tracked)]
    kind = step.step.name, step.code.identity, step.step.produces
    declared = json.dumps([kind, step.options, step.output, entries, list(outputs)])
    files = [_columns(files) for files in (inputs.files, *inputs.tracked.values())]
    # Of the ways to serialise 100,000 files it is by far the fastest, and its version 2 gives equal values equal bytes.
    return sha256(marshal.dumps([declared, files], 2)).hexdigest()


def _columns(files: list[Found]) -> list[object]:
    """Without the named tuples, which `marshal` refuses."""
    names, paths, stamps, executable, producers = zip(*files, strict=True) if files else [()] * len(Found._fields)
    return [names, paths, list(chain.from_iterable(stamps)), executable, producers]

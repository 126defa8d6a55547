"""The verdict's shortcut: knows a step that is up to date by the stamps of its files alone.

A digest stands for as long as its file's stamp does. So if the lock, the step and every stamp are as they were when its
record was last found true, it still is, and no digest need be loaded.
"""

import json
import marshal
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from itertools import chain

from releasebuild.engine.cache.digest_table import DigestTable
from releasebuild.engine.cache.store import Cache
from releasebuild.engine.files.places import Places
from releasebuild.engine.files.stamps import Stamp, stamp_at
from releasebuild.engine.lock.file import LockFile
from releasebuild.engine.lock.fingerprint import Fingerprint
from releasebuild.engine.lock.record import Record
from releasebuild.engine.plan.inputs import FoundFile, Inputs
from releasebuild.spec.model import StepSpec

_KIND = "shortcut"


class Shortcut:
    def __init__(self, cache: Cache, file: LockFile, places: Places, digests: DigestTable, *, forget: bool) -> None:
        self._cache, self._file, self._places, self._digests = cache, file, places, digests
        if forget:  # `--rehash` may find other bytes under the same stamps, which later builds must not overlook
            cache.delete(_KIND, [""])
        # One value, so that its parts cannot come from two builds.
        self._saved = json.loads(cache.get(_KIND, "") or '["", {}]')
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
            self._cache.put(_KIND, {"": json.dumps(saved)})

    def _outputs(self, record: Record) -> Mapping[str, Stamp | None]:
        return {file.path: stamp_at(self._places.location(file.path)) for file in record.outputs}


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

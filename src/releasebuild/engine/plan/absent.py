"""`--allow-missing`: takes the files that are not on this machine at the digests that the lock gives them."""

import os
import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

from releasebuild.api.errors import Message
from releasebuild.api.wording import listing
from releasebuild.engine.files.places import Places, folders_above
from releasebuild.engine.files.selector import Selector
from releasebuild.engine.files.walk import files_below
from releasebuild.engine.lock.fingerprint import Fingerprint
from releasebuild.engine.lock.folding import MOST_SOURCES, FolderRecord, InputRecord, depth_of, folder_at
from releasebuild.engine.lock.listings import Listings
from releasebuild.engine.lock.ownership import Ownership
from releasebuild.engine.lock.record import Lock
from releasebuild.engine.plan.order import Graph
from releasebuild.engine.plan.visibility import named_outputs
from releasebuild.spec.model import InputEntry, Spec, StepSpec, below, tidy

WITH_THE_FILES = "build where the files are, without --allow-missing or --from"
_NOTHING = Fingerprint("", "", {}, None, None)

ByKey = Sequence[tuple[str, InputRecord]]
"""Sorted, so that the files below a folder lie together."""


class AbsentFiles:
    """An absent output comes from the record of the step that wrote it. An absent source comes from any record.

    So the lock must agree with itself, and a new or renamed step finds the sources that the others have read.
    """

    def __init__(self, spec: Spec, graph: Graph, lock: Lock, ownership: Ownership, listings: Listings) -> None:
        self._spec, self._graph, self._ownership, self._places = spec, graph, ownership, ownership.places
        self.lock = lock
        """As the build found it."""
        records = {name: lock.steps[name] for name in (*graph.before, *lock.steps) if name in lock.steps}
        self._read = {name: listings.unfold(each.last_read) for name, each in records.items() if each.last_read}
        self.folders = [(folder, depth_of(each.folders)) for each in self._read.values() for folder in each.folders]
        """Those whose files are not known one by one, each with the depth of its list."""
        self._first: dict[str, tuple[str, InputRecord]] = {}
        self._first_folder: dict[object, tuple[str, FolderRecord]] = {}
        for name, read in self._read.items():
            self._first |= {f.path: (name, f) for f in read.files if f.step is None and f.path not in self._first}
            for folder in read.input_folders if name in spec.steps else ():
                self._first_folder.setdefault(self._selection(spec.steps[name], folder), (name, folder))
        self._sources = self._by_key(record for _, record in self._first.values())
        self._taken: set[str] = set()

    def read_by(self, step: StepSpec) -> Fingerprint:
        """What the lock says that it read, file by file where the cache knows them."""
        return self._read.get(step.name, _NOTHING)

    def candidates(self, step: StepSpec) -> ByKey:
        """What the steps before it wrote."""
        return self._by_key(
            InputRecord("", *output, step=producer)
            for producer in self._graph.ancestors(step.name)
            for output in self._ownership.current_files(self._spec.steps[producer])
        )

    def matches(self, step: StepSpec, entry: InputEntry, outputs: ByKey) -> list[InputRecord]:
        """The absent files that an entry would match."""
        read = self.read_by(step)
        own, folded, depth = {f.path: f for f in read.files}, {f.path for f in read.folders}, depth_of(read.folders)
        found: Iterable[InputRecord]
        if entry.step is None:
            found = self._selected(entry, outputs)
        else:
            found = (InputRecord(name, *file, step=entry.step) for name, file in named_outputs(entry, self._ownership))
        records = []
        for record in (record for record in found if self.is_absent(record.path)):
            locked, claim = own.get(record.path), self._ownership.claims.get(self._places.key(record.path))
            if record.step is not None:
                modes = self._ownership.records[record.step].executable
                executable = bool(locked and locked.executable) if modes is None else record.path in modes
                records.append(record._replace(executable=executable))
            elif locked is not None and (claim is None or claim.is_leftover):
                records.append(locked._replace(name=record.name, step=None))
            elif claim is None and folder_at(record.path, depth) not in folded:
                records.append(record)
        return records

    def take(self, paths: Iterable[str]) -> None:
        self._taken.update(paths)

    def unseen(self, names: Iterable[str]) -> tuple[str, ...]:
        """What was taken on trust and is still absent, with the outputs of these steps. A folder ends in a slash."""
        outputs = (file.path for name in names for file in self._ownership.current_files(self._spec.steps[name]))
        return tuple(sorted(path for path in self._taken.union(outputs) if path[-1] == "/" or self.is_absent(path)))

    def is_absent(self, path: str) -> bool:
        return not os.path.exists(self._places.location(path))

    def reaches_folded(self, entry: InputEntry) -> bool:
        return any(self.reaches(entry, *folder) for folder in self.folders)

    def may_match_nothing(self, step: StepSpec, entry: InputEntry, outputs: ByKey) -> bool:
        """Whether that is no mistake, because its absent files are optional, folded or excluded."""
        if entry.optional or self.reaches_folded(entry):
            return True
        is_locked = step.name in self.lock.steps and entry.as_json() in self.lock.steps[step.name].entries
        return bool(entry.exclude and (is_locked or self.matches(step, entry._replace(exclude=()), outputs)))

    def unexplained(self, step: StepSpec, missing: Sequence[Message], paths: Collection[str]) -> list[Message]:
        """Of what an entry lacks, the dangling links that stand for no locked file or folder, as git-annex's do."""
        folded = {folder.path for folder in self.read_by(step).folders}
        known = folded.union(paths, *map(folders_above, (*paths, *folded)))
        return [
            link
            for link in missing
            if link.file and os.path.islink(self._places.location(link.file)) and link.file not in known
            if folded.isdisjoint((*folders_above(link.file), "."))
        ]

    def with_folders(self, step: StepSpec, found: Fingerprint, locked: Fingerprint) -> Fingerprint:
        """With the locked folders that are wholly absent. One of which a part is here cannot be judged, and differs."""
        folded = found.folded_like(locked)
        inputs = self._absent_folders(step.entries, folded.input_folders, locked.input_folders)
        tracked = self._absent_folders(step.tracked, folded.tracked_folders, locked.tracked_folders)
        if not (inputs or tracked):
            return found
        self.take(f"{folder.path}/" for folder in (*inputs, *tracked))
        return folded._replace(
            input_folders=sorted([*folded.input_folders, *inputs]) or (),
            tracked_folders=sorted([*folded.tracked_folders, *tracked]) or (),
        )

    def disagreements(self, step: StepSpec) -> Iterator[str]:
        """Signs that this step and another one have read different versions of the absent sources."""
        read = self.read_by(step)
        sources = [file for file in read.files if file.step is None and file.path in self._taken]
        for file in (file for file in sources if self.is_absent(file.path)):
            if (first := self._first[file.path])[1].sha256 != file.sha256:
                yield f"input {file.path} is locked with another digest for {first[0]}"
        folders = [folder for folder in read.folders if f"{folder.path}/" in self._taken]
        for folder in (folder for folder in folders if folder in read.input_folders):
            other, locked = self._first_folder[self._selection(step, folder)]
            if locked != folder:
                yield f"input folder {folder.path} is locked with another digest for {other}"
        if step.name in self.lock.unconfirmed and (sources or folders):
            yield "its absent inputs may have changed: another step was built from newer ones"

    def reaches(self, entry: InputEntry, folder: FolderRecord, depth: int) -> bool:
        """Whether an entry could match a file for which this folder stands."""
        if entry.step is not None:
            return False
        selector = Selector.of(entry, self._places.exists)
        base, key = self._places.spelled_key(selector.base), self._places.spelled_key(folder.path)
        if key.startswith(base):
            return not entry.file_only and selector.reaches(key.removeprefix(base).rstrip("/"), folder=True)
        if entry.file_only and entry.optional:  # any word of a command
            return False
        is_known = selector.base in self._first or os.path.isfile(base[:-1])
        return not is_known and folder_at(selector.base + "/" * os.path.isdir(base), depth) == folder.path

    def _absent_folders(
        self, entries: Sequence[InputEntry], found: Sequence[FolderRecord], locked: Sequence[FolderRecord]
    ) -> list[FolderRecord]:
        here, depth = {folder.path for folder in found}, depth_of(locked)
        return [f for f in locked if f.path not in here and any(self.reaches(entry, f, depth) for entry in entries)]

    def _selection(self, step: StepSpec, folder: FolderRecord) -> object:
        """A folder's digest covers the choice and the names of its files, so only equal selections compare."""
        read = self.read_by(step)
        depth = depth_of(read.input_folders)
        listed = frozenset(file.path for file in read.inputs if folder_at(file.path, depth) == folder.path)
        return folder.path, depth, listed, frozenset(e for e in step.entries if self.reaches(e, folder, depth))

    def _by_key(self, records: Iterable[InputRecord]) -> ByKey:
        return sorted(((self._places.spelled_key(record.path), record) for record in records), key=itemgetter(0))

    def _selected(self, entry: InputEntry, outputs: ByKey) -> Iterable[InputRecord]:
        def inside(path: str) -> Mapping[str, InputRecord]:
            base = self._places.spelled_key(path)
            return {
                key.removeprefix(base).rstrip("/"): record
                for files in (self._sources, outputs)
                for key, record in files[bisect_left(files, (base,)) : bisect_left(files, (f"{base[:-1]}0",))]
            }

        selector = Selector.of(entry, lambda path: self._places.exists(path) or bool(inside(path)))
        return (
            record._replace(name=below(selector.name, relative), path=below(selector.base, relative))
            for relative, record in inside(selector.base).items()
            if not (entry.file_only and relative) and selector.reaches(relative, folder=False)
        )


def unknown_sources(step: StepSpec, found: Fingerprint, absent: AbsentFiles, places: Places) -> Iterator[Message]:
    """Where the lock knows too little to record a step truthfully. `found` has the digests of its folded files."""
    record, entries = absent.lock.steps.get(step.name), (*step.entries, *step.tracked)
    new = [entry for entry in entries if entry.step is None and not (record and entry.as_json() in record.entries)]
    folded, read = set[str](), absent.read_by(step)
    if read.folders:  # other files than the locked ones may hide that some are absent
        lacking, depth = {*read.folders} - {*found.folded_like(read).folders}, depth_of(read.folders)
        folded |= {f.path for f in lacking if any(absent.reaches(entry, f, depth) for entry in entries)}
    for folder, depth in absent.folders:
        is_reached = any(absent.reaches(entry, folder, depth) for entry in new)
        if is_reached and (
            absent.is_absent(folder.path) or len(files_below(places.location(folder.path))) < folder.files
        ):
            folded.add(folder.path)
    listed = {path for each in absent.lock.steps.values() if each.last_read for path in each.last_read.sources}
    unlisted = (path for path in found.sources if path not in listed and absent.is_absent(path))
    if folded := folded | {path.rpartition("/")[0] or "." for path in unlisted}:
        message = f"must run, but the lock holds its absent sources only by folder: {listing(sorted(folded))}"
        yield Message(message, hint=f"the lock lists at most {MOST_SOURCES:,} sources of a step\n{WITH_THE_FILES}")
        return
    recorded = [entry for each in absent.lock.steps.values() for entry in each.entries] if new else []
    for entry in new:
        sources = {file.path for file in absent.matches(step, entry, ())} - {entry.path}
        base = Selector.of(entry, places.exists).base
        if sources and not any(_covers(old, entry, base) for old in recorded):
            yield Message("may match absent files that the lock has never seen", entry.path, hint=WITH_THE_FILES)


def _covers(recorded: Mapping[str, Any], entry: InputEntry, base: str) -> bool:
    """Whether a recorded entry has matched all that a new one can."""
    excluded, root = set(recorded.get("exclude", ())), recorded.get("root")
    if entry.hidden and not recorded.get("hidden"):
        return False
    if (recorded["entry"], root) == (entry.pattern, entry.root):
        added = set(entry.exclude) - excluded
        return excluded <= set(entry.exclude) and not any(pattern.startswith("!") for pattern in added)
    above = (base, *folders_above(base), *(() if base.startswith(("/", "$", "..")) else (".", "")))
    return not excluded and re.sub(r"(^|/)\*\*?$", "", tidy(os.path.join(root or "", recorded["entry"]))) in above

"""`check --allow-missing`: takes files that are not on this machine at the digests that the lock gives them."""

from __future__ import annotations

import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence

from releasebuild.api.errors import Message
from releasebuild.engine.files.places import folders_above
from releasebuild.engine.files.selector import Selector
from releasebuild.engine.lock.fingerprint import Fingerprint
from releasebuild.engine.lock.folding import FolderRecord, InputRecord
from releasebuild.engine.lock.ownership import Ownership
from releasebuild.engine.plan.inputs import Inputs, named_outputs
from releasebuild.engine.plan.order import Graph
from releasebuild.spec.model import InputEntry, Spec, StepSpec, below

_NOTHING = Fingerprint("", "", {}, None, None)


class AbsentFiles:
    """An absent output is taken from the record of the step that wrote it, so that the lock must agree with itself."""

    def __init__(self, spec: Spec, graph: Graph, ownership: Ownership) -> None:
        self._spec, self._graph, self._ownership, self._places = spec, graph, ownership, ownership.places
        self._first_seen: dict[object, tuple[str, str | None]] = {}
        self.unseen: set[str] = set()

    def complete(self, step: StepSpec, found: Fingerprint, locked: Fingerprint | None) -> Fingerprint:
        """The fingerprint with the absent files that the step's entries would match."""
        locked = locked or _NOTHING
        inputs = set(self._matches(step, step.entries, locked.inputs))
        tracked = set(self._matches(step, step.tracked, locked.tracked))
        self.unseen.update(record.path for record in inputs | tracked)
        whole = found._replace(inputs=[*found.inputs, *inputs], tracked=[*found.tracked, *tracked]).folded_like(locked)
        return whole._replace(
            input_folders=self._with_absent(whole.input_folders, locked.input_folders),
            tracked_folders=self._with_absent(whole.tracked_folders, locked.tracked_folders),
        )

    def disagreements(self, step: StepSpec, locked: Fingerprint) -> Iterator[str]:
        """Absent sources that this step and an earlier one have locked at different digests."""
        for record in locked.files:
            if record.step is None and record.path in self.unseen:
                other, digest = self._first_seen.setdefault(record.path, (step.name, record.sha256))
                if digest != record.sha256:
                    yield f"input {record.path} is locked with another digest for {other}"
        for folder in locked.input_folders:  # its digest holds the files' names, so only equal entries compare
            other, digest = self._first_seen.setdefault((folder.path, step.entries), (step.name, folder.sha256))
            if digest != folder.sha256 and f"{folder.path}/" in self.unseen:
                yield f"input folder {folder.path} is locked with another digest for {other}"

    def excuse(self, damage: Mapping[str, str]) -> dict[str, str]:
        """The damaged outputs that are not merely absent."""
        self.unseen.update(filter(self._is_absent, damage))
        return {path: how for path, how in damage.items() if path not in self.unseen}

    def unexplained(self, step: StepSpec, inputs: Inputs) -> Sequence[Message]:
        """A dangling link is in order if it stands for a locked file or folder, as in git-annex."""
        links = [each for each in inputs.missing if each.file and os.path.islink(self._places.location(each.file))]
        if not links:
            return ()
        record = self._ownership.record(step.name)
        locked = (record and record.fingerprint) or _NOTHING
        folded = {folder.path for folder in locked.folders}
        paths = folded.union(file.path for file in locked.files)
        known = paths.union(*map(folders_above, paths))
        return [
            link
            for link in links
            if link.file not in known and folded.isdisjoint((*folders_above(link.file or ""), "."))
        ]

    def _with_absent(self, found: Sequence[FolderRecord], locked: Sequence[FolderRecord]) -> list[FolderRecord]:
        """A folder of which only a part is here cannot be judged, and so differs."""
        here = {folder.path for folder in found}
        absent = [folder for folder in locked if folder.path not in here]
        self.unseen.update(f"{folder.path}/" for folder in absent)
        return [*found, *absent]

    def _matches(
        self, step: StepSpec, entries: Iterable[InputEntry], locked: Sequence[InputRecord]
    ) -> Iterator[InputRecord]:
        executable = {record.path for record in locked if record.executable}
        candidates: list[tuple[str, InputRecord]] | None = None
        for entry in entries:
            if entry.step is None:
                candidates = self._candidates(step, locked) if candidates is None else candidates
                found = self._selected(entry, candidates)
            else:
                outputs = named_outputs(entry, self._ownership)
                found = (InputRecord(name, *output, step=entry.step) for name, output in outputs)
            for record in found:
                if self._is_absent(record.path):
                    written = self._ownership.record(record.step or "")
                    modes = executable if written is None or written.executable is None else written.executable
                    yield record._replace(executable=record.path in modes)

    def _candidates(self, step: StepSpec, locked: Sequence[InputRecord]) -> list[tuple[str, InputRecord]]:
        """Every file that could be there, sorted by key, so that those below a folder lie together."""
        records = [record for record in locked if record.step is None] + [
            InputRecord("", *output, step=producer)
            for producer in self._graph.ancestors(step.name)
            for output in self._ownership.current_files(self._spec.steps[producer])
        ]
        return sorted(((self._places.spelled_key(record.path), record) for record in records), key=_key)

    def _selected(self, entry: InputEntry, candidates: Sequence[tuple[str, InputRecord]]) -> Iterator[InputRecord]:
        def inside(path: str) -> Sequence[tuple[str, InputRecord]]:
            base = self._places.spelled_key(path)
            return candidates[
                bisect_left(candidates, base, key=_key) : bisect_left(candidates, f"{base[:-1]}0", key=_key)
            ]

        selector = Selector.of(entry, lambda path: self._places.exists(path) or bool(inside(path)))
        base = self._places.spelled_key(selector.base)
        for key, record in inside(selector.base):
            relative = key.removeprefix(base).rstrip("/")
            if not (entry.file_only and relative) and selector.reaches(relative, folder=False):
                yield record._replace(name=below(selector.name, relative), path=below(selector.base, relative))

    def _is_absent(self, path: str) -> bool:
        return not os.path.exists(self._places.location(path))


def _key(candidate: tuple[str, InputRecord]) -> str:
    return candidate[0]

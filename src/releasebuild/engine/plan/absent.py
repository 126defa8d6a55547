"""`check --allow-missing`: takes files that are not on this machine at the digests that the lock gives them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence

from releasebuild.api.errors import Message
from releasebuild.engine.files.selector import Selector
from releasebuild.engine.lock.fingerprint import Fingerprint, InputRecord
from releasebuild.engine.lock.ownership import Ownership
from releasebuild.engine.plan.inputs import Inputs, named_outputs
from releasebuild.engine.plan.order import Graph
from releasebuild.spec.model import Entry, Spec, StepSpec, below


class AbsentFiles:
    """An absent output is taken from the record of the step that wrote it, so that the lock must agree with itself."""

    def __init__(self, spec: Spec, graph: Graph, ownership: Ownership) -> None:
        self._spec, self._graph, self._ownership, self._places = spec, graph, ownership, ownership.places
        self._first_seen: dict[str, tuple[str, str | None]] = {}
        self.unseen: set[str] = set()

    def complete(self, step: StepSpec, found: Fingerprint) -> Fingerprint:
        """The fingerprint with the absent files that the step's entries would match."""
        inputs = {record for entry in step.entries for record in self._matches(step, entry, tracked=False)}
        tracked = {record for entry in step.tracked for record in self._matches(step, entry, tracked=True)}
        self.unseen.update(record.path for record in inputs | tracked)
        return found._replace(inputs=[*found.inputs, *inputs], tracked=[*found.tracked, *tracked])

    def disagreements(self, step: StepSpec) -> Iterator[str]:
        """Absent sources that this step and an earlier one have locked at different digests."""
        for record in (*self._locked(step, tracked=False), *self._locked(step, tracked=True)):
            if record.step is None and self._is_absent(record.path):
                other, digest = self._first_seen.setdefault(record.path, (step.name, record.sha256))
                if digest != record.sha256:
                    yield f"input {record.path} is locked with another digest for {other}"

    def excuse(self, damage: Mapping[str, str]) -> dict[str, str]:
        """The damaged outputs that are not merely absent."""
        self.unseen.update(filter(self._is_absent, damage))
        return {path: how for path, how in damage.items() if path not in self.unseen}

    def unexplained(self, step: StepSpec, inputs: Inputs) -> Sequence[Message]:
        """A dangling link is in order if it stands for a locked file or folder, as in git-annex."""
        links = [each for each in inputs.missing if each.file and os.path.islink(self._places.location(each.file))]
        locked = [record.path for tracked in (False, True) for record in self._locked(step, tracked=tracked)]
        known = {path.rsplit("/", up)[0] for path in (locked if links else ()) for up in range(path.count("/") + 1)}
        return [link for link in links if link.file not in known]

    def _matches(self, step: StepSpec, entry: Entry, *, tracked: bool) -> Iterator[InputRecord]:
        locked = self._locked(step, tracked=tracked)
        executable = {record.path for record in locked if record.executable}
        if entry.step is not None:
            for name, output in named_outputs(entry, self._ownership):
                if self._is_absent(output.path):
                    yield InputRecord(name, *output, output.path in executable, entry.step)
            return
        candidates = [record for record in locked if record.step is None] + [
            InputRecord("", *output, step=producer)
            for producer in self._graph.ancestors(step.name)
            for output in self._ownership.current_files(self._spec.steps[producer])
        ]
        keys = [self._places.spelled_key(record.path) for record in candidates]
        selector = Selector.of(entry, lambda path: self._would_exist(path, keys))
        base = self._places.spelled_key(selector.base)
        for record, key in zip(candidates, keys, strict=True):
            relative = key.removeprefix(base).rstrip("/")
            if not key.startswith(base) or (entry.file_only and relative) or not self._is_absent(record.path):
                continue
            if selector.reaches(relative, folder=False):
                path = below(selector.base, relative)
                yield record._replace(name=below(selector.name, relative), path=path, executable=path in executable)

    def _locked(self, step: StepSpec, *, tracked: bool) -> Sequence[InputRecord]:
        record = self._ownership.record(step.name)
        if record is None or record.fingerprint is None:
            return ()
        return record.fingerprint.tracked if tracked else record.fingerprint.inputs

    def _would_exist(self, path: str, keys: Sequence[str]) -> bool:
        prefix = self._places.spelled_key(path)
        return self._places.exists(path) or any(key.startswith(prefix) for key in keys)

    def _is_absent(self, path: str) -> bool:
        return not os.path.exists(self._places.location(path))

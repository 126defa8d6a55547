"""Who owns which file: by the steps' records, and by what earlier builds left over."""

import os
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from releasebuild.api.pins import PinnedStep
from releasebuild.engine.lock.record import Leftover, Lock, Pin, Record
from releasebuild.engine.lock.written import WrittenFiles
from releasebuild.engine.report.results import OutputFile
from releasebuild.spec.model import Spec, StepSpec


class Claim(NamedTuple):
    """A step wrote a file, or is declared to."""

    step: str
    output: str
    path: str
    is_leftover: bool


class Ownership:
    def __init__(self, spec: Spec, lock: Lock, written: WrittenFiles) -> None:
        self.places = written.places
        self.mutex = threading.RLock()
        """Held across a commit, so that two steps cannot both claim a file."""
        self.claims: dict[str, Claim] = {}
        """By key."""
        self._spec, self.written = spec, written
        self.records = {name: record for name, record in lock.steps.items() if name in spec.steps}
        self._removed = [record for name, record in lock.steps.items() if name not in spec.steps]
        self._former_at: defaultdict[str, set[Leftover]] = defaultdict(set)
        self._former_of: defaultdict[str, set[Leftover]] = defaultdict(set)
        self.adopt(lock.leftovers)
        for name, record in lock.steps.items():
            if name not in spec.steps or record.output != spec.steps[name].output:
                self.adopt(record.as_leftovers(name))
        for step in spec.steps.values():
            self._claim(step, [file.path for file in self.current_files(step)])
        for step in spec.steps.values():
            self._claim(step, [step.output] if step.output and step.step.produces == "file" else [])

    def record(self, step: str) -> Record | None:
        return self.records.get(step)

    def records_for(self, step: StepSpec) -> list[Record]:
        """Its own record, and those of removed steps: it may be one of them under a new name."""
        return [*filter(None, [self.record(step.name)]), *self._removed]

    def pin(self, step: StepSpec) -> Pin | None:
        if not isinstance(step.step, PinnedStep):
            return None
        pins = (record.pin for record in self.records_for(step))
        return next((pin for pin in pins if pin and pin.origin == step.step.origin), None)

    def owner(self, path: str) -> str | None:
        claim = self.claims.get(self.places.key(path))
        return None if claim is None or claim.is_leftover else claim.step

    def current_files(self, step: StepSpec) -> Sequence[OutputFile]:
        """The files that the step wrote under its present `output`."""
        record = self.record(step.name)
        return record.outputs if record is not None and record.output == step.output else ()

    def former_files(self, step: StepSpec) -> list[OutputFile]:
        """Others that it wrote there, under a lock that git has since swapped or before `output` changed and back."""
        with self.mutex:
            former = [old for old in self._former_of.get(step.name, ()) if old.output == step.output]
        return [old.file for old in self._on_disk(self._unclaimed(former))]

    def written_files(self, step: StepSpec) -> list[OutputFile]:
        return [*self.current_files(step), *self.former_files(step)]

    def leftovers(self, *, on_disk: bool = True) -> list[Leftover]:
        """What earlier versions and removed steps wrote."""
        with self.mutex:
            leftovers = self._unclaimed(set().union(*self._former_of.values()))
        return self._on_disk(leftovers) if on_disk else leftovers

    def known_digests(self, path: str) -> set[str]:
        """Those with which a step left a file at this path, as far as the leftovers and this checkout know."""
        return {old.sha256 for old in (*self.written.at(path), *self._former_at.get(self.places.key(path), ()))}

    def adopt(self, leftovers: Iterable[Leftover]) -> None:
        with self.mutex:
            for old in leftovers:
                key = self.places.key(old.path)
                self._former_at[key].add(old)
                self._former_of[old.step].add(old)
                self.claims.setdefault(key, Claim(old.step, old.output, old.path, is_leftover=True))

    def release(self, paths: Collection[str]) -> None:
        """Stop counting these paths as leftovers."""
        with self.mutex:
            for key in map(self.places.key, paths):
                for old in self._former_at.pop(key, ()):
                    self._former_of[old.step].discard(old)
                if key in self.claims and self.claims[key].is_leftover:
                    del self.claims[key]
            self.written.forget(paths)

    def set_record(self, name: str, record: Record | None) -> None:
        step, before = self._spec.steps[name], {file.path for file in self.current_files(self._spec.steps[name])}
        if record is None:
            del self.records[name]
        else:
            self.records[name] = record
        paths = {file.path for file in self.current_files(step)}
        self._claim(step, paths - before)
        for key in map(self.places.key, before - paths - {step.output}):
            if key in self.claims and self.claims[key].step == name and self.claims[key].path not in paths:
                del self.claims[key]
                self.adopt(list(self._former_at.get(key, ())))

    def _claim(self, step: StepSpec, paths: Iterable[str]) -> None:
        output = step.output or ""
        self.claims.update({self.places.key(path): Claim(step.name, output, path, False) for path in paths})

    def _unclaimed(self, leftovers: Iterable[Leftover]) -> list[Leftover]:
        """Without those that a step has written since."""

        def is_written(path: str) -> bool:
            owner = self.owner(path)
            return owner is not None and bool(self.current_files(self._spec.steps[owner]))

        return sorted(old for old in leftovers if not is_written(old.path))

    def _on_disk(self, leftovers: Iterable[Leftover]) -> list[Leftover]:
        return [old for old in leftovers if os.path.lexists(self.places.location(old.path))]

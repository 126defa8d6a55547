"""From a step's entries to its files, when its turn comes."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from releasebuild.api.errors import Message
from releasebuild.api.patterns import Patterns
from releasebuild.engine.files.places import Places
from releasebuild.engine.files.selector import Selector, name_of
from releasebuild.engine.files.stamps import Stamp, is_executable
from releasebuild.engine.files.walk import fault_of, walk
from releasebuild.engine.lock.ownership import Ownership
from releasebuild.engine.plan.order import Graph
from releasebuild.engine.report.results import OutputFile
from releasebuild.spec.model import Entry, Spec, StepSpec, below


class Found(NamedTuple):
    """An input, as it was when the step's turn came."""

    name: str
    path: str
    """As spelled."""
    stamp: Stamp
    executable: bool
    producer: str | None
    """The step that wrote it, unless it is a source."""


@dataclass(frozen=True)
class Inputs:
    files: Sequence[Found]
    """Sorted by name."""
    tracked: Mapping[Entry, Sequence[Found]]
    hidden: Sequence[str]
    """The dot files and dot folders that were skipped."""
    missing: Sequence[Message]
    """Entries that match nothing, and files that are not there."""
    faults: Sequence[Message]

    def __iter__(self) -> Iterator[Found]:
        return chain(self.files, *self.tracked.values())

    @cached_property
    def stamps(self) -> dict[str, Stamp]:
        """Of all the files, by path."""
        return {file.path: file.stamp for file in self}


class Resolver(NamedTuple):
    spec: Spec
    graph: Graph
    ownership: Ownership

    def inputs(self, step: StepSpec) -> Inputs:
        """Find a step's files. It sees what its ancestors wrote, and no other output or leftover."""
        finder = _Finder(step.name, *self)
        files = _sorted(chain.from_iterable(map(finder.find, step.entries)))
        tracked = {entry: _sorted(finder.find(entry)) for entry in step.tracked}
        for entry in step.file_options.values():
            if len(tracked[entry]) > 1:
                finder.faults.append(Message(f"is {len(tracked[entry])} files, where one is expected", entry.text))
        if step.step.unique_names:
            files = list(_one_per_name(files, finder.faults))
        if step.step.needs_inputs and not (files or finder.missing or finder.faults):
            finder.missing.append(Message("has no input: all is excluded, or optional and absent"))
        return Inputs(files, tracked, finder.hidden, finder.missing, finder.faults)


def not_excluded(step: StepSpec, inputs: Inputs) -> Found | None:
    """The first input that `exclude` seems to mean, but spells by its path where it takes names."""
    with_folder = {pattern for entry in step.entries for pattern in entry.exclude if "/" in pattern.strip("/")}
    patterns = Patterns(pattern for pattern in with_folder if not pattern.startswith(("!", "**")))
    if not patterns:
        return None
    return next((f for f in inputs.files if patterns.matches(f.path) and not patterns.matches(f.name)), None)


def named_outputs(entry: Entry, ownership: Ownership) -> Iterator[tuple[str, OutputFile]]:
    """The files of `@step`, each named as if the step's `output` stood in the entry's place."""
    record = ownership.record(entry.step or "")
    if record is not None and record.output is not None:
        exclude = Patterns(entry.exclude)
        for output in record.outputs:
            inside = output.path if record.output == "." else output.path.removeprefix(record.output).lstrip("/")
            name = below(name_of(record.output), inside)
            if not (exclude and exclude.matches(name)):
                yield name, output


class _Finder:
    def __init__(self, step: str, spec: Spec, graph: Graph, ownership: Ownership) -> None:
        self.hidden: list[str] = []
        self.missing: list[Message] = []
        self.faults: list[Message] = []
        self._step, self._ancestors_of = step, cache(graph.ancestors)
        ancestors = self._ancestors_of(step)
        self._spec = spec
        self._ownership = ownership
        self._places: Places = ownership.places
        self._owners: Mapping[str, str | None] = ownership.owners()
        self._foreign = {key for key, owner in self._owners.items() if owner not in ancestors}
        own_files = (spec.file.location, spec.file.lock, spec.schema_file)
        self._ignored = self._foreign | set(map(self._places.key, own_files))

    def find(self, entry: Entry) -> list[Found]:
        if entry.step is not None:
            return self._outputs_of(entry, entry.step)
        selector = Selector.of(entry, self._places.exists)
        location = self._places.location(selector.base)
        if os.path.isdir(location) and not entry.file_only:
            return self._below(entry, selector, location)
        if selector.glob is not None:
            self._unmatched(entry, "matches no file")
        elif entry.file_only and entry.optional and not os.path.isfile(location):
            pass  # text that might have named a file
        elif not os.path.lexists(location):
            self._unmatched(entry, "no such file or folder")
        elif (key := self._places.key(selector.base)) in self._foreign and (owner := self._owners[key]) is not None:
            self._unmatched(entry, f"is an output of {owner}, which does not come before this step")
        elif not selector.excludes_base(folder=False):
            return self._one(selector.name, selector.base)
        return []

    def _outputs_of(self, entry: Entry, producer: str) -> list[Found]:
        if self._spec.steps[producer].output is None:
            self._unmatched(entry, "is a step that writes nothing; to run after it, use `needs`")
        return [file for name, output in named_outputs(entry, self._ownership) for file in self._one(name, output.path)]

    def _below(self, entry: Entry, selector: Selector, location: str) -> list[Found]:
        listing = walk(location, selector, self._ignored)
        self.hidden += (below(selector.base, path) for path in listing.hidden)
        for path, cause in listing.faults:
            self._fault(below(selector.base, path), cause)
        for path, key in listing.ignored:
            self._require_later(below(selector.base, path), self._owners.get(key))
        if not (listing.files or listing.excluded or listing.faults):
            self._unmatched(entry, "matches no file" + (" but hidden ones" if listing.hidden else ""))
        name, path = (below(folder, "-")[:-1] for folder in (selector.name, selector.base))
        make, owner = tuple.__new__, self._owners.get  # twice as fast as the constructor
        return [
            make(Found, (name + relative, path + relative, stamp, executable, owner(key)))
            for relative, key, stamp, executable in listing.files
        ]

    def _require_later(self, path: str, owner: str | None) -> None:
        """The order is worked out from the spec alone, which does not show where a link leads."""
        if owner is not None and owner != self._step and self._step not in self._ancestors_of(owner):
            hint = f'add needs = "{owner}", or exclude it'
            self.faults.append(Message(f"leads to an output of {owner}, which may run later", path, hint=hint))

    def _one(self, name: str, path: str) -> list[Found]:
        location = self._places.location(path)
        try:
            found = os.stat(location)
        except OSError as error:
            self._fault(path, fault_of(location, error))
            return []
        if not stat.S_ISREG(found.st_mode):
            self._fault(path, fault_of(location, found))
            return []
        return [Found(name, path, Stamp.of(found), is_executable(found), self._owners.get(self._places.key(path)))]

    def _fault(self, path: str, cause: str) -> None:
        there = os.path.exists(self._places.location(path))
        (self.faults if there else self.missing).append(Message(cause, path))

    def _unmatched(self, entry: Entry, cause: str) -> None:
        if not entry.optional:
            self.missing.append(Message(cause, entry.path, hint=self._hint_for(entry.text)))

    def _hint_for(self, text: str) -> str | None:
        if text in self._spec.steps:
            return f"for what the step {text} writes, use @{text}"
        if text.startswith("~/"):
            return "~ is not expanded: write the whole path"
        return "paths use / between folders" if "\\" in text else None


def _sorted(files: Iterable[Found]) -> list[Found]:
    """Each file once, though several entries may match it under one name."""
    by_name = sorted(files, key=attrgetter("name"))
    if len({file.name for file in by_name}) == len(by_name):
        return by_name
    return sorted({(file.name, file.path): file for file in by_name}.values())


def _one_per_name(files: Iterable[Found], faults: list[Message]) -> Iterator[Found]:
    first: dict[str, Found] = {}
    for file in files:
        other = first.setdefault(file.name, file)
        if other is file:
            yield file
        elif other.stamp != file.stamp:
            hint = "exclude one, or give them a common `root` under [inputs] so that their names keep their folders"
            faults.append(Message(f"and {other.path} are both named {file.name}", file.path, hint=hint))
    for folder, file in {name.rpartition("/")[0]: file for name, file in first.items()}.items():
        while folder:
            if folder in first:
                cause = f"is named {file.name}, but {folder} is the name of the file {first[folder].path}"
                faults.append(Message(cause, file.path, hint="exclude one"))
            folder = folder.rpartition("/")[0]

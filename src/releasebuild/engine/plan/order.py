"""The order of the steps, worked out from what they read and write."""

from __future__ import annotations

import heapq
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Literal, NamedTuple

from releasebuild.api.errors import InvalidError, Message
from releasebuild.engine.files.places import Places, folders_above
from releasebuild.engine.files.selector import Selector
from releasebuild.spec.model import InputEntry, Spec, StepSpec


class Edge(NamedTuple):
    kind: Literal["firm", "overlap"]
    why: str


class Graph(NamedTuple):
    before: Mapping[str, Mapping[str, Edge]]
    """For each step, those that it waits for. In dependency order, and otherwise in the spec's."""
    after: Mapping[str, Collection[str]]
    """For each step, those that wait for it."""

    @classmethod
    def of(cls, spec: Spec) -> Graph:
        outputs = _Outputs(spec)
        firm = {step.name: _firm_edges(step, outputs) for step in spec.steps.values()}
        firmly_after = _reversed(firm)
        before = {}
        for step in spec.steps.values():
            overlaps = _overlap_edges(step, outputs)
            later = _reached(firmly_after, [step.name]) if overlaps else ()
            before[step.name] = {name: edge for name, edge in overlaps.items() if name not in later} | firm[step.name]
        return cls({name: before[name] for name in _sorted(spec, before)}, _reversed(before))

    def ancestors(self, *names: str) -> set[str]:
        return _reached(self.before, names)

    def descendants(self, *names: str) -> set[str]:
        return _reached(self.after, names)

    def select(self, names: Collection[str]) -> list[str]:
        """These steps and all that they wait for, in order."""
        wanted = {*names, *self.ancestors(*names)}
        return [name for name in self.before if name in wanted]


class _Outputs:
    """The steps by where they write, so that no entry is compared with every step."""

    def __init__(self, spec: Spec) -> None:
        self.places = places = Places(spec.file)
        self._steps = [step for step in spec.steps.values() if step.output is not None]
        self.files = {places.key(s.output or ""): s.name for s in self._steps if s.step.produces == "file"}
        self._at: defaultdict[str, list[int]] = defaultdict(list)
        for position, step in enumerate(self._steps):
            for key in set(self.views(step.output or "")):
                self._at[key].append(position)
        self._keys = sorted(self._at)

    def views(self, path: str) -> tuple[str, str]:
        """As spelled, for a link below an entry that leads elsewhere, and resolved, for two spellings of one folder."""
        return self.places.spelled_key(path), self.places.folder_key(path)

    def near(self, path: str) -> Iterator[tuple[int, StepSpec]]:
        """Those whose output is at, above or below a path, each with its position in the spec."""
        for base in set(self.views(path)):
            inside = self._keys[bisect_left(self._keys, base) : bisect_left(self._keys, f"{base[:-1]}0")]
            for key in (*inside, *(f"{folder}/" for folder in folders_above(base[:-1])), "/"):
                yield from ((position, self._steps[position]) for position in self._at.get(key, ()))


def _firm_edges(step: StepSpec, outputs: _Outputs) -> dict[str, Edge]:
    edges = {}
    for entry in (*step.entries, *step.tracked):
        writer = entry.step or outputs.files.get(outputs.places.key(entry.path))
        if writer is not None and (entry.step or writer != step.name):
            edges[writer] = Edge("firm", f"reads {entry.path}")
    return edges | {name: Edge("firm", f"needs {name}") for name in step.needs}


def _overlap_edges(step: StepSpec, outputs: _Outputs) -> dict[str, Edge]:
    found: dict[int, tuple[str, Edge]] = {}
    for entry in (entry for entry in (*step.entries, *step.tracked) if entry.step is None):
        # A name with brackets may be a file that is yet to be written, so it counts both as a name and as a glob.
        for selector in (Selector.of(entry, lambda _: True), Selector.of(entry, outputs.places.exists)):
            for position, other in outputs.near(selector.base):
                if other is not step and position not in found and _overlaps(entry, selector, other, outputs):
                    found[position] = other.name, Edge("overlap", f"reads {entry.path}, which overlaps {other.output}")
    return dict(found[position] for position in sorted(found))


def _overlaps(entry: InputEntry, selector: Selector, other: StepSpec, outputs: _Outputs) -> bool:
    folder = other.step.produces == "folder"
    for base, output in zip(outputs.views(selector.base), outputs.views(other.output or ""), strict=True):
        if folder and base.startswith(output):
            return not selector.excludes_base(folder=True)
        if output.startswith(base) and not (entry.file_only and output != base):
            return selector.reaches(output.removeprefix(base).rstrip("/"), folder=folder)
    return False


def _reversed(edges: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    reverse: dict[str, list[str]] = {name: [] for name in edges}
    for name, others in edges.items():
        for other in others:
            reverse[other].append(name)
    return reverse


def _reached(edges: Mapping[str, Iterable[str]], names: Iterable[str]) -> set[str]:
    found: set[str] = set()
    unvisited = list(names)
    while unvisited:
        new = [name for name in edges[unvisited.pop()] if name not in found]
        found.update(new)
        unvisited += new
    return found


def _sorted(spec: Spec, before: Mapping[str, Mapping[str, Edge]]) -> Iterator[str]:
    sorter = TopologicalSorter(before)
    try:
        sorter.prepare()
    except CycleError as error:
        raise _cycle_error(spec, before, error.args[1][::-1]) from None
    position = {name: index for index, name in enumerate(spec.steps)}
    ready: list[tuple[int, str]] = []
    while sorter.is_active():
        for name in sorter.get_ready():
            heapq.heappush(ready, (position[name], name))
        yield (name := heapq.heappop(ready)[1])
        sorter.done(name)


def _cycle_error(spec: Spec, before: Mapping[str, Mapping[str, Edge]], cycle: list[str]) -> InvalidError:
    lines = [f"the steps form a cycle: {' -> '.join(cycle)}"]
    lines += [f"  {step} {before[step][other].why}" for step, other in pairwise(cycle)]
    hints = ["say which comes first with `needs`, or leave one step's output out of the other's inputs with `exclude`"]
    # An entry that is another step's very output probably means that step's files, and not all that lands there.
    for name in cycle[:-1]:
        overlapping = [entry.path for entry in spec.steps[name].entries if entry.step is None]
        for other in spec.steps.values():
            if other.output in overlapping and other.name != name and other.step.produces == "folder":
                hints.append(f"if {name} means what {other.name} writes, use @{other.name} for {other.output}")
    line = spec.steps[cycle[0]].line
    return InvalidError(Message("\n".join(lines), spec.file.shown, line, "\n".join(hints[:4])))

"""The order of the steps, worked out from what they read and write."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Literal, NamedTuple

from releasebuild.api.errors import InvalidError, Message
from releasebuild.api.wording import suggest
from releasebuild.engine.files.places import Places
from releasebuild.engine.files.selector import Selector
from releasebuild.spec.model import Entry, Spec, StepSpec


class Edge(NamedTuple):
    kind: Literal["firm", "overlap"]
    why: str


class Graph(NamedTuple):
    before: Mapping[str, Mapping[str, Edge]]
    """For each step, those that it waits for. In dependency order, and otherwise in the spec's."""

    @classmethod
    def of(cls, spec: Spec) -> Graph:
        places = Places(spec.file.root)
        steps = spec.steps.values()
        firm = cls({step.name: _firm_edges(step, steps, places) for step in steps})
        ancestors = {name: firm.ancestors(name) for name in spec.steps}
        before = {}
        for step in steps:
            others = [other for other in steps if other is not step and step.name not in ancestors[other.name]]
            before[step.name] = {**_overlap_edges(step, others, places), **firm.before[step.name]}
        return cls({name: before[name] for name in _sorted(spec, before)})

    def ancestors(self, *names: str) -> set[str]:
        found: set[str] = set()
        unvisited = list(names)
        while unvisited:
            new = self.before[unvisited.pop()].keys() - found
            found |= new
            unvisited += new
        return found

    def select(self, names: Collection[str]) -> list[str]:
        """These steps and all that they wait for, in order. No names means every step."""
        unknown = [name for name in names if name not in self.before]
        if unknown:
            raise InvalidError(*(Message(f"there is no step {n}", hint=suggest(n, self.before)) for n in unknown))
        wanted = {*names, *self.ancestors(*names)}
        return [name for name in self.before if name in wanted or not names]


def _firm_edges(step: StepSpec, steps: Iterable[StepSpec], places: Places) -> dict[str, Edge]:
    writers = {places.key(s.output): s.name for s in steps if s.output and s.step.produces == "file" and s is not step}
    edges = {}
    for entry in (*step.entries, *step.tracked):
        if writer := entry.step or writers.get(places.key(entry.path)):
            edges[writer] = Edge("firm", f"reads {entry.path}")
    return edges | {name: Edge("firm", f"needs {name}") for name in step.needs}


def _overlap_edges(step: StepSpec, others: Iterable[StepSpec], places: Places) -> dict[str, Edge]:
    readings = [
        (entry, selector)
        for entry in (*step.entries, *step.tracked)
        if entry.step is None
        # A name with brackets may be a file that is yet to be written, so it counts both as a name and as a glob.
        for selector in (Selector.of(entry, lambda _: True), Selector.of(entry, places.exists))
    ]
    edges = {}
    for other in others:
        for entry, selector in readings:
            if _overlaps(entry, selector, other, places):
                edges[other.name] = Edge("overlap", f"reads {entry.path}, which overlaps {other.output}")
                break
    return edges


def _overlaps(entry: Entry, selector: Selector, other: StepSpec, places: Places) -> bool:
    if other.output is None:
        return False
    folder = other.step.produces == "folder"
    # As spelled, for a link below the entry that leads elsewhere, and resolved, for two spellings of one folder.
    views = (
        (places.spelled_key(selector.base), places.spelled_key(other.output)),
        (places.folder_key(selector.base), places.folder_key(other.output)),
    )
    for base, output in views:
        if folder and base.startswith(output):
            return not selector.excludes_base(folder=True)
        if output.startswith(base) and not (entry.file_only and output != base):
            return selector.reaches(output.removeprefix(base).rstrip("/"), folder=folder)
    return False


def _sorted(spec: Spec, before: Mapping[str, Mapping[str, Edge]]) -> list[str]:
    sorter = TopologicalSorter(before)
    try:
        sorter.prepare()
    except CycleError as error:
        raise _cycle_error(spec, before, error.args[1][::-1]) from None
    position = {name: index for index, name in enumerate(spec.steps)}
    order: list[str] = []
    ready: list[str] = []
    while ready := sorted([*ready, *sorter.get_ready()], key=position.__getitem__):
        order.append(ready.pop(0))
        sorter.done(order[-1])
    return order


def _cycle_error(spec: Spec, before: Mapping[str, Mapping[str, Edge]], cycle: list[str]) -> InvalidError:
    lines = [f"the steps form a cycle: {' -> '.join(cycle)}"]
    lines += [f"  {step} {before[step][other].why}" for step, other in pairwise(cycle)]
    hint = "say which comes first with `needs`, or leave one step's output out of the other's inputs with `exclude`"
    return InvalidError(Message("\n".join(lines), spec.file.shown, spec.steps[cycle[0]].line, hint))

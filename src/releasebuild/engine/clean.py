"""Removes what builds wrote and nobody has modified since."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Sequence
from contextlib import closing
from typing import NamedTuple

from releasebuild.engine.cache.mutex import only_build
from releasebuild.engine.executors import open_workers
from releasebuild.engine.files.places import Places
from releasebuild.engine.lock.record import Leftover
from releasebuild.engine.outputs.staging import Staging, discard
from releasebuild.engine.plan.inputs import Resolver
from releasebuild.engine.plan.order import Graph
from releasebuild.engine.report.events import Meter
from releasebuild.engine.state import open_state
from releasebuild.spec.model import Spec

_STAYS_OUT = "it was modified after it was built. Walks and globs skip it: name it among the inputs to release it"


class Cleaned(NamedTuple):
    removed: list[str]
    kept: dict[str, str]
    """Files that a step once wrote but that must stay, each with the reason."""


def clean(spec: Spec, names: Collection[str], *, leftovers_only: bool, dry_run: bool) -> Cleaned:
    """The steps' records stay in the lock, so `build --locked` can then prove that the release is reproducible."""
    graph = Graph.of(spec)
    graph.select(names)
    with (
        only_build(spec.file),
        closing(open_workers(spec, None)) as workers,
        open_state(spec, workers, write_lock=not dry_run) as (_, digests, ownership),
    ):
        files = [old for old in ownership.leftovers() if not names or old.step in names]
        steps = [step for step in spec.steps.values() if not leftovers_only and (not names or step.name in names)]
        files += [Leftover(*file, s.name, s.output or "") for s in steps for file in ownership.current_files(s)]
        damage = digests.damage(files, Meter.silent())
        sources = _sources(Resolver(spec, graph, ownership))
        kept = {path: "it was modified after it was built" for path, how in damage.items() if how == "changed"}
        kept |= {old.path: _STAYS_OUT for old in ownership.leftovers() if old.path in kept}
        kept |= {file.path: "a step reads it" for file in files if ownership.places.key(file.path) in sources}
        intact = {file.path: file for file in files if file.path not in damage and file.path not in kept}
        if not dry_run:
            for staging in filter(None, (Staging.of(step, spec.file) for step in steps)):
                discard(staging.location)
            _remove(list(intact.values()), ownership.places)
            ownership.release(file.path for file in files if file.path not in kept)
            ownership.save_leftovers()
        return Cleaned(sorted(intact), kept)


def _sources(resolver: Resolver) -> set[str]:
    """The keys of the inputs that no step writes. A leftover is one of them once the spec names it."""
    found = map(resolver.inputs, resolver.spec.steps.values())
    return {resolver.ownership.places.key(file.path) for inputs in found for file in inputs if file.producer is None}


def _remove(files: Sequence[Leftover], places: Places) -> None:
    """The folders that this empties go too."""
    for file in files:
        os.unlink(places.location(file.path))
        folder = file.path
        with contextlib.suppress(OSError):
            while (folder := os.path.dirname(folder)) and (folder.startswith(file.output) or not os.path.isabs(folder)):
                os.rmdir(places.location(folder))

"""Opens what earlier builds left, the lock and the cache, and joins the parts that work on them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import TYPE_CHECKING, NamedTuple

from releasebuild.engine.cache.digests import Digests
from releasebuild.engine.cache.mutex import only_build
from releasebuild.engine.cache.store import Cache
from releasebuild.engine.executors import open_workers
from releasebuild.engine.executors.workers import Workers
from releasebuild.engine.files.places import Places
from releasebuild.engine.lock.file import LockFile
from releasebuild.engine.lock.listings import Listings
from releasebuild.engine.lock.ownership import Ownership
from releasebuild.engine.lock.recorder import Recorder
from releasebuild.engine.lock.written import WrittenFiles
from releasebuild.engine.plan.inputs import Resolver
from releasebuild.engine.plan.order import Graph
from releasebuild.engine.plan.shortcut import Shortcut
from releasebuild.engine.plan.verdict import Judge
from releasebuild.spec.model import Spec

if TYPE_CHECKING:
    from releasebuild.engine.plan.absent import AbsentFiles


class State(NamedTuple):
    spec: Spec
    graph: Graph
    workers: Workers
    cache: Cache
    digests: Digests
    ownership: Ownership
    recorder: Recorder
    resolver: Resolver
    judge: Judge
    absent: AbsentFiles | None
    """None unless files may be absent."""


@contextmanager
def open_state(
    spec: Spec,
    *,
    exclusive: bool,
    write_lock: bool = False,
    jobs: int | None = None,
    executor: str | None = None,
    rehash: bool = False,
    allow_missing: bool = False,
) -> Iterator[State]:
    """A command that changes files is `exclusive`: no other such command runs meanwhile."""
    graph = Graph.of(spec)
    with (
        only_build(spec.file) if exclusive else nullcontext(),
        closing(open_workers(spec, jobs, executor)) as workers,
        closing(Cache(spec.file.state)) as cache,
        closing(Digests(spec.file.locate, cache, workers, rehash=rehash)) as digests,
    ):
        file, written = LockFile(spec.file.lock), WrittenFiles(cache, Places(spec.file))
        ownership, listings = Ownership(spec, file.lock, written), Listings(cache)
        ownership.adopt(written.unrecorded(file.lock, digests))
        absent = None
        if allow_missing:
            from releasebuild.engine.plan.absent import AbsentFiles

            absent = AbsentFiles(spec, graph, file.lock, ownership, listings)
        recorder = Recorder(spec, file, ownership, writable=write_lock, deferred=allow_missing)
        shortcut = Shortcut(cache, file, ownership.places, digests, forget=rehash)
        judge = Judge(graph, ownership, digests, listings, shortcut, absent)
        resolver = Resolver(spec, graph, ownership, absent)
        yield State(spec, graph, workers, cache, digests, ownership, recorder, resolver, judge, absent)

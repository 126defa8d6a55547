"""Opens what earlier builds left, the lock and the cache, and joins the parts that work on them."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import TYPE_CHECKING, NamedTuple

from releasebuild import posix
from releasebuild.api.errors import InvalidError, Message
from releasebuild.engine.cache.digests import Digests
from releasebuild.engine.cache.mutex import only_build
from releasebuild.engine.cache.store import Cache
from releasebuild.engine.executors.workers import Workers
from releasebuild.engine.files.places import Places
from releasebuild.engine.lock.file import LockFile
from releasebuild.engine.lock.listings import Listings
from releasebuild.engine.lock.ownership import Ownership
from releasebuild.engine.lock.recorder import Recorder
from releasebuild.engine.lock.written import WrittenFiles
from releasebuild.engine.plan.inputs import Resolver
from releasebuild.engine.plan.order import Graph
from releasebuild.engine.plan.verdict import Judge, Shortcut
from releasebuild.spec.model import Spec

if TYPE_CHECKING:
    from releasebuild.engine.plan.absent import AbsentFiles


class Flags(NamedTuple):
    """Those of the command that is running."""

    jobs: int | None = None
    executor: str | None = None
    keep_going: bool = False
    dry_run: bool = False
    force: bool = False
    rehash: bool = False
    strict: bool = False
    locked: bool = False
    allow_missing: bool = False
    always: Collection[str] = ()
    """The steps that `-B` reruns."""
    update: Collection[str] = ()
    """The steps whose sources are asked whether they have moved."""


class State(NamedTuple):
    spec: Spec
    flags: Flags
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
def open_state(spec: Spec, flags: Flags, *, exclusive: bool) -> Iterator[State]:
    """A command that changes files is `exclusive`: no other such command runs meanwhile."""
    graph = Graph.of(spec)
    # Both flags also mean the steps before the named ones. But without its files, such a step could not run.
    always = flags.always if flags.allow_missing else graph.select(flags.always)
    flags = flags._replace(always=set(always), update=set(graph.select(flags.update)))
    with (
        only_build(spec.file) if exclusive else nullcontext(),
        closing(_open_workers(spec, flags)) as workers,
        closing(Cache(spec.file.state)) as cache,
        closing(Digests(spec.file.locate, cache, workers, rehash=flags.rehash)) as digests,
    ):
        file, written = LockFile(spec.file.lock), WrittenFiles(cache, Places(spec.file))
        ownership, listings = Ownership(spec, file.lock, written), Listings(cache)
        ownership.adopt(written.unrecorded(file.lock, digests))
        absent = None
        if flags.allow_missing:
            from releasebuild.engine.plan.absent import AbsentFiles

            absent = AbsentFiles(spec, graph, file.lock, ownership, listings)
        writable = exclusive and not (flags.dry_run or flags.locked)
        recorder = Recorder(spec, file, ownership, writable=writable, deferred=flags.allow_missing)
        shortcut = Shortcut(cache, file, ownership.places, digests, forget=flags.rehash)
        judge = Judge(graph, ownership, digests, listings, shortcut, absent)
        resolver = Resolver(spec, graph, ownership, absent)
        yield State(spec, flags, graph, workers, cache, digests, ownership, recorder, resolver, judge, absent)


def _open_workers(spec: Spec, flags: Flags) -> Workers:
    if flags.jobs is not None and flags.jobs < 1:
        raise InvalidError(Message(f"the number of jobs must be at least 1, not {flags.jobs}"))
    jobs = flags.jobs or posix.cpu_count()
    if flags.executor is None or flags.executor == "local":
        return Workers(jobs)
    from releasebuild.engine.executors.remote import RemoteWorkers

    return RemoteWorkers(spec, flags.executor, jobs)

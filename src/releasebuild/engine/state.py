"""Opens what earlier builds left: the lock, and the cache beside it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager

from releasebuild.engine.cache.digests import Digests
from releasebuild.engine.cache.store import Cache
from releasebuild.engine.executors.workers import Workers
from releasebuild.engine.lock.ownership import Ownership
from releasebuild.engine.report.events import Meter
from releasebuild.spec.model import Spec


@contextmanager
def open_state(
    spec: Spec, workers: Workers, *, write_lock: bool, rehash: bool = False
) -> Iterator[tuple[Cache, Digests, Ownership]]:
    with (
        closing(Cache(spec.file.state)) as cache,
        closing(Digests(spec.file.locate, cache, workers, rehash=rehash)) as digests,
    ):
        ownership = Ownership(spec, cache, writable=write_lock)
        # Files that this checkout wrote are not sources, even under a lock that has never heard of them.
        unrecorded = ownership.unrecorded()
        damaged = digests.damage(unrecorded, Meter.silent())
        ownership.release(damaged)
        ownership.adopt(file for file in unrecorded if file.path not in damaged)
        yield cache, digests, ownership

"""`ctx.map`: recalls each item or has a worker run it, and remembers the successes."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from releasebuild.engine.cache.digests import Digests
from releasebuild.engine.executors.workers import Workers
from releasebuild.engine.files.stamps import Stamp, stamp_at
from releasebuild.engine.report.failures import MisuseError, UnavailableError
from releasebuild.engine.run.invocation import Invocation
from releasebuild.engine.run.item_cache import ItemCache
from releasebuild.engine.run.task import (
    THIS_PROCESS,
    ItemOutcome,
    Job,
    MapItem,
    encode_item,
    find_function,
    run_job,
)
from releasebuild.threads import Pool

# Results wait in memory behind a slow batch, up to this many batches for each worker.
_LOOKAHEAD = 4

# Handing over a quick item costs more than running it, so many of them travel together. A kill loses a batch at most.
_FEWEST_TO_BATCH = 64
_BATCH_SECONDS = 0.5
_BATCH_ITEMS = 256
_BATCH_BYTES = 16_000_000

# An item that has stopped at so many absent files will read the others too, unless they are larger.
_SINGLE_FETCHES = 4


class Mapper:
    """Each batch in flight has a thread here, which only waits: for the cache, a digest or a worker."""

    def __init__(self, call: Invocation, digests: Digests, items: ItemCache, workers: Workers) -> None:
        self._step, self._spec, self._staging, self._stamps = call.step, call.spec, call.staging, call.inputs.stamps
        self._running, self._hashing = call.report.running, call.report.hashing
        self._digests, self._items, self._workers, self._fetch = digests, items, workers, call.fetch
        self._pool = workers.pool()
        self._storing = Pool(1)
        self.recalled: list[bool] = []
        """For each item so far, whether an earlier result served."""

    def map(self, function: Callable[..., Any], values: Iterable[Any]) -> Iterator[ItemOutcome]:
        name = _name_of(function)
        items = [self._item(name, value) for value in values]
        holders = Counter(path for item in items for path in {file.spelled for file in item.files})
        # A task hashes a file that is its alone, unless it is large and there is a worker to spare for doing that.
        busy = len(items) >= self._workers.slots
        shared = {path for path, count in holders.items() if count > 1 or not (busy or self._is_small(path))}
        seconds = [_BATCH_SECONDS]

        def settle(batch: Sequence[MapItem]) -> list[ItemOutcome]:
            outcomes = self._settle(name, batch, shared, isolate=len(items) > 1)
            seconds[0] = sum(outcome.seconds for outcome in outcomes) / len(outcomes)
            return outcomes

        return chain.from_iterable(self._pool.map(settle, self._batches(items, lambda: seconds[0]), _LOOKAHEAD))

    def finish(self) -> None:
        """Wait until every success so far is remembered."""
        self._storing.submit(int).result()

    def close(self) -> None:
        self._pool.close()
        self._storing.close()

    def _is_small(self, path: str) -> bool:
        return self._stamps[path].size < _BATCH_BYTES // 4

    def _item(self, function: tuple[str, str], value: object) -> MapItem:
        text, files = encode_item(value, self._stamps, "ctx.map")
        # A local plugin's module name depends on where the project is, which must not matter.
        code = *self._step.all_code, function[0].removeprefix(self._step.code.module)
        described = [(file.name, file.spelled, file.size, file.executable) for file in files]
        return MapItem(
            hashlib.sha256((json.dumps([code, function[1], described]) + text).encode()).hexdigest(), text, files
        )

    def _batches(self, items: Sequence[MapItem], seconds_each: Callable[[], float]) -> Iterator[list[MapItem]]:
        """Each as large as the latest items were quick, and smaller near the end, so that all workers end together."""
        batch: list[MapItem] = []
        size = most = 0
        for position, item in enumerate(items):
            own = sum(file.size for file in item.files)
            if batch and (len(batch) >= most or size + own > _BATCH_BYTES):
                yield batch
                batch, size = [], 0
            if not batch and len(items) >= _FEWEST_TO_BATCH:
                share = (len(items) - position) // (2 * max(self._workers.slots, 1))
                most = min(_BATCH_ITEMS, share, int(_BATCH_SECONDS / max(seconds_each(), 1e-6)))
            batch.append(item)
            size += own
        if batch:
            yield batch

    def _settle(
        self, function: tuple[str, str], batch: Sequence[MapItem], shared: set[str], isolate: bool
    ) -> list[ItemOutcome]:
        """The batch's outcomes, up to the first that is an error."""
        self._running.advance()
        recalled = self._items.recall(batch)
        self.recalled += (outcome is not None for outcome in recalled)
        self._running.advance(sum(outcome.progress for outcome in recalled if outcome))
        new = [item for item, outcome in zip(batch, recalled, strict=True) if outcome is None]
        ran = iter(self._run_and_fetch(function, new, shared, isolate) if new else ())
        return [outcome for each in recalled if (outcome := each or next(ran, None))]

    def _run_and_fetch(
        self, function: tuple[str, str], items: Sequence[MapItem], shared: set[str], isolate: bool
    ) -> list[ItemOutcome]:
        """A worker cannot fetch. It stops at an absent file, and the item runs again once that is here."""
        outcomes, rounds = self._run(function, items, shared, isolate), 0
        while waiting := [index for index, outcome in enumerate(outcomes) if outcome.needs]:
            needed = [file for i in waiting for file in items[i].files if file.spelled == outcomes[i].needs]
            self._fetch(needed)
            if (rounds := rounds + 1) >= _SINGLE_FETCHES:
                largest = max(file.size for file in needed)
                with suppress(UnavailableError):
                    self._fetch([file for index in waiting for file in items[index].files if file.size <= largest])
            again = self._run(function, [items[index] for index in waiting], shared, isolate)
            for index, outcome in zip(waiting, again, strict=False):
                outcomes[index] = outcome
                if outcome.errors:
                    del outcomes[index + 1 :]
        return outcomes

    def _run(
        self, function: tuple[str, str], items: Sequence[MapItem], shared: set[str], isolate: bool
    ) -> list[ItemOutcome]:
        stamps = {file.spelled: self._stamps[file.spelled] for item in items for file in item.files}
        self._digests.start({path: stamps[path] for path in shared.intersection(stamps)}, self._hashing)
        with self._digests.claim(stamps) as claimed:
            job = Job(
                uses=self._step.step.name,
                code=self._step.code,
                spec=self._spec,
                function=function,
                items=items,
                digests=self._digests.known_among(stamps),
                to_hash=frozenset(claimed),
                staging=self._staging,
                driver=THIS_PROCESS,
            )
            outcomes, hashed = self._workers.run(
                run_job, job, self._running.advance, reads=self._on_disk(stamps), isolate=isolate
            )
            # What was made from a file that moved meanwhile must not be remembered under its digest.
            self._digests.require_unchanged(stamps)
            self._digests.remember(stamps, {path: digest for path, digest in hashed.items() if path in stamps})
        done = [(item, each) for item, each in zip(items, outcomes, strict=False) if each.is_reusable]
        self._workers.await_files([file.location for _, each in done for file in each.files], self._running.advance)
        if self._digests.unknown(stamps):
            self._storing.submit(self._items.store, done)
        else:
            self._items.store(done)
        return outcomes

    def _on_disk(self, stamps: Mapping[str, Stamp]) -> dict[str, Stamp]:
        now = {path: stamp_at(self._spec.locate(path)) if old.locked_digest else old for path, old in stamps.items()}
        return {path: stamp for path, stamp in now.items() if stamp}


def _name_of(function: Callable[..., Any]) -> tuple[str, str]:
    name = getattr(function, "__module__", ""), getattr(function, "__qualname__", type(function).__name__)
    try:
        if find_function(*name) is function:
            return name
    except (ImportError, AttributeError, ValueError):
        pass
    hint = "define it with `def` at module level, not as a lambda, method or inner function; pass options in the item"
    raise MisuseError(f"gives ctx.map the function {name[1]}, which another process cannot import", hint=hint)

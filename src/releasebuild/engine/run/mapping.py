"""`ctx.map`: recalls each item or has a worker run it, and remembers the successes."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from releasebuild.engine.files.stamps import Stamps, stamp_at
from releasebuild.engine.report.failures import MisuseError, UnavailableError
from releasebuild.engine.run.invocation import Invocation
from releasebuild.engine.run.item_cache import ItemCache
from releasebuild.engine.run.task import FunctionName, ItemOutcome, Job, MapItem, encode_item, find_function, run_job
from releasebuild.threads import Pool

# Results wait in memory behind a slow batch, up to this many batches for each worker.
_LOOKAHEAD = 4

# Handing over a quick item costs more than running it, so many of them travel together. A kill loses a batch at most.
_FEWEST_TO_BATCH = 64
_BATCH_SECONDS = 0.5
_BATCH_ITEMS = 256
_BATCH_BYTES = 16_000_000
_SMALL = _BATCH_BYTES // 4

# An item that has stopped at so many absent files will read the others too, unless they are larger.
_SINGLE_FETCHES = 4


class Mapper:
    """Each batch in flight has a thread here, which only waits: for the cache, a digest or a worker."""

    def __init__(self, call: Invocation) -> None:
        self._call, self._step, self._stamps, self._running = call, call.step, call.inputs.stamps, call.report.running
        self._digests, self._workers = call.state.digests, call.state.workers
        self.cache = ItemCache(call)
        self._pool = self._workers.pool()
        self._storing = Pool(1)
        self.recalled: list[bool] = []
        """For each item so far, whether an earlier result served."""

    def map(self, function: Callable[..., Any], values: Iterable[Any]) -> Iterator[ItemOutcome]:
        name = _name_of(function)
        items = [self._item(name, value) for value in values]
        holders = Counter(path for item in items for path in {file.spelled for file in item.files})
        # A task hashes a file that is its alone, unless it is large and there is a worker to spare for doing that.
        spare = len(items) < self._workers.slots
        shared = {path for path, n in holders.items() if n > 1 or (spare and self._stamps[path].size >= _SMALL)}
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

    def _item(self, function: FunctionName, value: object) -> MapItem:
        text, files = encode_item(value, self._stamps, "ctx.map")
        # A local plugin's module name depends on where the project is, which must not matter.
        code = *self._step.all_code, function[0].removeprefix(self._step.code.module)
        described = [(file.name, file.spelled, file.size, file.executable) for file in files]
        key = hashlib.sha256((json.dumps([code, function[1], described]) + text).encode()).hexdigest()
        return MapItem(key, text, files)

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
        self, function: FunctionName, batch: Sequence[MapItem], shared: set[str], isolate: bool
    ) -> list[ItemOutcome]:
        """The batch's outcomes, up to the first that is an error."""
        self._running.advance()
        recalled = self.cache.recall(batch)
        self.recalled += (outcome is not None for outcome in recalled)
        self._running.advance(sum(outcome.progress for outcome in recalled if outcome))
        new = [item for item, outcome in zip(batch, recalled, strict=True) if outcome is None]
        ran = iter(self._run_and_fetch(function, new, shared, isolate) if new else ())
        return [outcome for each in recalled if (outcome := each or next(ran, None))]

    def _run_and_fetch(
        self, function: FunctionName, items: Sequence[MapItem], shared: set[str], isolate: bool
    ) -> list[ItemOutcome]:
        """A worker cannot fetch. It stops at an absent file, and the item runs again once that is here."""
        outcomes, rounds = self._run(function, items, shared, isolate), 0
        while waiting := [index for index, outcome in enumerate(outcomes) if outcome.needs]:
            needed = [file for i in waiting for file in items[i].files if file.spelled == outcomes[i].needs]
            self._call.fetch(needed)
            if (rounds := rounds + 1) >= _SINGLE_FETCHES:
                largest = max(file.size for file in needed)
                with suppress(UnavailableError):
                    self._call.fetch([file for index in waiting for file in items[index].files if file.size <= largest])
            again = self._run(function, [items[index] for index in waiting], shared, isolate)
            for index, outcome in zip(waiting, again, strict=False):
                outcomes[index] = outcome
                if outcome.errors:
                    del outcomes[index + 1 :]
        return outcomes

    def _run(
        self, function: FunctionName, items: Sequence[MapItem], shared: set[str], isolate: bool
    ) -> list[ItemOutcome]:
        stamps = self._call.stamps_of(file for item in items for file in item.files)
        self._digests.start({path: stamps[path] for path in shared.intersection(stamps)}, self._call.report.hashing)
        with self._digests.claim(stamps) as claimed:
            known, step, spec = self._digests.known_among(stamps), self._step, self._call.state.spec.file
            job = Job(step.step.name, step.code, spec, function, items, known, frozenset(claimed), self._call.staging)
            outcomes, hashed = self._workers.run(
                run_job, job, self._running.advance, reads=self._on_disk(stamps), isolate=isolate
            )
            # What was made from a file that moved meanwhile must not be remembered under its digest.
            self._digests.require_unchanged(stamps)
            self._digests.remember(stamps, {path: digest for path, digest in hashed.items() if path in stamps})
        done = [(item, each) for item, each in zip(items, outcomes, strict=False) if each.is_reusable]
        self._workers.await_files([file.location for _, each in done for file in each.files], self._running.advance)
        if self._digests.unknown(stamps):
            self._storing.submit(self.cache.store, done)
        else:
            self.cache.store(done)
        return outcomes

    def _on_disk(self, stamps: Stamps) -> Stamps:
        locate = self._call.state.spec.file.locate
        now = {path: stamp_at(locate(path)) if old.locked_digest else old for path, old in stamps.items()}
        return {path: stamp for path, stamp in now.items() if stamp}


def _name_of(function: Callable[..., Any]) -> FunctionName:
    name = getattr(function, "__module__", ""), getattr(function, "__qualname__", type(function).__name__)
    try:
        if find_function(*name) is function:
            return name
    except (ImportError, AttributeError, ValueError):
        pass
    hint = "define it with `def` at module level, not as a lambda, method or inner function; pass options in the item"
    raise MisuseError(f"gives ctx.map the function {name[1]}, which another process cannot import", hint=hint)

"""`ctx.map`: recalls each item or has a worker run it, and remembers the successes."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from releasebuild.api.files import InputFile
from releasebuild.engine.cache.digests import Digests, Files
from releasebuild.engine.executors.threads import Pool
from releasebuild.engine.executors.workers import Workers
from releasebuild.engine.outputs.staging import Staging
from releasebuild.engine.report.events import StepReporter
from releasebuild.engine.report.failures import MisuseError
from releasebuild.engine.run.item_cache import ItemCache
from releasebuild.engine.run.task import FILE_MARK, THIS_PROCESS, Job, Outcome, find_function, run_job
from releasebuild.spec.model import StepSpec

# Results wait in memory behind a slow item, up to this many for each worker.
_LOOKAHEAD = 4


class _Call(NamedTuple):
    function: tuple[str, str]
    item: str
    files: list[InputFile]


class Mapper:
    """Each item in flight has a thread here, which only waits: for the cache, a digest or a worker."""

    def __init__(
        self,
        step: StepSpec,
        staging: Staging | None,
        report: StepReporter,
        root: str,
        stamps: Files,
        digests: Digests,
        items: ItemCache,
        workers: Workers,
        *,
        recall: bool,
    ) -> None:
        self._step, self._staging, self._running, self._hashing = step, staging, report.running, report.hashing
        self._root = root
        self._stamps = stamps
        self._digests = digests
        self._items = items
        self._workers = workers
        self._recall = recall
        self._pool = workers.pool()
        self._storing = Pool(1)
        self.recalled: list[bool] = []
        """For each item so far, whether an earlier result served."""

    def map(self, function: Callable[..., Any], items: Iterable[Any]) -> Iterator[Outcome]:
        name = _name_of(function)
        calls = [self._call(name, item) for item in items]
        holders = Counter(path for call in calls for path in {file.spelled for file in call.files})
        # A task hashes a file that is its alone, unless there is a worker to spare for doing that alongside.
        busy = len(calls) >= self._workers.slots
        own = {path for path, count in holders.items() if count == 1 and busy}
        isolate = len(calls) > 1
        return self._pool.map(lambda call: self._settle(call, own, isolate), calls, _LOOKAHEAD)

    def finish(self) -> None:
        """Wait until every success so far is remembered."""
        self._storing.submit(int).result()

    def close(self) -> None:
        self._pool.close()
        self._storing.close()

    def _call(self, function: tuple[str, str], item: object) -> _Call:
        files: list[InputFile] = []

        def mark(value: object) -> object:
            if not isinstance(value, InputFile) or value.spelled not in self._stamps:
                raise TypeError(f"it holds a {type(value).__name__}")
            files.append(value)
            return {FILE_MARK: len(files) - 1}

        try:
            return _Call(function, json.dumps(item, default=mark, separators=(",", ":")), files)
        except (TypeError, ValueError) as error:
            hint = "items are numbers, strings, lists, dicts and the step's input files"
            raise MisuseError(f"gives ctx.map an item that is not JSON: {error}", hint=hint) from None

    def _key(self, call: _Call) -> str:
        module, name = call.function
        # A local plugin's module name depends on where the project is, which must not matter.
        function = module.removeprefix(self._step.code.module), name
        files = [(file.name, file.size, file.executable) for file in call.files]
        parts = [self._step.step.name, self._step.code.identity, function, files]
        return hashlib.sha256((json.dumps(parts) + call.item).encode()).hexdigest()

    def _settle(self, call: _Call, own: set[str], isolate: bool) -> Outcome:
        self._running.advance()
        key = self._key(call)
        outcome = self._items.recall(key, call.files) if self._recall else None
        self.recalled.append(outcome is not None)
        if outcome is not None:
            self._running.advance(outcome.progress)
            return outcome
        stamps = {file.spelled: self._stamps[file.spelled] for file in call.files}
        self._digests.start({path: stamp for path, stamp in stamps.items() if path not in own}, self._hashing)
        outcome = self._run(call, stamps, isolate)
        if outcome.errors or outcome.failures:
            return outcome
        self._workers.await_files([file.location for file in outcome.files], self._running.advance)
        if self._digests.unknown(stamps):
            self._storing.submit(self._items.store, key, call.files, outcome)
        else:
            self._items.store(key, call.files, outcome)
        return outcome

    def _run(self, call: _Call, stamps: Files, isolate: bool) -> Outcome:
        with self._digests.claim(stamps) as claimed:
            job = Job(
                uses=self._step.step.name,
                code=self._step.code,
                root=self._root,
                function=call.function,
                item=call.item,
                files=call.files,
                digests={path: known for path, stamp in stamps.items() if (known := self._digests.known(path, stamp))},
                to_hash=frozenset(claimed),
                staging=self._staging,
                driver=THIS_PROCESS,
            )
            outcome = self._workers.run(run_job, job, self._running.advance, reads=stamps, isolate=isolate)
            # What was made from a file that moved meanwhile must not be remembered under its digest.
            self._digests.require_unchanged(stamps)
            self._digests.remember(stamps, {path: digest for path, digest in outcome.digests.items() if path in stamps})
        return outcome


def _name_of(function: Callable[..., Any]) -> tuple[str, str]:
    name = getattr(function, "__module__", ""), getattr(function, "__qualname__", type(function).__name__)
    try:
        if find_function(*name) is function:
            return name
    except (ImportError, AttributeError, ValueError):
        pass
    hint = "define it with `def` at module level, not as a lambda, method or inner function; pass options in the item"
    raise MisuseError(f"gives ctx.map the function {name[1]}, which another process cannot import", hint=hint)

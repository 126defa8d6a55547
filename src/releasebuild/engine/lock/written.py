"""What this checkout wrote. The cache remembers it, because git may swap the lock for one that does not know."""

from __future__ import annotations

import json
from collections.abc import Iterable

from releasebuild.engine.cache.digests import Digests
from releasebuild.engine.cache.store import Cache
from releasebuild.engine.lock.record import Leftover, Lock
from releasebuild.engine.report.events import Meter

_KIND = "written"


class WrittenFiles:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def note(self, files: Iterable[Leftover]) -> None:
        self._cache.put(_KIND, {file.path: json.dumps(file[1:]) for file in files})

    def forget(self, paths: Iterable[str]) -> None:
        self._cache.delete(_KIND, paths)

    def at(self, path: str) -> list[Leftover]:
        return [Leftover(path, *json.loads(row))] if (row := self._cache.get(_KIND, path)) else []

    def unrecorded(self, lock: Lock, digests: Digests) -> list[Leftover]:
        """The unmodified files that the lock does not mention. They are no sources. The modified ones are forgotten."""
        rows = self._cache.all(_KIND)
        recorded = lock.outputs.keys() | {leftover.path for leftover in lock.leftovers}
        files = [Leftover(path, *json.loads(rows[path])) for path in rows.keys() - recorded]
        self.forget(damaged := digests.damage(files, Meter.silent()))
        return [file for file in files if file.path not in damaged]

"""What this checkout wrote. The cache remembers it, because git may swap the lock for one that does not know."""

import json
from collections.abc import Collection, Sequence

from releasebuild.engine.cache.digests import Digests
from releasebuild.engine.cache.store import Cache
from releasebuild.engine.files.places import Places
from releasebuild.engine.lock.record import Leftover, Lock

_KIND = "written"
_PLACES = "written at"
_FETCHED = "fetched source"


class WrittenFiles:
    def __init__(self, cache: Cache, places: Places) -> None:
        self._cache, self.places = cache, places

    def note(self, files: Sequence[Leftover]) -> None:
        self._cache.put(_KIND, {file.path: json.dumps(file[1:]) for file in files})
        self._cache.put(_PLACES, {file.path: self._place(file.path) for file in files})

    def forget(self, paths: Collection[str]) -> None:
        self._cache.delete(_KIND, paths)
        self._cache.delete(_PLACES, paths)

    def is_same_place(self, path: str) -> bool:
        """Whether a locked path still leads to where the step wrote. A link or a value under `[paths]` can move it."""
        place = self._cache.get(_PLACES, path)
        return not path.startswith("${") if place is None else place == self._place(path)

    def note_fetched_source(self, path: str, sha256: str) -> None:
        self._cache.put(_FETCHED, {path: sha256})

    def fetched_sources(self) -> dict[str, str]:
        """The digest that each had when `--from` brought it."""
        return self._cache.all(_FETCHED)

    def forget_fetched_sources(self) -> None:
        self._cache.delete(_FETCHED, self.fetched_sources())

    def at(self, path: str) -> list[Leftover]:
        return [Leftover(path, *json.loads(row))] if (row := self._cache.get(_KIND, path)) else []

    def unrecorded(self, lock: Lock, digests: Digests) -> list[Leftover]:
        """The unmodified files that the lock lacks, or has with older bytes. The modified ones are forgotten."""
        recorded = {(old.path, old.sha256) for old in lock.leftovers}
        recorded.update((file.path, file.sha256) for record in lock.steps.values() for file in record.outputs)
        # A row starts with the size and the digest. Parsing them all would slow down a build with nothing to do.
        rows = [
            (path, row) for path, row in self._cache.all(_KIND).items() if (path, row.split('"', 2)[1]) not in recorded
        ]
        files = [Leftover(path, *json.loads(row)) for path, row in rows]
        self._cache.delete(_KIND, damaged := digests.damage([old.file for old in files]))
        return [file for file in files if file.path not in damaged]

    def _place(self, path: str) -> str:
        """From the spec's folder if it is inside, so that the project can move."""
        return self.places.key(path).removeprefix(self.places.folder_key("."))

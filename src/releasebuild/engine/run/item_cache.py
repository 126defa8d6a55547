"""The finished items of a step, which outlive a failure or a kill."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace
from typing import Any

from releasebuild.api.errors import Message
from releasebuild.api.files import InputFile
from releasebuild.engine.cache.digests import Digests, Files
from releasebuild.engine.cache.store import Cache
from releasebuild.engine.files.stamps import Stamp, stamp_at
from releasebuild.engine.outputs.staging import StagedFile, Staging
from releasebuild.engine.report.events import Meter
from releasebuild.engine.run.task import Outcome


class ItemCache:
    """An item is filed under all but its files' digests, so a new one is known to be new before they are hashed."""

    def __init__(
        self, step: str, cache: Cache, digests: Digests, stamps: Files, staging: Staging | None, meter: Meter
    ) -> None:
        self._kind = f"item {step}"
        self._cache = cache
        self._digests = digests
        self._stamps = stamps
        self._staging = staging
        self._meter = meter
        self._used: set[str] = set()

    def recall(self, key: str, inputs: Sequence[InputFile]) -> Outcome | None:
        """The item's earlier success, if its inputs are the same and the files that it wrote are intact."""
        self._used.add(key)
        if (text := self._cache.get(self._kind, key)) is None:
            return None
        head, _, value = text.partition("\n")
        row = json.loads(head)
        if self._digests_of(inputs) != row["digests"]:
            return None
        files = [self._intact(StagedFile(*file), Stamp(*stamp)) for file, stamp in row["files"]]
        if None in files:
            return None
        # The same file, by name and digest, may have another path by now.
        paths = dict(zip(row["paths"], (file.spelled for file in inputs), strict=True))
        warnings = [Message(*fields) for fields in row["warnings"]]
        warnings = [replace(warning, file=paths.get(warning.file, warning.file)) for warning in warnings]
        return Outcome(value, list(filter(None, files)), warnings, progress=row["progress"])

    def store(self, key: str, inputs: Sequence[InputFile], outcome: Outcome) -> None:
        """Waits for the inputs' digests."""
        self._used.add(key)
        row = {
            "digests": self._digests_of(inputs),
            "paths": [file.spelled for file in inputs],
            "files": [(file, Stamp.of(os.stat(file.location))) for file in outcome.files],
            "warnings": [astuple(warning) for warning in outcome.warnings],
            "progress": outcome.progress,
        }
        self._cache.put(self._kind, {key: f"{json.dumps(row)}\n{outcome.value}"})

    def staged_locations(self) -> set[str]:
        return {file.location for _, file in self._files()}

    def reusable_size(self) -> int:
        """The most that need not be written again. It errs high, so that no build is refused that might fit."""
        known = {self._digests.known(path, stamp) for path, stamp in self._stamps.items()}
        return sum(file.size for row, file in self._files() if None in known or known.issuperset(row["digests"]))

    def forget_unused(self) -> None:
        self._cache.keep_only(self._kind, self._used)

    def _files(self) -> Iterator[tuple[dict[str, Any], StagedFile]]:
        for text in self._cache.all(self._kind).values():
            row = json.loads(text.partition("\n")[0])
            yield from ((row, StagedFile(*file)) for file, _ in row["files"])

    def _digests_of(self, inputs: Sequence[InputFile]) -> list[str]:
        digests = self._digests.get_all({file.spelled: self._stamps[file.spelled] for file in inputs}, self._meter)
        return [digests[file.spelled] for file in inputs]

    def _intact(self, file: StagedFile, stamp: Stamp) -> StagedFile | None:
        """The file where it was staged, or else where it was committed."""
        if self._staging is None or self._staging.is_folder != bool(file.name):
            return None
        if file.location.startswith(f"{self._staging.location}/") and stamp_at(file.location) == stamp:
            return file
        if self._staging.is_in_place(file, lambda path, stamp: self._digests.get(path, stamp, self._meter)):
            return file._replace(location=self._staging.location_of(file.name))
        return None

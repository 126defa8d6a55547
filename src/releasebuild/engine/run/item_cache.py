"""The finished items of a step, which outlive a failure or a kill."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple
from typing import Any

from releasebuild.api.errors import Message
from releasebuild.engine.files.stamps import Stamp, stamp_at
from releasebuild.engine.outputs.staging import StagedFile
from releasebuild.engine.run.invocation import Invocation
from releasebuild.engine.run.task import ItemOutcome, MapItem


class ItemCache:
    """An item is filed under all but its files' digests, so a new one is known to be new before they are hashed."""

    def __init__(self, call: Invocation) -> None:
        self._call, self._cache, self._kind = call, call.state.cache, f"item {call.step.name}"
        self._used: set[str] = set()

    def recall(self, items: Sequence[MapItem]) -> list[ItemOutcome | None]:
        """Each one's earlier success, if its inputs are the same and the files that it wrote are intact."""
        self._used.update(item.key for item in items)
        rows = {} if self._call.afresh else self._cache.some(self._kind, [item.key for item in items])
        digests = self._digests_of(item for item in items if item.key in rows)
        return [self._outcome(item, rows[item.key], digests) if item.key in rows else None for item in items]

    def store(self, successes: Sequence[tuple[MapItem, ItemOutcome]]) -> None:
        """Waits for the inputs' digests."""
        digests, rows = self._digests_of(item for item, _ in successes), {}
        for item, outcome in successes:
            row = {
                "digests": [digests[file.spelled] for file in item.files],
                "files": [(file, Stamp.of(os.stat(file.location))) for file in outcome.files],
                "warnings": [astuple(warning) for warning in outcome.warnings],
                "progress": outcome.progress,
                "seconds": outcome.seconds,
            }
            rows[item.key] = f"{json.dumps(row)}\n{outcome.value}"
        self._cache.put(self._kind, rows)

    def staged_locations(self) -> set[str]:
        return {file.location for _, file in self._files()}

    def reusable_size(self) -> int:
        """The most that need not be written again. It errs high, so that no build is refused that might fit."""
        known = self._call.state.digests.known_among(self._call.inputs.stamps)
        unsure, digests = len(known) < len(self._call.inputs.stamps), set(known.values())
        return sum(file.size for row, file in self._files() if unsure or digests.issuperset(row["digests"]))

    def forget_unused(self) -> None:
        self._cache.keep_only(self._kind, self._used)

    def _files(self) -> Iterator[tuple[dict[str, Any], StagedFile]]:
        for text in self._cache.all(self._kind).values():
            row = json.loads(text.partition("\n")[0])
            yield from ((row, StagedFile(*file)) for file, _ in row["files"])

    def _digests_of(self, items: Iterable[MapItem]) -> dict[str, str]:
        stamps = self._call.stamps_of(file for item in items for file in item.files)
        return self._call.state.digests.get_all(stamps, self._call.report.hashing)

    def _outcome(self, item: MapItem, text: str, digests: Mapping[str, str]) -> ItemOutcome | None:
        head, _, value = text.partition("\n")
        row = json.loads(head)
        if [digests[file.spelled] for file in item.files] != row["digests"]:
            return None
        files = [self._intact(StagedFile(*file), Stamp(*stamp)) for file, stamp in row["files"]]
        if None in files:
            return None
        warnings = [Message(*fields) for fields in row["warnings"]]
        return ItemOutcome(value, list(filter(None, files)), warnings, progress=row["progress"], seconds=row["seconds"])

    def _intact(self, file: StagedFile, stamp: Stamp) -> StagedFile | None:
        """The file where it was staged, or else where it was committed."""
        if (staging := self._call.staging) is None or staging.is_folder != bool(file.name):
            return None
        if file.location.startswith(f"{staging.location}/") and stamp_at(file.location) == stamp:
            return file
        if staging.is_in_place(file, self._call.digest):
            return file._replace(location=staging.location_of(file.name))
        return None

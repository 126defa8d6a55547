"""Finds the sample that a table's row, or a line of `remove`, names."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import combinations

from releasebuild.data.shards.packing.names import EXTENSION, folded, normalised, portable, tails, wildcard_pattern
from releasebuild.data.shards.samples.gathering import Sample, safe_key, sidecar_of

_FROM_ELSEWHERE = re.compile(r"/|\.\./|[a-zA-Z]+:/")


class Lookup:
    """By a file's path, with or without the extension, or by key; whole, or any part from a folder on."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples = samples
        self._indexes: dict[tuple[int, bool], dict[str, list[Sample]]] = {}
        self._called = cache(self._find_called)  # many samples may share a base name

    def find(self, text: str) -> list[Sample]:
        """Several, if the text is ambiguous. What `folded` hides counts only where it tells samples apart."""
        path = normalised(text)
        if _FROM_ELSEWHERE.match(path):
            # The path of another machine ends in a whole name.
            return next(filter(None, (self._called(tail, 0) for tail in tails(path))), [])
        found = self._ending_in(path)
        return found if len(found) < 2 else self._called(path, 0) or self._called(path, 1) or found

    def matches(self, text: str) -> list[list[Sample]]:
        """A file that was deleted may have left the rest of its sample, such as its caption."""
        found = self.find(text)
        if not (ending := EXTENSION.search(text)):
            return [[sample] for sample in found] or self._orphans_of(text, "")
        stem, extension = text[: ending.start()], ending[0][1:].lower()
        orphans = self._orphans_of(stem, extension)
        if len(orphans) == 1 and found and set(found) <= set(orphans[0]):  # `1.jpg` is the stem of `1.jpg.json`
            return orphans
        found = found or self.find(stem)
        if not (found or orphans) and (owner := sidecar_of(stem)[0]):
            found = [sample for sample in self.find(owner) if extension not in dict(sample.files)]
        return [[sample] for sample in found] or orphans

    def resembling(self, text: str) -> list[Sample]:
        path = normalised(text)
        if not EXTENSION.search(path) and (found := self.find(posixpath.splitext(path)[0])):
            return found  # `1.001` may be a file of sample `1`, or a sample that is gone
        if posixpath.dirname(path) in self._folders:
            return []
        top = self._top_folder
        for tail in tails(EXTENSION.sub("", path)):
            # The input folder may have another name elsewhere. A base name alone says too little, except in a URL.
            renamed = top and top not in path.split("/") and ("/" in tail or "://" in text)
            if found := self._called(tail, 0) or (self._called(f"{top}/{tail}", 0) if renamed else []):
                return found
        return []

    def covered_by(self, text: str) -> Sample | None:
        path = normalised(text)
        if "*" in path:
            fits = wildcard_pattern(path).search
            return next((sample for sample in self.samples if any(map(fits, _paths(sample)))), None)
        return self._folders.get(path) if "/" in text.replace("\\", "/") else None

    def _orphans_of(self, stem: str, extension: str) -> list[list[Sample]]:
        """Once `1.jpg` is deleted, `1.meta.json` and `1.seg.png` are samples of their own. `1.copy.jpg` always was."""
        lookup, orphans = self._orphans
        matches = (
            [each for each in orphans[owner] if extension not in dict(each.files)] for owner in lookup.find(stem)
        )
        return list(filter(None, matches))

    @cached_property
    def _orphans(self) -> tuple["Lookup", dict[Sample, list[Sample]]]:
        """By the sample that would own them, if it had a file."""
        stems = {sample.stem for sample in self.samples}
        owners: dict[str, Sample] = {}
        orphans: dict[Sample, list[Sample]] = {}
        for sample in self.samples:
            stem, word = sidecar_of(sample.stem)
            if stem and stem not in stems:
                files = [(f"{word}.{extension}", file) for extension, file in sample.files]
                orphans.setdefault(owners.setdefault(stem, Sample(stem, safe_key(stem), files)), []).append(sample)
        return Lookup(list(orphans)), orphans

    @cached_property
    def _top_folder(self) -> str:
        """The one that all names start with, if any."""
        tops = {sample.folder.partition("/")[0] for sample in self.samples}
        return tops.pop() if len(tops) == 1 else ""

    def _find_called(self, path: str, above: int) -> list[Sample]:
        """Those whose name has just so many folders before the path."""
        return [sample for sample in self._ending_in(path) if sample.stem.count("/") == path.count("/") + above]

    @cached_property
    def _folders(self) -> dict[str, Sample]:
        """A sample below each folder, whose path may start at any folder above it."""
        leaves = {posixpath.dirname(portable(sample.spelled)): sample for sample in self.samples}
        return {
            "/".join(parts[start:end]): sample
            for folder, sample in leaves.items()
            for parts in [folder.split("/")]
            for start, end in combinations(range(len(parts) + 1), 2)
        }

    def _ending_in(self, path: str) -> list[Sample]:
        depth = path.count("/") + 1
        return self._index(depth, fold=False).get(path) or self._index(depth, fold=True).get(folded(path), [])

    def _index(self, depth: int, *, fold: bool) -> dict[str, list[Sample]]:
        if (index := self._indexes.get((depth, fold))) is None:
            index = self._indexes[depth, fold] = {}
            for sample in self.samples:
                for end in {_tail(folded(path) if fold else path, depth) for path in _paths(sample)}:
                    index.setdefault(end, []).append(sample)
        return index


def _tail(path: str, depth: int) -> str:
    """The last so many components."""
    return "/".join(path.rsplit("/", depth)[-depth:])


def _paths(sample: Sample) -> Iterator[str]:
    yield sample.key
    for extension, file in sample.files:
        path = file.spelled if file.spelled.isascii() else portable(file.spelled)
        yield from (path, path[: -len(extension) - 1], f"{sample.key}.{extension}")

"""Finds the sample that a table's row, or a line of `remove`, names."""

import posixpath
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations

from releasebuild.api.wording import counted, listing
from releasebuild.data.shards.samples.gathering import Sample, portable

WITH_FOLDER = "write the name with its folder"
EXTENSION = re.compile(r"\.[0-9]*[a-z][a-z0-9]*$", re.IGNORECASE)

_FROM_ELSEWHERE = re.compile(r"/|\.\./|[a-zA-Z]+:/")


class Lookup:
    """By a file's path, with or without the extension, or by key; whole, or any part from a folder on."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._samples = samples
        self._indexes: dict[tuple[int, bool], dict[str, list[Sample]]] = {}

    def find(self, text: str) -> list[Sample]:
        """Several, if the text is ambiguous. What `folded` hides counts only where it tells samples apart."""
        path = normalised(text)
        if _FROM_ELSEWHERE.match(path):
            # The path of another machine ends in a whole name.
            tails = (_tail(path, depth) for depth in range(path.count("/"), 0, -1))
            return next(filter(None, (_called(self._ending_in(end), end, 0) for end in tails)), [])
        found = self._ending_in(path)
        return found if len(found) < 2 else _called(found, path, 0) or _called(found, path, 1) or found

    def covered_by(self, text: str) -> Sample | None:
        """A sample that the text means, if it is read as a pattern with `*`, or as the path of a folder."""
        path = normalised(text)
        if "*" in path:
            fits = re.compile("(?:^|/)" + ".*".join(map(re.escape, re.split(r"\*+", path))) + "$").search
            return next((sample for sample in self._samples if any(map(fits, _paths(sample)))), None)
        return self._folders.get(path) if "/" in text.replace("\\", "/") else None

    @cached_property
    def _folders(self) -> dict[str, Sample]:
        """A sample below each folder, whose path may start at any folder above it."""
        leaves = {posixpath.dirname(portable(sample.spelled)): sample for sample in self._samples}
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
            for sample in self._samples:
                for end in {_tail(folded(path) if fold else path, depth) for path in _paths(sample)}:
                    index.setdefault(end, []).append(sample)
        return index


def ambiguous(name: str, found: Sequence[Sample]) -> str:
    return f"names {name}, which fits {counted(len(found), 'sample')}: {listing((s.spelled for s in found), 3)}"


def normalised(text: str) -> str:
    path = text.strip().replace("\\", "/")
    return posixpath.normpath(path if path.isascii() else portable(path))


def folded(path: str) -> str:
    """Without letter case, and what a page or a mail adds unseen: other kinds of space, and marks of no width."""
    if not path.isascii():
        path = "".join(c for c in unicodedata.normalize("NFKC", path) if unicodedata.category(c) != "Cf")
    return " ".join(path.casefold().split())


def _tail(path: str, depth: int) -> str:
    """The last so many components."""
    return "/".join(path.rsplit("/", depth)[-depth:])


def _paths(sample: Sample) -> Iterator[str]:
    yield sample.key
    for extension, file in sample.files:
        path = file.spelled if file.spelled.isascii() else portable(file.spelled)
        yield from (path, path[: -len(extension) - 1], f"{sample.key}.{extension}")


def _called(samples: list[Sample], path: str, above: int) -> list[Sample]:
    """Those whose name has just so many folders before the path."""
    return [sample for sample in samples if sample.stem.count("/") == path.count("/") + above]

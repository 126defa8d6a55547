"""Sorts shards into splits, and adds up what was measured in each."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.steps.dataset.shards.inputs import Shard
from releasebuild.steps.dataset.shards.statistics.measure import Measurement

_USUAL_SPLITS = ("train", "val", "valid", "validation", "dev", "test")

Object = tuple[str, str]
"""Category and id. The category is empty if none is asked for."""


@dataclass
class Split:
    name: str
    shards: list[rb.InputFile] = field(default_factory=list)
    samples: int = 0
    extension_counts: Counter[str] = field(default_factory=Counter)
    extension_bytes: Counter[str] = field(default_factory=Counter)
    categories: Counter[str] = field(default_factory=Counter)
    """Samples in each."""
    objects: set[Object] = field(default_factory=set)
    contents: dict[str, tuple[rb.InputFile, str]] = field(default_factory=dict)
    """For each digest, the first shard and member with it."""

    @property
    def size(self) -> int:
        return sum(shard.size for shard in self.shards)

    def add(self, shard: rb.InputFile, measurement: Measurement, *, categorised: bool) -> None:
        self.samples += measurement["samples"]
        for extension, (count, size) in measurement["extensions"].items():
            self.extension_counts[extension] += count
            self.extension_bytes[extension] += size
        for category, id_, count in measurement["labels"]:
            if category is not None:
                self.categories[category] += count
            if id_ is not None and (category is not None or not categorised):
                self.objects.add((category or "", id_))
        for digest, member in measurement["contents"].items():
            self.contents.setdefault(digest, (shard, member))


def assign_splits(shards: Sequence[Shard], patterns: Mapping[str, Sequence[str]] | None) -> list[Split]:
    """The splits, sorted by name, each with its shards and nothing measured yet."""
    files = _by_pattern(shards, patterns) if patterns else _by_folder(shards)
    return [Split(name, files[name]) for name in sorted(files)]


def _by_folder(shards: Sequence[Shard]) -> dict[str, list[rb.InputFile]]:
    loose = [shard.file for shard in shards if "/" not in shard.place]
    if len(loose) == len(shards):
        # A glob over a lone `train/` gives the same names as a flat folder, so only the word tells them apart.
        folder = loose[0].name.rpartition("/")[0]
        return {folder if folder.lower() in _USUAL_SPLITS else "all": loose}
    if loose:
        raise rb.StepError(
            f"shards in no split, beside the folders of the splits: {listing(file.spelled for file in loose)}",
            hint="move them into a split's folder, exclude them, or set splits",
        )
    files = defaultdict(list)
    for file, place in shards:
        files[place.partition("/")[0]].append(file)
    return files


def _by_pattern(shards: Sequence[Shard], patterns: Mapping[str, Sequence[str]]) -> dict[str, list[rb.InputFile]]:
    matchers = {name: rb.Patterns(texts).matches for name, texts in patterns.items()}
    files: dict[str, list[rb.InputFile]] = {name: [] for name in patterns}
    unmatched, ambiguous = [], []
    for file, place in shards:
        names = [name for name, matches in matchers.items() if matches(place) or matches(file.name)]
        for name in names:
            files[name].append(file)
        if not names:
            unmatched.append(file.spelled)
        elif len(names) > 1:
            ambiguous.append(f"{file.spelled} ({' and '.join(names)})")
    problems = {
        "shards in no split": unmatched,
        "shards in more than one split": ambiguous,
        "empty splits, whose pattern matches no shard": [name for name in files if not files[name]],
    }
    if message := "; ".join(f"{what}: {listing(which)}" for what, which in problems.items() if which):
        raise rb.StepError(message, hint="each shard must match exactly one pattern in splits")
    return files

"""Adds up what was measured in the shards of a split."""

from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Any

import releasebuild.api as rb
from releasebuild.data.shards.statistics.measure import Measurement

Object = tuple[str, str]
"""Category and id. The category is empty if the id alone tells objects apart."""


@dataclass
class Split:
    name: str
    shards: list[rb.InputFile]
    by_category: bool
    """Whether one id under two categories is two objects."""
    samples: int = 0
    extension_counts: Counter[str] = field(default_factory=Counter)
    extension_bytes: Counter[str] = field(default_factory=Counter)
    categories: Counter[str] = field(default_factory=Counter)
    """Samples in each."""
    objects: set[Object] = field(default_factory=set)
    labelled_ids: set[tuple[str | None, str]] = field(default_factory=set)
    """Each id with each category that it was seen under, or None."""
    contents: dict[str, tuple[rb.InputFile, str]] = field(default_factory=dict)
    """For each digest, the first shard and member with it."""
    unmarked: dict[rb.InputFile, Measurement] = field(default_factory=dict)
    """The shards of one sample and no end marker."""

    @property
    def size(self) -> int:
        return sum(shard.size for shard in self.shards)

    def add(self, shard: rb.InputFile, measurement: Measurement) -> None:
        self.samples += measurement["samples"]
        for extension, (count, size) in measurement["extensions"].items():
            self.extension_counts[extension] += count
            self.extension_bytes[extension] += size
        for category, id_, count in measurement["labels"]:
            if category is not None:
                self.categories[category] += count
            if id_ is not None:
                self.labelled_ids.add((category, id_))
                if not self.by_category:
                    self.objects.add(("", id_))
                elif category is not None:
                    self.objects.add((category, id_))
        for digest, member in measurement["contents"].items():
            self.contents.setdefault(digest, (shard, member))
        if measurement["lone_key"]:
            self.unmarked[shard] = measurement

    def counts(self, unit: str) -> dict[str, int]:
        """By the names that `expect` has for them."""
        return {"shards": len(self.shards), "objects": len(self.objects), "samples": self.samples, unit: self.samples}

    def objects_per_category(self) -> Counter[str | None]:
        return Counter(category for category, _ in self.labelled_ids)


class Dataset:
    def __init__(self, shards: Mapping[str, list[rb.InputFile]], options: Mapping[str, Any], allowed: Set[str]) -> None:
        """`allowed` are the entries of `allow_shared`."""
        self.options, self.allowed = options, allowed
        self.has_categories = "category" in options or "category_member" in options
        self.by_category = self.has_categories and options.get("object_scope") != "global"
        self.splits = [Split(name, files, self.by_category) for name, files in shards.items()]

    def leaked(self, first: Split, second: Split) -> list[str]:
        """The objects that both splits have, and may not."""
        both = {f"{category}/{id_}" if category else id_: id_ for category, id_ in first.objects & second.objects}
        return [name for name, id_ in both.items() if self.allowed.isdisjoint((name, id_))]

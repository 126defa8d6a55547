"""What `webdataset-stats` writes and prints."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import releasebuild.api as rb
from releasebuild.api.wording import columns, counted
from releasebuild.steps.dataset.shards.statistics.splits import Object, Split

_TABLE_ROWS = 10


@dataclass(frozen=True)
class Report:
    unit: str
    labels: Mapping[str, str]
    categories: bool
    objects: bool

    def document(self, splits: Sequence[Split], extras: Mapping[str, Mapping[str, Any]]) -> Any:
        """`extras` holds more keys for each split."""
        described = {split.name: {**extras[split.name], **self._describe(split)} for split in splits}
        document: dict[str, Any] = {"splits": described}
        if self.objects:
            everything = set[Object]().union(*(split.objects for split in splits))
            overlaps = {f"{a.name}|{b.name}": len(a.objects & b.objects) for a, b in combinations(splits, 2)}
            document |= {
                "n_objects_total": len(everything),
                "objects": self._listing(_by_category(everything)),
                "object_overlap_between_splits": overlaps,
                "splits_are_object_disjoint": not any(overlaps.values()),
            }
        return _with_sorted_keys(document)

    def _describe(self, split: Split) -> dict[str, Any]:
        extensions = {
            extension: {"count": count, "bytes": split.extension_bytes[extension]}
            for extension, count in split.extension_counts.items()
        }
        ids = _by_category(split.objects)
        document: dict[str, Any] = {
            "n_shards": len(split.shards),
            f"n_{self.unit}": split.samples,
            "bytes": split.size,
            "extensions": extensions,
        }
        if self.objects:
            document |= {"n_objects": len(split.objects), "objects": self._listing(ids)}
        if self.categories:
            document[f"{self.unit}_per_category"] = {
                category: {"name": self.labels.get(category, "?"), f"n_{self.unit}": count}
                | ({"n_objects": len(ids.get(category, ()))} if self.objects else {})
                for category, count in split.categories.items()
            }
        return document

    def table(self, split: Split) -> str:
        """The split's totals, then its largest categories."""
        totals = [counted(len(split.shards), "shard"), f"{split.samples:,} {self.unit}"]
        totals += [counted(len(split.objects), "object")] if self.objects else []
        lines = [f"{split.name}: {', '.join(totals)}, {rb.format_size(split.size)}"]
        rows = self._category_rows(split) if split.categories else _extension_rows(split)
        lines += [f"  {line}" for line in columns(rows[: _TABLE_ROWS + 1], numbers_from=2 if split.categories else 1)]
        if (more := len(rows) - 1 - _TABLE_ROWS) > 0:
            lines.append(f"  and {more:,} more")
        return "\n".join(lines)

    def _category_rows(self, split: Split) -> list[list[str]]:
        ids = _by_category(split.objects)
        rows = [["category", "name", self.unit, "objects"]] + [
            [category, self.labels.get(category, "?"), f"{count:,}", f"{len(ids.get(category, ())):,}"]
            for category, count in sorted(split.categories.items(), key=lambda item: (-item[1], item[0]))
        ]
        return rows if self.objects else [row[:-1] for row in rows]

    def _listing(self, ids: Mapping[str, list[str]]) -> Mapping[str, list[str]] | list[str]:
        return ids if self.categories else ids.get("", [])


def _extension_rows(split: Split) -> list[list[str]]:
    return [["extension", "members", "size"]] + [
        [extension, f"{count:,}", rb.format_size(split.extension_bytes[extension])]
        for extension, count in sorted(split.extension_counts.items())
    ]


def _by_category(objects: Iterable[Object]) -> dict[str, list[str]]:
    ids = defaultdict(list)
    for category, id_ in objects:
        ids[category].append(id_)
    return {category: sorted(listed) for category, listed in ids.items()}


def _with_sorted_keys(value: Any) -> Any:
    return {key: _with_sorted_keys(value[key]) for key in sorted(value)} if isinstance(value, dict) else value

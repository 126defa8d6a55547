"""What `webdataset-stats` writes and prints."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import releasebuild.api as rb
from releasebuild.api.wording import columns, counted
from releasebuild.data.shards.statistics.totals import Object, Split
from releasebuild.data.splits.categories import category_table

_TABLE_ROWS = 10


@dataclass(frozen=True)
class Report:
    unit: str
    labels: Mapping[str, str]
    categories: bool
    objects: bool
    global_ids: bool
    """Whether an object is its id alone, in any category."""
    list_objects: bool

    def document(self, splits: Sequence[Split], extras: Mapping[str, Mapping[str, Any]]) -> Any:
        """`extras` holds more keys for each split."""
        described = {split.name: {**extras[split.name], **self._describe(split)} for split in splits}
        document: dict[str, Any] = {"splits": described}
        if self.objects:
            everything = set[Object]().union(*(split.objects for split in splits))
            overlaps = {f"{a.name}|{b.name}": len(a.objects & b.objects) for a, b in combinations(splits, 2)}
            document |= {
                "n_objects_total": len(everything),
                **self._listing(everything),
                "object_overlap_between_splits": overlaps,
                "splits_are_object_disjoint": not any(overlaps.values()),
            }
        return _with_sorted_keys(document)

    def _describe(self, split: Split) -> dict[str, Any]:
        extensions = {
            extension: {"count": count, "bytes": split.extension_bytes[extension]}
            for extension, count in split.extension_counts.items()
        }
        document: dict[str, Any] = {
            "n_shards": len(split.shards),
            f"n_{self.unit}": split.samples,
            "bytes": split.size,
            "extensions": extensions,
        }
        if self.objects:
            document |= {"n_objects": len(split.objects), **self._listing(split.objects)}
        if self.categories:
            objects = split.objects_per_category()
            document[f"{self.unit}_per_category"] = {
                category: {"name": self.labels.get(category, "?"), f"n_{self.unit}": count}
                | ({"n_objects": objects[category]} if self.objects else {})
                for category, count in split.categories.items()
            }
        return document

    def table(self, split: Split) -> str:
        """The split's totals, then its largest categories."""
        samples = counted(split.samples, "sample") if self.unit == "samples" else f"{split.samples:,} {self.unit}"
        totals = [counted(len(split.shards), "shard"), samples]
        totals += [counted(len(split.objects), "object")] if self.objects else []
        lines = [f"{split.name}: {', '.join(totals)}, {rb.format_size(split.size)}"]
        rows = self._category_rows(split) if split.categories else _extension_rows(split)
        numbers_from = 2 if rows[0][1] == "name" else 1
        lines += [f"  {line}" for line in columns(rows[: _TABLE_ROWS + 1], numbers_from=numbers_from)]
        if (more := len(rows) - 1 - _TABLE_ROWS) > 0:
            lines.append(f"  and {more:,} more")
        return "\n".join(lines)

    def _category_rows(self, split: Split) -> list[list[str]]:
        heading, *rows = table = category_table(split.categories, self.labels, self.unit)
        if not self.objects:
            return table
        objects = split.objects_per_category()
        return [[*heading, "objects"], *([*row, f"{objects[row[0]]:,}"] for row in rows)]

    def _listing(self, objects: Iterable[Object]) -> dict[str, Any]:
        if not self.list_objects:
            return {}
        ids = _by_category(objects)
        return {"objects": ids if self.categories and not self.global_ids else ids.get("", [])}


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

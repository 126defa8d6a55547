"""What `webdataset-stats` writes and prints."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any

import releasebuild.api as rb
from releasebuild.api.wording import columns, counted
from releasebuild.data.shards.statistics.totals import Dataset, Object, Split
from releasebuild.data.splits.categories import category_table

_TABLE_ROWS = 10


def document(dataset: Dataset, names: Mapping[str, str], extras: Mapping[str, Mapping[str, Any]]) -> Any:
    """`names` are those of the categories. `extras` holds more keys for each split."""
    splits = dataset.splits
    whole: dict[str, Any] = {"splits": {s.name: {**extras[s.name], **_describe(dataset, s, names)} for s in splits}}
    if "object" in dataset.options:
        everything = set[Object]().union(*(split.objects for split in splits))
        overlaps = {f"{a.name}|{b.name}": len(a.objects & b.objects) for a, b in combinations(splits, 2)}
        whole |= {"n_objects_total": len(everything), **_listing(dataset, everything)}
        whole |= {"object_overlap_between_splits": overlaps, "splits_are_object_disjoint": not any(overlaps.values())}
    return _with_sorted_keys(whole)


def _describe(dataset: Dataset, split: Split, names: Mapping[str, str]) -> dict[str, Any]:
    unit, has_objects = dataset.options["unit"], "object" in dataset.options
    described: dict[str, Any] = {"n_shards": len(split.shards), f"n_{unit}": split.samples, "bytes": split.size}
    described["extensions"] = {
        extension: {"count": count, "bytes": split.extension_bytes[extension]}
        for extension, count in split.extension_counts.items()
    }
    if has_objects:
        described |= {"n_objects": len(split.objects), **_listing(dataset, split.objects)}
    if dataset.has_categories:
        objects = split.objects_per_category()
        described[f"{unit}_per_category"] = {
            category: {"name": names.get(category, "?"), f"n_{unit}": count}
            | ({"n_objects": objects[category]} if has_objects else {})
            for category, count in split.categories.items()
        }
    return described


def _listing(dataset: Dataset, objects: Iterable[Object]) -> dict[str, Any]:
    if not dataset.options["list_objects"]:
        return {}
    ids = defaultdict(list)
    for category, id_ in sorted(objects):
        ids[category].append(id_)
    return {"objects": ids if dataset.by_category else ids[""]}


def _with_sorted_keys(value: Any) -> Any:
    return {key: _with_sorted_keys(value[key]) for key in sorted(value)} if isinstance(value, dict) else value


def table(dataset: Dataset, split: Split, names: Mapping[str, str]) -> str:
    """The split's totals, then its largest categories, or else its extensions."""
    unit, has_objects = dataset.options["unit"], "object" in dataset.options
    samples = counted(split.samples, "sample") if unit == "samples" else f"{split.samples:,} {unit}"
    totals = [counted(len(split.shards), "shard"), samples]
    totals += [counted(len(split.objects), "object")] if has_objects else []
    if split.categories:
        heading, *rows = category_table(split.categories, names, unit)
        if has_objects:
            objects = split.objects_per_category()
            heading, rows = [*heading, "objects"], [[*row, f"{objects[row[0]]:,}"] for row in rows]
    else:
        heading, counts = ["extension", "members", "size"], sorted(split.extension_counts.items())
        rows = [[name, f"{count:,}", rb.format_size(split.extension_bytes[name])] for name, count in counts]
    lines = columns([heading, *rows[:_TABLE_ROWS]], numbers_from=2 if heading[1] == "name" else 1)
    more = [f"and {len(rows) - _TABLE_ROWS:,} more"] if len(rows) > _TABLE_ROWS else []
    return "\n  ".join([f"{split.name}: {', '.join(totals)}, {rb.format_size(split.size)}", *lines, *more])

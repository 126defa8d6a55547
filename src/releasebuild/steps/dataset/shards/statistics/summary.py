"""The work of `webdataset-stats`: measure every shard, check the whole, and report."""

from collections.abc import Mapping, Sequence
from typing import Any

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.steps.dataset.shards.inputs import find_shards, load_labels
from releasebuild.steps.dataset.shards.statistics import checks
from releasebuild.steps.dataset.shards.statistics.dataset_info import DatasetInfo, info_files
from releasebuild.steps.dataset.shards.statistics.measure import Request, measure_shard
from releasebuild.steps.dataset.shards.statistics.report import Report
from releasebuild.steps.dataset.shards.statistics.splits import Split, assign_splits


def write_statistics(ctx: rb.Context) -> None:
    options = ctx.options
    labels = load_labels(options.get("labels"))
    splits = assign_splits(find_shards(ctx, used=info_files(ctx.inputs)), options.get("splits"))
    info = DatasetInfo(ctx, splits, options.get("info_fields", ()))
    metadata, content = _metadata_extensions(options), _normalised(options.get("disjoint_content", ()))

    if not _measure(ctx, splits, metadata, content):
        return  # totals without the bad shards would only raise false alarms
    if metadata and not checks.check_metadata(ctx, splits, metadata):
        return
    checks.check_counts(ctx, splits, options.get("expect", {}))
    checks.check_objects_disjoint(ctx, splits, required=options["disjoint"])
    if content:
        checks.check_contents_disjoint(ctx, splits, content)
    info.check_counts(f"n_{options['unit']}")
    if labels:
        labels = _labels_in_use(ctx, splits, labels)

    report = Report(options["unit"], labels, categories="category" in options, objects="object" in options)
    for split in splits:
        ctx.info(report.table(split))
    ctx.output.write_json(report.document(splits, info.fields))


def _measure(ctx: rb.Context, splits: Sequence[Split], metadata: list[str], content: list[str]) -> bool:
    """Add each shard to its split. Returns whether all of them are good."""
    category, object_ = ctx.options.get("category"), ctx.options.get("object")
    shards = [(split, shard) for split in splits for shard in split.shards]
    requests = [
        Request(shard=shard, metadata=metadata, category=category, object=object_, content=content)
        for _, shard in shards
    ]
    all_good = True
    for measurement, (split, shard) in zip(ctx.map(measure_shard, requests), shards, strict=True):
        if measurement is None:
            all_good = False
        else:
            split.add(shard, measurement, categorised=category is not None)
    return all_good


def _metadata_extensions(options: Mapping[str, Any]) -> list[str]:
    if "category" not in options and "object" not in options:
        return []
    return _normalised([options["metadata"]]) if "metadata" in options else ["meta.json", "json"]


def _normalised(extensions: Sequence[str]) -> list[str]:
    """As the loader spells them."""
    return sorted({extension.lstrip("*.").lower() for extension in extensions})


def _labels_in_use(ctx: rb.Context, splits: Sequence[Split], labels: Mapping[str, str]) -> dict[str, str]:
    """By category. An id that is no category's may stand for one in another letter case."""
    categories = {category for split in splits for category in split.categories}
    spare = {id_.casefold(): name for id_, name in labels.items() if id_ not in categories}
    names = {category: labels.get(category, spare.get(category.casefold())) for category in categories}
    unlabelled = sorted(category for category, name in names.items() if name is None)
    if len(unlabelled) == len(categories):
        message = f"names none of the categories {listing(unlabelled)}; its ids are {listing(labels)}"
        ctx.warn(message, file=ctx.options["labels"])
    elif unlabelled:
        ctx.info(f'categories without a label, named "?": {listing(unlabelled)}')
    return {category: name for category, name in names.items() if name is not None}

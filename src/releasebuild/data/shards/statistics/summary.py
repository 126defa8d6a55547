"""The work of `webdataset-stats`: measure every shard, check the whole, and report."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import releasebuild.api as rb
from releasebuild.checks.findings import report
from releasebuild.data.shards.inputs import find_shards
from releasebuild.data.shards.statistics import checks
from releasebuild.data.shards.statistics.dataset_info import DatasetInfo, info_files
from releasebuild.data.shards.statistics.measure import Request, measure_shard
from releasebuild.data.shards.statistics.report import Report
from releasebuild.data.shards.statistics.totals import Split
from releasebuild.data.splits.assignment import assign_splits
from releasebuild.data.splits.categories import name_categories
from releasebuild.data.splits.checks import check_counts, load_allowed


def write_statistics(ctx: rb.Context) -> None:
    options, unit, ignore = ctx.options, ctx.options["unit"], ctx.options["ignore"]
    allowed = load_allowed(options.get("allow_shared"))
    categorised = "category" in options or "category_member" in options
    global_ids = options.get("object_scope") == "global"
    files = assign_splits(find_shards(ctx, used=info_files(ctx.inputs)), options.get("splits"))
    splits = [Split(name, shards, by_category=categorised and not global_ids) for name, shards in files.items()]
    info = DatasetInfo(ctx, splits, options.get("info_fields", ()))
    request = _request(splits[0].shards[0], options)

    all_good = _measure(ctx, splits, request)
    if not (report(ctx, checks.judge_unmarked(splits), ignore=ignore) and all_good):
        return  # totals without the bad shards would only raise false alarms
    if not checks.check_metadata(ctx, splits, request["metadata"], request["category_member"]):
        return
    counts = {
        split.name: {
            "shards": len(split.shards),
            "objects": len(split.objects),
            "samples": split.samples,
            unit: split.samples,
        }
        for split in splits
    }
    check_counts(ctx, counts, options.get("expect", {}))
    report(ctx, checks.judge_objects(ctx, splits, allowed), ignore=ignore)
    if request["content"]:
        report(ctx, checks.judge_contents(ctx, splits, request["content"], allowed))
    info.check_counts(f"n_{unit}")

    names = name_categories(ctx, {category for split in splits for category in split.categories})
    summary = Report(unit, names, categorised, "object" in options, global_ids, options["list_objects"])
    for split in splits:
        ctx.info(summary.table(split))
    ctx.output.write_json(summary.document(splits, info.fields))


def _request(shard: rb.InputFile, options: Mapping[str, Any]) -> Request:
    metadata = _normalised([options["metadata"]]) if "metadata" in options else ["meta.json", "json"]
    return Request(
        shard=shard,
        metadata=metadata if "category" in options or "object" in options else [],
        category=options.get("category"),
        category_member=_normalised([options["category_member"]])[0] if "category_member" in options else None,
        object=options.get("object"),
        content=_normalised(options.get("disjoint_content", ())),
        require=[_normalised(choices.split(";")) for choices in options.get("require", ())],
        check_members=options["check_members"],
        ignore=options["ignore"],
    )


def _measure(ctx: rb.Context, splits: Sequence[Split], request: Request) -> bool:
    """Add each shard to its split. Returns whether all of them are good."""
    shards = [(split, shard) for split in splits for shard in split.shards]
    requests: list[Request] = [{**request, "shard": shard} for _, shard in shards]
    all_good = True
    for measurement, (split, shard) in zip(ctx.map(measure_shard, requests), shards, strict=True):
        if measurement is None:
            all_good = False
        else:
            split.add(shard, measurement)
    return all_good


def _normalised(extensions: Iterable[str]) -> list[str]:
    """As the loader spells them."""
    return sorted({extension.strip().lstrip("*.").lower() for extension in extensions})

"""The work of `tar-index`: index every shard, then write the files that describe them all."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing
from releasebuild.formats.tar import detic, wids
from releasebuild.steps.dataset.shards.indexing.shard import TARLOG_FOLDER, Request, Summary, class_of, index_shard
from releasebuild.steps.dataset.shards.inputs import Shard, common_folder, find_shards, load_labels, path_below


def write_indexes(ctx: rb.Context) -> None:
    formats, members = sorted(set(ctx.options["formats"])), ctx.options.get("members")
    class_names = load_labels(ctx.options.get("class_names"))
    shards = find_shards(ctx)
    if "npy" in formats:
        _refuse_shared_stems(shards)

    requests = [Request(shard=file, place=place, formats=formats, members=members) for file, place in shards]
    results = zip(ctx.map(index_shard, requests), shards, strict=True)
    summaries = {shard: summary for summary, shard in results if summary}
    if len(summaries) < len(shards):
        return  # each bad shard has failed the step
    if members and not any(summary["files"] for summary in summaries.values()):
        raise rb.StepError(f"members matches no file in any shard: {listing(members)}", hint="letter case matters")

    rebased = _rebased(shards, ctx.options["base"]) if "base" in ctx.options else {}
    if "wids" in formats:
        _write_shard_list(ctx, summaries, rebased)
    if "sizes" in formats:
        _write_sizes(ctx, summaries)
    if "npy" in formats:
        _write_classes(ctx, summaries, rebased, class_names)


def _refuse_shared_stems(shards: Sequence[Shard]) -> None:
    seen: dict[str, rb.InputFile] = {}
    for file, place in shards:
        if (other := seen.setdefault(class_of(place), file)) != file:
            raise rb.StepError(
                f"has the same stem as {other.spelled}, and npy knows a class by its stem",
                file=file,
                hint="index each folder in a step of its own",
            )


def _rebased(shards: Sequence[Shard], base: str) -> dict[Shard, str]:
    folder = common_folder(shard.file for shard in shards)
    return {shard: posixpath.join(base, path_below(folder, shard.file)) for shard in shards}


def _write_shard_list(ctx: rb.Context, summaries: Mapping[Shard, Summary], rebased: Mapping[Shard, str]) -> None:
    entries = [
        (rebased.get(shard) or os.path.relpath(shard.file.location, ctx.output.destination), *facts, shard.file.size)
        for shard, summary in summaries.items()
        if (facts := summary["wids"])
    ]
    ctx.output.write_json(wids.shard_list(entries), "shardlist.json")


def _write_sizes(ctx: rb.Context, summaries: Mapping[Shard, Summary]) -> None:
    folders: dict[str, dict[str, int]] = defaultdict(dict)
    for shard, summary in summaries.items():
        folder, name = posixpath.split(shard.place)
        folders[folder][name] = summary["samples"]
    for folder, sizes in folders.items():
        ctx.output.write_json(sizes, posixpath.join(folder, "sizes.json"))


def _write_classes(
    ctx: rb.Context, summaries: Mapping[Shard, Summary], rebased: Mapping[Shard, str], names: Mapping[str, str]
) -> None:
    minimum = ctx.options["min_count"]
    kept = {class_of(shard.place): shard for shard, summary in summaries.items() if summary["files"] > minimum}
    if not kept:
        raise rb.StepError(f"no class has more than min_count = {minimum} members")
    stems = sorted(kept)
    if names and (unnamed := [stem for stem in stems if stem not in names]):
        raise rb.StepError(f"has no name for {listing(unnamed)}", file=ctx.options["class_names"])
    logs = ctx.options.get("tarlog_base", os.path.relpath(ctx.output.destination / TARLOG_FOLDER, ctx.root))
    arrays = {
        "tar_files.npy": [rebased.get(kept[stem], kept[stem].file.spelled) for stem in stems],
        "tarlog_files.npy": [posixpath.join(logs, f"{stem}.tarlog") for stem in stems],
        "class_names.npy": [names.get(stem, stem) for stem in stems],
    }
    for name, strings in arrays.items():
        with ctx.output.open(name) as writer:
            writer.write(detic.render_strings(strings))
    samples = sum(summaries[shard]["files"] for shard in kept.values())
    ctx.info(f"{counted(len(kept), 'class')} and {counted(samples, 'sample')}")
    if dropped := [stem for shard in summaries if (stem := class_of(shard.place)) not in kept]:
        ctx.info(f"left out, with no more than {counted(minimum, 'member')}: {listing(dropped)}")

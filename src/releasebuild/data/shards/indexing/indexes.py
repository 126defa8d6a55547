"""The files that describe all shards together."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing
from releasebuild.data.shards.indexing.shard import TARLOG_FOLDER, IndexCounts, IndexRequest, class_of
from releasebuild.data.shards.inputs import Shard, find_shards, mount_of
from releasebuild.data.splits.assignment import assign_splits
from releasebuild.data.splits.categories import load_labels
from releasebuild.formats.tar import detic, wids
from releasebuild.formats.tar.suffixes import stem_of


class Indexes:
    def __init__(self, ctx: rb.Context, output: str) -> None:
        """Refuses what cannot be indexed, before any shard is read. `output` is as the spec spells it."""
        self._ctx, options = ctx, ctx.options
        self._formats = formats = sorted(set(options["formats"]))
        self._shards = shards = find_shards(ctx, output=output)
        self._class_names = load_labels(options.get("class_names"), [class_of(shard.place) for shard in shards])
        if "npy" in formats:
            _refuse_shared_stems(shards, class_of, "npy knows a class by its stem")
        if "dali" in formats or options["naming"] == "stem":
            _refuse_shared_stems(shards, stem_of, "an index is named after it")
        _refuse_mounts(options, shards, output)
        self._rebased = _rebased(shards, options["base"]) if "base" in options else {}
        self._lists = _shard_lists(ctx, shards, self._rebased) if "wids" in formats else {}

    def requests(self) -> list[IndexRequest]:
        naming, members = self._ctx.options["naming"], self._ctx.options.get("members")
        return [
            IndexRequest(shard=file, place=place, formats=self._formats, naming=naming, members=members)
            for file, place in self._shards
        ]

    def write(self, results: Sequence[IndexCounts]) -> None:
        ctx, counts = self._ctx, dict(zip(self._shards, results, strict=True))
        if (members := ctx.options.get("members")) and not any(each["files"] for each in results):
            raise rb.StepError(f"members matches no file in any shard: {listing(members)}", hint="letter case matters")
        for name, urls in self._lists.items():
            entries = [(url, *of, shard.file.size) for shard, url in urls.items() if (of := counts[shard]["wids"])]
            ctx.output.write_json(wids.shard_list(entries), name)
        if "sizes" in self._formats:
            _write_sizes(ctx, counts)
        if "npy" in self._formats:
            _write_classes(ctx, counts, self._rebased, self._class_names)


def _refuse_shared_stems(shards: Sequence[Shard], stem: Callable[[str], str], why: str) -> None:
    seen: dict[str, rb.InputFile] = {}
    for file, place in shards:
        if (other := seen.setdefault(stem(place), file)) != file:
            hint = "index them in separate steps, or rename one"
            raise rb.StepError(f"has the same stem as {other.spelled}, and {why}", file=file, hint=hint)


def _refuse_mounts(options: Mapping[str, Any], shards: Sequence[Shard], output: str) -> None:
    """A wids list leads from the output to the shards, and npy's arrays lead to both from the spec's folder."""
    mounts, own = {mount_of(shard.file.spelled) for shard in shards}, mount_of(output)
    needs = [("npy", "base", mounts), ("npy", "tarlog_base", {own})]
    needs += [("wids", "base", mounts | {own})] if mounts != {own} else []
    for format_, option, names in needs:
        if format_ in options["formats"] and option not in options and (name := min(filter(None, names), default="")):
            raise rb.StepError(
                f"{format_} would have to spell the value of ${{{name}}}, which differs between machines",
                hint=f"set {option} to the folder or URL where readers will find the files",
            )


def _rebased(shards: Sequence[Shard], base: str) -> dict[Shard, str]:
    folder = posixpath.commonpath([posixpath.dirname(shard.place) for shard in shards])
    return {shard: posixpath.join(base, shard.place[len(folder) :].lstrip("/")) for shard in shards}


def _shard_lists(ctx: rb.Context, shards: Sequence[Shard], rebased: Mapping[Shard, str]) -> dict[str, dict[Shard, str]]:
    """The URL of each shard, by the name of its wids list."""
    urls = rebased or {shard: os.path.relpath(shard.file.place, ctx.output.destination) for shard in shards}
    by_name = defaultdict(list)
    for shard, url in urls.items():
        if odd := wids.misread_in(url.removeprefix(base := ctx.options.get("base", "")), base):
            ctx.check(False, f"has {odd!r} in its path, which wids reads as a URL", file=shard.file, hint="rename it")
        by_name[posixpath.basename(url)].append(shard.place)
    if twins := [" and ".join(places[:2]) for places in by_name.values() if len(places) > 1]:
        ctx.warn(
            f"shards have one base name, so with a cache_dir wids serves one for the other: {listing(twins, 3)}",
            hint="give each shard a name of its own, such as train-000.tar",
        )
    if not ctx.options["per_split"]:
        return {"shardlist.json": dict(urls)}
    shard_of = {shard.file: shard for shard in shards}
    return {
        f"shardlist-{split}.json": {shard_of[file]: urls[shard_of[file]] for file in files}
        for split, files in assign_splits(shards, ctx.options.get("splits")).items()
    }


def _write_sizes(ctx: rb.Context, counts: Mapping[Shard, IndexCounts]) -> None:
    folders: dict[str, dict[str, int]] = defaultdict(dict)
    for shard, each in counts.items():
        folder, name = posixpath.split(shard.place)
        folders[folder][name] = each["samples"]
    for folder, sizes in folders.items():
        ctx.output.write_json(sizes, posixpath.join(folder, "sizes.json"))


def _write_classes(
    ctx: rb.Context, counts: Mapping[Shard, IndexCounts], rebased: Mapping[Shard, str], names: Mapping[str, str]
) -> None:
    minimum = ctx.options["min_count"]
    kept = {class_of(shard.place): shard for shard, each in counts.items() if each["files"] > minimum}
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
    samples = sum(counts[shard]["files"] for shard in kept.values())
    ctx.info(f"{counted(len(kept), 'class')} and {counted(samples, 'sample')}")
    if dropped := [stem for shard in counts if (stem := class_of(shard.place)) not in kept]:
        ctx.info(f"left out, with no more than {counted(minimum, 'member')}: {listing(dropped)}")

"""The work of `webdataset-pack`: from files to samples, to splits, to shards."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

import releasebuild.api as rb
from releasebuild.api.sizes import parse_size
from releasebuild.api.wording import counted, listing
from releasebuild.data.shards.packing import placement
from releasebuild.data.shards.packing.columns import judge_columns
from releasebuild.data.shards.packing.labelling import assign_classes, attach_rows
from releasebuild.data.shards.packing.lookup import Lookup
from releasebuild.data.shards.packing.problems import report_some
from releasebuild.data.shards.packing.removals import Removals
from releasebuild.data.shards.packing.samples import Sample, gather, judge_collisions, judge_extensions
from releasebuild.data.shards.packing.shard import Request, write_shard
from releasebuild.data.splits.assignment import split_word
from releasebuild.formats.findings import Finding
from releasebuild.formats.tar.writer import BLOCK
from releasebuild.steps.dataset.webdataset_pack import MAX_SHARDS, SHARD_SIZE


def write_shards(ctx: rb.Context) -> None:
    """Bad input does not stop it: only reading every file finds the cut ones, and sound shards are remembered."""
    options = ctx.options
    everything = gather(ctx)
    lookup = Lookup(everything)
    removals = Removals(options.get("remove"), lookup)
    samples = [sample for sample in everything if sample not in removals.samples]
    if not samples:
        raise rb.StepError("no sample is left to pack" if everything else "no sample among the inputs")
    if removals.samples:
        gone = f"; gone already: {listing(removals.gone)}" if removals.gone else ""
        ctx.info(f"removed {counted(len(removals.samples), 'sample')}{gone}")

    findings = [*removals.findings, *_label(ctx, samples, lookup, removals)]
    level = placement.split_level({sample.folder for sample in everything}, classes=options["classes"])
    if "splits" in options:
        splits, misplaced = placement.split_by_fractions(samples, options["splits"], options["seed"])
        if level is not None:
            ctx.info("the fractions in splits decide, not the folders that are named like splits")
    else:
        splits, misplaced = placement.split_by_folder(samples, level)
    findings += [*misplaced, *judge_collisions(samples), *judge_extensions(samples)]
    for option in ("shards", "shard_size"):
        named = options[option] if isinstance(options.get(option), dict) else {}
        for name in named.keys() - splits.keys() - options.get("splits", {}).keys():
            ctx.check(False, f"{option} names the split {name}, but the splits are {listing(splits)}")

    sizes = {name: _packed_size(members) for name, members in splits.items()}
    shards = {name: _deal(ctx, name, members, sizes[name]) for name, members in splits.items()}
    if "table" in options and not any(finding.fatal for finding in findings):
        rows = [[[sample.row for sample in shard if sample.row] for shard in dealt] for dealt in shards.values()]
        findings += judge_columns(options["table"].spelled, rows)
    report_some(ctx, findings, options["ignore"])
    if unknown := [name for name in splits if not split_word(name)]:
        ctx.info(f"datasets finds {listing(unknown)} only if the card's configs say so")

    ctx.output.reserve(sum(sizes.values()))
    requests = [
        _request(f"{name}/{name}-{number:05}-of-{len(dealt):05}.tar", members, options["ignore"])
        for name, dealt in shards.items()
        for number, members in enumerate(dealt)
    ]
    for _ in ctx.map(write_shard, requests):
        pass


def _label(ctx: rb.Context, samples: Sequence[Sample], lookup: Lookup, removals: Removals) -> list[Finding]:
    findings: list[Finding] = []
    if ctx.options["classes"]:
        names, findings = assign_classes(samples)
        with ctx.output.open("classes.txt") as writer:
            writer.write("".join(f"{name}\n" for name in names).encode())
    if "table" in ctx.options:
        findings += attach_rows(ctx, samples, lookup, removals)
    return findings


def _deal(ctx: rb.Context, split: str, samples: Sequence[Sample], size: int) -> list[list[Sample]]:
    pinned = _of_split(ctx.options, "shards", split)
    needed = -(-size // parse_size(_of_split(ctx.options, "shard_size", split) or SHARD_SIZE))
    count = int(pinned or min(1 << (needed - 1).bit_length(), MAX_SHARDS))
    shards = placement.deal(samples, count, int(ctx.options["seed"]), pinned=bool(pinned))
    fewer = f" (not {count:,}, or some would be empty)" if len(shards) < count else ""
    ctx.info(
        f"{split}: {counted(len(samples), 'sample')}, {rb.format_size(size)}, {counted(len(shards), 'shard')}{fewer}"
    )
    return shards


def _of_split(options: Mapping[str, Any], option: str, split: str) -> Any:
    value = options.get(option)
    return value.get(split) if isinstance(value, dict) else value


def _packed_size(samples: Sequence[Sample]) -> int:
    """With a header for each member, and its padding."""
    sizes = [file.size for sample in samples for _, file in sample.files]
    sizes += [len(text) for sample in samples for text in sample.texts.values()]
    return sum((size + 2 * BLOCK - 1) & -BLOCK for size in sizes)


def _request(path: str, samples: Sequence[Sample], ignore: list[str]) -> Request:
    request = Request(path=path, names=[], contents=[], ignore=ignore)
    add_name, add_content = request["names"].append, request["contents"].append
    for sample in samples:
        members: list[tuple[str, rb.InputFile | str]] = [*sample.files, *sample.texts.items()]
        members.sort(key=itemgetter(0))
        for extension, content in members:
            add_name(f"{sample.key}.{extension}")
            add_content(content)
    return request

"""The work of `webdataset-pack`: from files to samples, to splits, to shards."""

from itertools import chain

import releasebuild.api as rb
from releasebuild.checks.catalogue import rules_in
from releasebuild.checks.gate import Found, Gate, find
from releasebuild.checks.shards import samples as sample_rules
from releasebuild.checks.shards import takedowns
from releasebuild.checks.shards.contents import check_content, content_rules
from releasebuild.data.shards.packing.placement import check_splits, split_level
from releasebuild.data.shards.packing.removals import Removals, read_entries
from releasebuild.data.shards.problems import at_most, fail
from releasebuild.data.shards.samples import sharding
from releasebuild.data.shards.samples.gathering import Packing, collisions, gather
from releasebuild.data.shards.samples.labelling import assign_classes, attach_rows, read_table
from releasebuild.data.shards.samples.lookup import Lookup
from releasebuild.formats.impostors import FETCH_FROM_LFS, HEAD_SIZE, LFS_POINTER, is_lfs_pointer


def pack_samples(gate: Gate, ctx: rb.Context) -> None:
    """Bad input does not stop it: only reading every file finds the cut ones, and the shards are remembered."""
    options = ctx.options
    everything = gather(ctx)
    lookup = Lookup(everything)
    rows = read_table(ctx, lookup)
    removals = Removals(ctx, read_entries(ctx), lookup)
    samples = [sample for sample in everything if sample not in removals.samples]
    if not samples:
        raise rb.StepError("no sample is left to pack" if everything else "no sample among the inputs")
    if removals.samples:
        ctx.info(removals.summary("sample"))

    classes = assign_classes(ctx, samples) if options["classes"] else []
    problems = [*removals.problems, *(attach_rows(ctx, rows, samples, removals) if "table" in options else ())]
    level = split_level({sample.folder for sample in everything}, classes=options["classes"])
    if "splits" in options:
        splits = sharding.split_by_fractions(samples, options["splits"], options["seed"])
        if level is not None:
            ctx.info("the fractions in splits decide, not the folders that are named like splits")
    else:
        splits = sharding.split_by_folder(samples, level, problems)
    check_splits(ctx, splits, "sample")
    problems += collisions(samples)
    fail(ctx, problems)

    sizes = {name: sharding.packed_size(members) for name, members in splits.items()}
    shards = {name: sharding.into_shards(ctx, name, members, sizes[name]) for name, members in splits.items()}
    packing = Packing(samples, shards, classes, None if problems else options.get("table"))
    gate.report(ctx, at_most([*find(rules_in(takedowns), removals), *find(rules_in(sample_rules), packing)]))

    ctx.output.reserve(sum(sizes.values()))
    requests = [
        sharding.shard_request(f"{name}/{name}-{number:05}-of-{len(of_split):05}.tar", members)
        for name, of_split in shards.items()
        for number, members in enumerate(of_split)
    ]
    gate.report(ctx, chain.from_iterable(ctx.map(write_and_check, requests)))


def write_and_check(task: rb.Task, request: sharding.ShardRequest) -> list[Found]:
    found = []

    def inspect(file: rb.InputFile, suffix: str, data: bytes) -> None:
        if file.size < HEAD_SIZE and is_lfs_pointer(data):
            task.check(False, LFS_POINTER, file=file, hint=FETCH_FROM_LFS)
        elif fault := check_content(content_rules("webdataset-pack", suffix), (suffix, data, file.size)):
            found.append(fault._replace(file=file.spelled))

    with task.output.open(request["path"]) as writer:
        writer.writelines(sharding.shard_bytes(task, request, inspect))
    return at_most(found)

"""From inputs to a folder of shards, as every weights step goes: source, transforms, plan, write."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import TypeAlias

import releasebuild.api as rb
from releasebuild.api.wording import counted
from releasebuild.checkpoints.card import CARD_NAME, render_card
from releasebuild.checkpoints.checkpoint import SourceFormat
from releasebuild.checkpoints.config import edit_configs
from releasebuild.checkpoints.discovery import Files, Source
from releasebuild.checkpoints.layout import lay_out
from releasebuild.checkpoints.manifest import index_of, manifest_of
from releasebuild.checkpoints.planning import ShardPlan, plan_shards, shard_items
from releasebuild.checkpoints.shards import ShardItem, WrittenShard, write_shard
from releasebuild.checkpoints.sidecars import choose_sidecars, without_training_state
from releasebuild.checkpoints.sources import choose_targets, pick_sources
from releasebuild.checkpoints.transforms import transform
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings.names import refuse_clashes

Mapper: TypeAlias = Callable[
    [Callable[[rb.Task, ShardItem], WrittenShard], Iterable[ShardItem]], Iterator[WrittenShard]
]


def write_release(ctx: rb.Context, source_format: SourceFormat) -> None:
    files = source_format.rearrange(ctx, lay_out(ctx, source_format))
    sources = source_format.sources_in(files)
    picked = pick_sources(ctx, sources) if sources else []
    source_format.validate(files, picked)
    if source_format.resumable:  # its step is given dot files only for the sake of `.metadata`
        files = {name: file for name, file in files.items() if "/." not in f"/{name}"}
    files = without_training_state(ctx, files, sources)
    if not sources:
        aside = ", apart from training state" if len(files) < len(ctx.inputs) and not source_format.resumable else ""
        raise rb.StepError(
            f"there is no {source_format.name} checkpoint among the inputs{aside}", hint=source_format.hint
        )
    targets = choose_targets(ctx, picked, files)
    checkpoints = transform(ctx, [source_format.load(ctx, source, ctx.options.get("select")) for source in picked])
    if not ctx.options["rename"] and not source_format.lists_stripped:
        checkpoints = [replace(checkpoint, renamed={}) for checkpoint in checkpoints]
    plans = [plan_shards(ctx, *pair, ctx.options) for pair in zip(checkpoints, targets, strict=True)]
    write_with_sidecars(ctx, plans, files, sources)


def write_with_sidecars(ctx: rb.Context, plans: Sequence[ShardPlan], files: Files, sources: Sequence[Source]) -> None:
    """`sources` are all the checkpoints among the files, also those that are not to be written."""
    picked = [plan.checkpoint.source for plan in plans]
    sidecars = choose_sidecars(ctx, files, sources, picked, [plan.naming for plan in plans])
    write_plans(ctx, plans, sidecars, edit_configs(ctx, plans, sidecars), ctx.map)


def write_plans(
    ctx: rb.Context, plans: Sequence[ShardPlan], sidecars: Files, edited: Mapping[str, bytes], mapper: Mapper
) -> None:
    """`edited` has the contents of the sidecars that are not copied as they are."""
    _prepare_output(ctx, plans, sidecars)
    written = _write_shards(plans, mapper)
    copied = [name for name in sidecars if name not in edited]
    small_files = dict(ctx.stream(lambda name: (name, ctx.output.copy(sidecars[name], name)), copied))
    for name, content in edited.items():
        with ctx.output.open(name) as small_files[name]:
            ctx.progress(small_files[name].write(content))
    if plans[0].options["card"] and CARD_NAME.lower() not in map(str.lower, sidecars):
        small_files[CARD_NAME] = _write_card(ctx, plans, written)
    for plan, shards in zip(plans, written, strict=True):
        _write_index_and_manifest(ctx, plan, shards, small_files)


def _prepare_output(ctx: rb.Context, plans: Sequence[ShardPlan], sidecars: Files) -> None:
    try:
        refuse_clashes([*sidecars, *(path for plan in plans for path in plan.paths)])
    except FormatError as error:
        raise rb.StepError(str(error), hint="leave that input out with exclude, or set another prefix") from None
    for plan in plans:
        _refuse_stale_weights(ctx, plan)
    sidecar_size = sum(file.size for file in sidecars.values())
    ctx.output.reserve(sidecar_size + sum(shard.size for plan in plans for shard in plan.shards))
    ctx.progress(total=sidecar_size + sum(plan.checkpoint.size for plan in plans))


def _refuse_stale_weights(ctx: rb.Context, plan: ShardPlan) -> None:
    """Given a single file and an index of one name, each loader reads one of them and ignores the other."""
    naming = plan.naming
    stale = naming.path(naming.shard_names(1, numbered=False)[0] if plan.indexed else naming.index_name)
    if ctx.is_foreign(stale):
        raise rb.StepError(
            "is not from this step, and a loader would take it for the new weights",
            file=ctx.output.destination / stale,
            hint="delete it or move it away",
        )


def _write_shards(plans: Sequence[ShardPlan], mapper: Mapper) -> list[list[WrittenShard]]:
    """One map over the shards of all checkpoints, so that a pipeline of small ones still uses every core."""
    items = (item for plan in plans for item in shard_items(plan))
    written = iter(list(mapper(write_shard, items)))
    return [list(islice(written, len(plan.shards))) for plan in plans]


def _write_card(ctx: rb.Context, plans: Sequence[ShardPlan], written: Sequence[Sequence[WrittenShard]]) -> rb.Writer:
    digests = {
        plan.naming.path(shard.name): result["sha256"]
        for plan, results in zip(plans, written, strict=True)
        for shard, result in zip(plan.shards, results, strict=True)
    }
    with ctx.output.open(CARD_NAME) as writer:
        writer.write(render_card(plans, digests))
    return writer


def _write_index_and_manifest(
    ctx: rb.Context, plan: ShardPlan, shards: Sequence[WrittenShard], small_files: Mapping[str, rb.Writer]
) -> None:
    naming, checkpoint = plan.naming, plan.checkpoint
    index = ctx.output.write_json(index_of(plan), naming.path(naming.index_name)) if plan.indexed else None
    ctx.output.write_json(manifest_of(ctx, plan, shards, index, small_files), naming.path(plan.manifest))
    ctx.info(
        f"{checkpoint.source.label}: {counted(len(checkpoint.weights), 'tensor')}, "
        f"{rb.format_size(checkpoint.size)}, in {counted(len(shards), 'shard')}"
    )

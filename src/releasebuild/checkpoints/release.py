"""From inputs to a folder of shards, as every weights step goes: source, transforms, plan, write."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import releasebuild.api as rb
from releasebuild.api.wording import counted
from releasebuild.checkpoints.checkpoint import SourceFormat
from releasebuild.checkpoints.config import edit_config
from releasebuild.checkpoints.discovery import Files
from releasebuild.checkpoints.layout import choose_sidecars, lay_out, pick_sources, without_training_state
from releasebuild.checkpoints.manifest import render_card, write_index_and_manifest
from releasebuild.checkpoints.planning import ShardPlan, choose_targets, plan_shards, shard_items
from releasebuild.checkpoints.shards import write_shard
from releasebuild.checkpoints.transforms import transform
from releasebuild.conventions.cards import CARD
from releasebuild.conventions.model_files import CONFIG
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings.names import refuse_clashes


def write_release(ctx: rb.Context, source_format: SourceFormat) -> None:
    files = source_format.rearrange(ctx, lay_out(ctx, source_format))
    sources = source_format.sources_in(files)
    picked = pick_sources(ctx, sources)
    source_format.validate(files, picked)
    if source_format.resumable:  # its step is given dot files only for the sake of `.metadata`
        files = {name: file for name, file in files.items() if "/." not in f"/{name}"}
    files = without_training_state(ctx, files, sources)
    if not sources:
        aside = ", apart from training state" if len(files) < len(ctx.inputs) and not source_format.resumable else ""
        message = f"there is no {source_format.name} checkpoint among the inputs{aside}"
        raise rb.StepError(message, hint=source_format.hint)
    targets = choose_targets(ctx, picked, files)
    checkpoints = transform(ctx, [source_format.load(source, ctx.options.get("select")) for source in picked])
    if not ctx.options["rename"] and not source_format.lists_stripped:
        checkpoints = [replace(checkpoint, renamed={}) for checkpoint in checkpoints]
    plans = [plan_shards(ctx, *pair, ctx.options) for pair in zip(checkpoints, targets, strict=True)]
    write_plans(ctx, plans, choose_sidecars(ctx, files, sources, plans))


def write_plans(ctx: rb.Context, plans: Sequence[ShardPlan], sidecars: Files, *, resumable: bool = True) -> None:
    """Shards that are `resumable` have only inputs of the step as their sources, so any worker can write them."""
    texts = {}
    for plan in plans:
        config = sidecars.get(name := plan.naming.path(CONFIG))
        if config and (text := edit_config(ctx, plan.checkpoint, config, plan.options.get("dtype", ""))):
            texts[name] = text
    copied = {name: file for name, file in sidecars.items() if name not in texts}
    _refuse_clashes(ctx, plans, sidecars)
    copied_size = sum(file.size for file in copied.values())
    ctx.output.reserve(copied_size + sum(shard.size for plan in plans for shard in plan.shards))
    ctx.progress(total=copied_size + sum(plan.checkpoint.size for plan in plans))

    # One map over the shards of all checkpoints, so that a pipeline of small ones still uses every core.
    items = (item for plan in plans for item in shard_items(plan))
    results = ctx.map(write_shard, items) if resumable else ctx.stream(partial(write_shard, ctx), items)
    paths = (plan.naming.path(shard.name) for plan in plans for shard in plan.shards)
    written = dict(zip(paths, results, strict=True))

    small_files = dict(ctx.stream(lambda name: (name, ctx.output.copy(copied[name], name)), copied))
    if plans[0].options["card"] and CARD.lower() not in map(str.lower, sidecars):
        texts[CARD] = render_card(plans, written)
    for name, text in texts.items():
        with ctx.output.open(name) as small_files[name]:
            small_files[name].write(text)
    for plan in plans:
        write_index_and_manifest(ctx, plan, written, small_files)
        tensors, size = counted(len(plan.checkpoint.weights), "tensor"), rb.format_size(plan.checkpoint.size)
        ctx.info(f"{plan.checkpoint.source.label}: {tensors}, {size}, in {counted(len(plan.shards), 'shard')}")


def _refuse_clashes(ctx: rb.Context, plans: Sequence[ShardPlan], sidecars: Files) -> None:
    try:
        refuse_clashes([*sidecars, *(path for plan in plans for path in plan.paths)])
    except FormatError as error:
        raise rb.StepError(str(error), hint="leave that input out with exclude, or set another prefix") from None
    for plan in plans:
        # Given a single file and an index of one name, each loader reads one of them and ignores the other.
        naming = plan.naming
        stale = naming.path(naming.shard_names(1, numbered=False)[0] if plan.indexed else naming.index_name)
        if ctx.is_foreign(stale):
            message = "is not from this step, and a loader would take it for the new weights"
            raise rb.StepError(message, file=ctx.output.destination / stale, hint="delete it or move it away")

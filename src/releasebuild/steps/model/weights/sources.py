"""Which checkpoints to write, and under which names."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.steps.model.weights.discovery import Source
from releasebuild.steps.model.weights.naming import Title


def pick_sources(ctx: rb.Context, sources: Sequence[Source]) -> list[Source]:
    picked = list(sources)
    if "source" in ctx.options:
        patterns = rb.Patterns(ctx.options["source"])
        picked = [source for source in sources if patterns.matches(source.name) or patterns.matches(source.file.name)]
        if not picked:
            raise rb.StepError(
                f"source {listing(ctx.options['source'])} matches no checkpoint",
                hint=f"the checkpoints are: {listing([source.name for source in sources])}",
            )
    for source in picked:
        source.require_whole()
        _refuse_overlap(ctx, source)
    return picked


def output_titles(ctx: rb.Context, sources: Sequence[Source]) -> list[Title]:
    titles = [
        Title(
            source.title.folder,
            ctx.options.get("prefix") or source.title.loader_prefix or "model",
            ctx.options.get("variant", source.title.variant) or None,
        )
        for source in sources
    ]
    # Checkpoints whose shards would share a name would also share a manifest, whose name has no prefix.
    rivals: defaultdict[str, list[str]] = defaultdict(list)
    for source, title in zip(sources, titles, strict=True):
        rivals[title.path(title.manifest_name)].append(source.file.spelled)
    for manifest, names in rivals.items():
        if len(names) > 1:
            raise rb.StepError(
                f"{len(names)} checkpoints would get the same name, that of {manifest}: {listing(names, 20)}",
                hint="pick one with source, or leave the others out with exclude",
            )
    return titles


def _refuse_overlap(ctx: rb.Context, source: Source) -> None:
    """Beside its source, a new checkpoint would overwrite it, or be hidden by it from loaders."""
    if os.path.realpath(ctx.output.destination / source.title.folder) == os.path.realpath(source.file.path.parent):
        raise rb.StepError(
            "is in the folder that its shards would go to, so the output overlaps the source's own files",
            file=source.file,
            hint="set output to another folder",
        )

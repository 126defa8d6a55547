"""Which checkpoints to write, and under which names."""

from __future__ import annotations

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence, Set

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.checkpoints.config import named_weights
from releasebuild.checkpoints.discovery import Files, Source
from releasebuild.conventions.tensor_names import PRECISIONS
from releasebuild.conventions.weight_files import MANIFEST_STEM, SINGLE_FILES, CheckpointName, OutputNames

_NAMED_IN_CONFIG = re.compile(r"(.+)\.safetensors(\.index\.json)?")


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
        refuse_overlap(ctx, source)
    return picked


def choose_targets(ctx: rb.Context, picked: Sequence[Source], files: Files) -> list[OutputNames]:
    named = named_weights(files)
    targets = [_target(ctx, source, picked, _name_in_config(source, picked, files, named)) for source in picked]
    neighbours: defaultdict[str, list[int]] = defaultdict(list)
    for position, target in enumerate(targets):
        neighbours[target.naming.path(target.manifest)].append(position)
    for manifest, positions in neighbours.items():
        pairs = [(picked[position], targets[position].naming.stem) for position in positions]
        # Loaders tell their own files apart, but any other would pass for the folder's model.
        wanted = {stem for source, stem in pairs if source.naming.loader_prefix or source.name in named}
        if len(pairs) > max(len(wanted), 1):
            names = listing([source.file.spelled for source, _ in pairs], 20)
            raise rb.StepError(
                f"{len(pairs)} checkpoints would get the same name, that of {manifest}: {names}",
                hint="pick one with source, or leave the others out with exclude",
            )
        for position in sorted(positions, key=lambda position: targets[position].naming.stem != "model")[1:]:
            naming = targets[position].naming
            own_manifest = naming.manifest_name.replace(MANIFEST_STEM, f"{MANIFEST_STEM}.{naming.stem}", 1)
            targets[position] = targets[position]._replace(manifest=own_manifest)
    for source, (naming, *_) in zip(picked, targets, strict=True):
        if naming != source.naming:
            ctx.info(f"{source.label} gets another name: {source.naming.label} becomes {naming.label}")
    return [target._replace(manifest=ctx.options.get("manifest", target.manifest)) for target in targets]


def _name_in_config(source: Source, picked: Sequence[Source], files: Files, named: Set[str]) -> str | None:
    """A config may name this checkpoint, or a file that is yet to be written where this is the only one."""
    alone = sum(other.naming.folder == source.naming.folder for other in picked) == 1
    for path in sorted(named):
        folder, name = posixpath.split(path)
        if path == source.name or (alone and folder == source.naming.folder and path not in files):
            return name
    return None


def _target(ctx: rb.Context, source: Source, picked: Sequence[Source], name_in_config: str | None) -> OutputNames:
    if name_in_config and (match := _NAMED_IN_CONFIG.fullmatch(name_in_config)):
        naming = CheckpointName(source.naming.folder, match[1], None)
        if ctx.options.get("prefix", naming.stem) != naming.stem:
            raise rb.StepError(
                f"must be written as {name_in_config}, which transformers_weights in config.json names",
                file=source.file,
                hint="leave prefix out, or change the config",
            )
        return OutputNames(naming, naming.manifest_name, None if match[2] else "transformers", indexed=bool(match[2]))
    stem = ctx.options.get("prefix") or source.naming.loader_prefix or "model"
    naming = CheckpointName(
        source.naming.folder, stem, ctx.options.get("variant", _variant_after_cast(ctx, source)) or None
    )
    loader = SINGLE_FILES.get(stem)
    if loader and naming.variant and sum(other.naming[:2] == source.naming[:2] for other in picked) == 1:
        ctx.info(f"{source.label} gets no variant in its name, since {loader} looks for none")
        naming = naming._replace(variant=None)
    return OutputNames(naming, naming.manifest_name, loader)


def _variant_after_cast(ctx: rb.Context, source: Source) -> str | None:
    """A variant that names a precision follows the cast."""
    if "dtype" in ctx.options and (source.naming.variant or "").lower() in PRECISIONS:
        return PRECISIONS[ctx.options["dtype"].lower()].variant
    return source.naming.variant


def refuse_overlap(ctx: rb.Context, source: Source) -> None:
    """Beside its source, a new checkpoint would overwrite it, or be hidden by it from loaders."""
    if os.path.realpath(ctx.output.destination / source.naming.folder) == os.path.realpath(source.file.path.parent):
        raise rb.StepError(
            "is in the folder that its shards would go to, so the output overlaps its source",
            file=source.file,
            hint="set output to another folder",
        )

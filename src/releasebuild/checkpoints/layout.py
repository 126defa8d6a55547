"""What becomes of each input: where it belongs in the output, and whether it is converted, copied or left out."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.checkpoints.checkpoint import SourceFormat
from releasebuild.checkpoints.discovery import Files, Source, below_common_folder, files_of
from releasebuild.checkpoints.planning import ShardPlan
from releasebuild.conventions.model_files import SUBFOLDER_INDEXES
from releasebuild.conventions.training_state import TRAINING_STATE, outermost_folder
from releasebuild.conventions.weight_files import MANIFEST_STEM, parse_name
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings.names import refuse_clashes

_MANIFEST = re.compile(rf"{MANIFEST_STEM}(\.[\w-]+)*\.json")


def lay_out(ctx: rb.Context, source_format: SourceFormat) -> Files:
    """The inputs by their names, less the folder that they share. Loose files beside one folder move into it."""
    mirrored = below_common_folder(ctx.inputs)
    loose = {file.name: file for file in ctx.inputs if "/" not in file.name}
    folders = {file.name.partition("/")[0] for file in ctx.inputs} - loose.keys()
    if not loose or len(folders) != 1 or loose.keys() & SUBFOLDER_INDEXES:
        return mirrored
    if not all(source.naming.folder for source in source_format.sources_in(mirrored)):
        return mirrored
    inner = below_common_folder(file for file in ctx.inputs if file.name not in loose)
    if not (homes := {source.naming.folder for source in source_format.sources_in(inner)}):
        return mirrored
    home = homes.pop() if len(homes) == 1 and inner.keys().isdisjoint(SUBFOLDER_INDEXES) else ""
    moved = {posixpath.join(home, name): file for name, file in loose.items()}
    taken = set(map(str.lower, moved))
    try:
        if twice := [name for name in inner if name.lower() in taken]:
            raise FormatError(f"it has its own {listing(twice)}")
        refuse_clashes([*inner, *moved])
    except FormatError as error:
        ctx.info(f"{folders.pop()}/ stays a subfolder of the output, since the loose files cannot join it: {error}")
        return mirrored
    return {**inner, **moved}


def pick_sources(ctx: rb.Context, sources: Sequence[Source]) -> list[Source]:
    if not (picked := [source for source in sources if is_picked(ctx, source)]) and sources:
        hint = f"the checkpoints are: {listing([source.name for source in sources])}"
        raise rb.StepError(f"source {listing(ctx.options['source'])} matches no checkpoint", hint=hint)
    for source in picked:
        require_usable(ctx, source)
    return picked


def is_picked(ctx: rb.Context, source: Source) -> bool:
    wanted = ctx.options.get("source")
    return not wanted or any(map(rb.Patterns(wanted).matches, (source.name, source.file.name)))


def require_usable(ctx: rb.Context, source: Source) -> None:
    """Beside its source, a new checkpoint would overwrite it, or be hidden by it from loaders."""
    source.require_whole()
    if os.path.realpath(ctx.output.destination / source.naming.folder) == os.path.realpath(source.file.path.parent):
        message = "is in the folder that its shards would go to, so the output overlaps its source"
        raise rb.StepError(message, file=source.file, hint="set output to another folder")


def without_training_state(ctx: rb.Context, files: Files, sources: Sequence[Source]) -> Files:
    patterns = rb.Patterns(TRAINING_STATE)
    state = {name for name in files if patterns.matches(name)} - files_of(sources).keys()
    shown = {f"{folder}/" if (folder := outermost_folder(name, patterns)) else name for name in state}
    _list_left_out(ctx, "training state", sorted(shown))
    return {name: file for name, file in files.items() if name not in state}


def choose_sidecars(ctx: rb.Context, files: Files, sources: Sequence[Source], plans: Sequence[ShardPlan]) -> Files:
    """The files to copy. `sources` are all checkpoints among the files, also those that are not written."""
    converted, checkpoints = files_of(plan.checkpoint.source for plan in plans), files_of(sources)
    models = {plan.naming.model for plan in plans} | {source.naming.model for source in sources}
    carried = {}
    left_out: defaultdict[str, list[str]] = defaultdict(list)
    for name, file in files.items():
        if name in converted:
            continue
        if name in checkpoints:
            left_out["not picked by source"].append(name)
        elif (parsed := parse_name(name)) and parsed.naming.model in models:
            left_out["weights in another format"].append(name)
        elif _MANIFEST.fullmatch(posixpath.basename(name)):
            left_out["describes an earlier sharding"].append(name)
        elif not ctx.options["sidecars"]:
            left_out["sidecars is off"].append(name)
        else:
            carried[name] = file
    for reason, names in left_out.items():
        _list_left_out(ctx, reason, names)
    return carried


def _list_left_out(ctx: rb.Context, reason: str, names: Sequence[str]) -> None:
    if names:
        ctx.info(f"left out ({reason}): {listing(names, 100)}")

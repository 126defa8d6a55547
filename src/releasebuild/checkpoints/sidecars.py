"""Which inputs travel with the weights, and which stay behind."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.checkpoints.discovery import Files, Source
from releasebuild.conventions.training_state import TRAINING_STATE, outermost_folder
from releasebuild.conventions.weight_files import MANIFEST_STEM, CheckpointName, parse_name

_MANIFEST = re.compile(rf"{MANIFEST_STEM}(\.[\w-]+)*\.json")


def without_training_state(ctx: rb.Context, files: Files, sources: Sequence[Source]) -> Files:
    patterns = rb.Patterns(TRAINING_STATE)
    state = {name for name in files if patterns.matches(name)} - _names_of(sources)
    shown = {f"{folder}/" if (folder := outermost_folder(name, patterns)) else name for name in state}
    _list_left_out(ctx, "training state", sorted(shown))
    return {name: file for name, file in files.items() if name not in state}


def choose_sidecars(
    ctx: rb.Context,
    files: Files,
    sources: Sequence[Source],
    picked: Sequence[Source],
    outputs: Iterable[CheckpointName],
) -> Files:
    """The files to carry, given all checkpoints, those that are written, and the names that those are given."""
    converted, checkpoints = _names_of(picked), _names_of(sources)
    models = {naming.model for naming in (*outputs, *(source.naming for source in sources))}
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


def _names_of(sources: Iterable[Source]) -> set[str]:
    return {source.naming.path(name) for source in sources for name in source.files}


def _list_left_out(ctx: rb.Context, reason: str, names: Sequence[str]) -> None:
    if names:
        ctx.info(f"left out ({reason}): {listing(names, 100)}")

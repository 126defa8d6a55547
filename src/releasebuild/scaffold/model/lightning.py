"""Which checkpoint of a run Lightning's `ModelCheckpoint` calls the best."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence
from pathlib import PureWindowsPath
from typing import Any

from releasebuild.checkpoints.selection import TORCH_FORMAT
from releasebuild.checks.model.folder import as_table
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.torch.load import read_contents
from releasebuild.scaffold.draft import Draft
from releasebuild.scaffold.model.candidates import Candidate

VERSION_KEY = "pytorch-lightning_version"


def best_first(draft: Draft, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
    """With the best checkpoint of the first one's run in front, unless the user saved that one as `final`."""
    first = candidates[0]
    if VERSION_KEY not in _state(first):
        return candidates
    states = (_state(each) for each in candidates if each.home == first.home)
    if not (stated := _best_model_path(max(states, key=_global_step))):
        return candidates
    # The path is from where training ran. Another callback may keep the best in a folder of its own.
    own_folder = posixpath.join(stated.parent.name, stated.name)
    places = (
        posixpath.join(first.home, stated.name),
        posixpath.join(first.home, own_folder),
        posixpath.join(posixpath.dirname(first.home), own_folder),
    )
    best = next((each for path in places for each in candidates if each.path == path), None)
    if best is None or (best is not first and "final" in posixpath.basename(first.path).lower()):
        draft.warn(f"Lightning's best_model_path, {stated.name}, is not what this spec releases")
        return candidates
    draft.comment(f"The weights are those of Lightning's best_model_path, {best.path}.")
    return [best, *(each for each in candidates if each is not best)]


def _state(candidate: Candidate) -> Mapping[str, Any]:
    """A damaged file says nothing here, and is an error if it is chosen."""
    if candidate.format is not TORCH_FORMAT or not candidate.path.endswith(".ckpt"):
        return {}
    try:
        with candidate.source.file.open() as stream:
            return as_table(read_contents(stream).value)
    except FormatError:
        return {}


def _global_step(state: Mapping[str, Any]) -> int:
    return step if isinstance(step := state.get("global_step"), int) else -1


def _best_model_path(state: Mapping[str, Any]) -> PureWindowsPath | None:
    """A callback that monitors nothing calls its latest save the best."""
    for callback in map(as_table, as_table(state.get("callbacks")).values()):
        if callback.get("monitor") and (path := callback.get("best_model_path")) and isinstance(path, str):
            return PureWindowsPath(path)
    return None

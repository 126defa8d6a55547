"""Which save of a run the transformers Trainer or Lightning calls the best."""

from __future__ import annotations

import math
import posixpath
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING, Any

from releasebuild.api.files import InputFile
from releasebuild.checkpoints.config import read_config
from releasebuild.conventions.model_config import as_table
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.torch.load import read_contents
from releasebuild.scaffold.draft import Draft
from releasebuild.scaffold.tree import FileTree

if TYPE_CHECKING:
    from releasebuild.scaffold.model.candidates import Candidate

SAVE = re.compile(r"(?:(.*)/)?checkpoint-([0-9]+)(?:/|$)", re.DOTALL)
"""The start of a path in a Trainer's save, with the run's folder and the step."""
LIGHTNING_KEY = "pytorch-lightning_version"


def best_saves(top: FileTree) -> dict[str, str]:
    """For each folder of a Trainer's run, the save that its last state calls the best."""
    stated = {run: read_config(file).get("best_model_checkpoint") for run, file in _last_states(top).items()}
    # The path is from where the Trainer ran, perhaps on another machine.
    return {run: posixpath.join(run, PureWindowsPath(str(path)).name) for run, path in stated.items() if path}


def compare_with_trainer(draft: Draft, top: FileTree, chosen: Candidate, candidates: Sequence[Candidate]) -> None:
    """Say whether the chosen checkpoint is the Trainer's best, or else its last."""
    for run, state in _last_states(top).items():
        if chosen.lies_in(run) and not read_config(state):
            draft.warn(f"{state.spelled} cannot be read, so the Trainer's best_model_checkpoint is not known")
    saves = sorted(filter(None, map(SAVE.fullmatch, top.by_folder)), key=lambda save: int(save[2]))
    best = best_saves(top)
    for run, save in ({save[1] or "": save[0] for save in saves} | best).items():
        subject = f"the Trainer's {'best_model_checkpoint' if run in best else 'last checkpoint'}, {save}"
        if chosen.lies_in(save):
            draft.comment(f"The weights are those of {subject}.")
        elif chosen.lies_in(run) and not any(candidate.lies_in(save) for candidate in candidates):
            draft.warn(f"{subject}, {'holds no weights' if save in top.by_folder else 'is gone'}")
        elif chosen.lies_in(run) and run in best:
            unless = "" if SAVE.match(chosen.source.name) else ", unless training ended by loading it"
            draft.warn(f"{subject}, is not what this spec releases{unless}")


def _last_states(top: FileTree) -> dict[str, InputFile]:
    """For each run's folder, the state that was written last: after training, or else in a save."""
    states = []
    for folder in top.by_folder:
        if file := top.files.get(posixpath.join(folder, "trainer_state.json")):
            save = SAVE.fullmatch(folder)
            states.append((save[1] or "", int(save[2]), file) if save else (folder, math.inf, file))
    return {run: file for run, _, file in sorted(states, key=lambda state: state[:2])}


def lightning_best_first(draft: Draft, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
    """Move the best checkpoint of the first one's run to the front, unless the user saved that one as `final`."""
    first = candidates[0]
    if LIGHTNING_KEY not in _lightning_state(first):
        return candidates
    states = (_lightning_state(each) for each in candidates if each.home == first.home)
    latest = max(states, key=lambda state: step if isinstance(step := state.get("global_step"), int) else -1)
    # A callback that monitors nothing calls its latest save the best.
    callbacks = filter(lambda each: each.get("monitor"), map(as_table, as_table(latest.get("callbacks")).values()))
    if not (path := next(filter(None, (each.get("best_model_path") for each in callbacks)), None)):
        return candidates
    # The path is from where training ran. Another callback may keep the best in a folder of its own.
    stated = PureWindowsPath(str(path))
    folders = (posixpath.join(above, stated.parent.name) for above in (first.home, posixpath.dirname(first.home)))
    places = [posixpath.join(folder, stated.name) for folder in (first.home, *folders)]
    best = next((each for place in places for each in candidates if each.path == place), None)
    if best is None or (best is not first and "final" in posixpath.basename(first.path).lower()):
        draft.warn(f"Lightning's best_model_path, {stated.name}, is not what this spec releases")
        return candidates
    draft.comment(f"The weights are those of Lightning's best_model_path, {best.path}.")
    return [best, *(each for each in candidates if each is not best)]


def _lightning_state(candidate: Candidate) -> Mapping[str, Any]:
    """A damaged file says nothing here, and is an error if it is chosen."""
    if candidate.path.endswith(".ckpt"):
        with suppress(FormatError), candidate.source.file.open() as stream:
            return as_table(read_contents(stream).value)
    return {}

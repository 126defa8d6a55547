"""The `checkpoint-N` folders of the transformers Trainer, and which of them it calls the best."""

from __future__ import annotations

import math
import posixpath
import re

from releasebuild.api.files import InputFile
from releasebuild.checkpoints.config import read_config
from releasebuild.scaffold.folder import FileTree

SAVE = re.compile(r"(?:(.*)/)?checkpoint-([0-9]+)(?:/|$)", re.DOTALL)
"""The start of a path in a save, with the run's folder and the step."""


def last_saves(top: FileTree) -> dict[str, str]:
    """For each run's folder, its save of the highest number."""
    saves = sorted(filter(None, map(SAVE.fullmatch, top.by_folder)), key=lambda save: int(save[2]))
    return {save[1] or "": save[0] for save in saves}


def last_states(top: FileTree) -> dict[str, InputFile]:
    """For each run's folder, the state that was written last: after training, or else in a save."""
    states = []
    for folder in top.by_folder:
        if file := top.files.get(posixpath.join(folder, "trainer_state.json")):
            save = SAVE.fullmatch(folder)
            states.append((save[1] or "", int(save[2]), file) if save else (folder, math.inf, file))
    return {run: file for run, _, file in sorted(states, key=lambda state: state[:2])}


def best_saves(top: FileTree) -> dict[str, str]:
    """For each run's folder, the save that its last state calls the best."""
    stated = {run: read_config(file).get("best_model_checkpoint") for run, file in last_states(top).items()}
    # The path is from where the Trainer ran, perhaps on another machine.
    return {
        run: posixpath.join(run, re.split(r"[/\\]", path.rstrip("/\\"))[-1])
        for run, path in stated.items()
        if path and isinstance(path, str)
    }

"""Finds the checkpoints in a folder, the likeliest to be released first."""

from __future__ import annotations

import posixpath
import re
from itertools import accumulate
from typing import NamedTuple

from releasebuild.api.files import InputFile
from releasebuild.api.patterns import Patterns
from releasebuild.cli.commands.init.folder import Folder
from releasebuild.formats.weights.torch.load import HEAD_SIZE, looks_like_torch
from releasebuild.steps.model.weights.discovery import Source, find_safetensors, find_torch
from releasebuild.steps.model.weights.naming import SAFETENSORS, TORCH_SUFFIXES, parse_name
from releasebuild.steps.model.weights.training_state import TRAINING_STATE

_CONFIGS = ("config.json", "adapter_config.json")
_PIPELINE_CONFIGS = ("model_index.json", "modules.json")
_STATE_FILES = Patterns(name for name in TRAINING_STATE if not name.endswith("/"))
_STATE_FOLDERS = Patterns(name for name in TRAINING_STATE if name.endswith("/") and name != "runs/")
_TELLING_WORDS = ("last", "final", "best")
"""In a checkpoint's path, from the weakest sign that it is the one to release to the strongest."""


class Candidate(NamedTuple):
    source: Source
    is_torch: bool
    folder: str | None
    """The model's folder, if it is one that a loader is pointed at, as on the Hub."""

    @property
    def path(self) -> str:
        return self.source.name if self.folder is None else self.folder or "."

    @property
    def size(self) -> int:
        return sum(file.size for file in self.source.files.values())


def find_candidates(folder: Folder) -> list[Candidate]:
    files = {name: file for name, file in folder.files.items() if not _STATE_FILES.matches(name)}
    candidates = [Candidate(source, False, _model_folder(source, folder)) for source in find_safetensors(files)]
    torch = find_torch({name: file for name, file in files.items() if _may_be_torch(file)})
    candidates += [Candidate(source, True, _model_folder(source, folder)) for source in torch]
    return sorted(candidates, key=_promise, reverse=True)


def _may_be_torch(file: InputFile) -> bool:
    """`.bin` and `.tar` say little, so the content decides. A damaged `.pt` still counts, and is then reported."""
    parsed = parse_name(file.name)
    if parsed and parsed.suffix in TORCH_SUFFIXES and (parsed.suffix != "bin" or parsed.title.loader_prefix):
        return True
    if posixpath.splitext(file.name)[1].lower() not in ("", ".bin", ".tar"):
        return False
    with file.open() as stream:
        return looks_like_torch(stream.read(HEAD_SIZE))


def _model_folder(source: Source, top: Folder) -> str | None:
    def holds(folder: str, names: tuple[str, ...]) -> bool:
        return any(posixpath.join(folder, name) in top.files for name in names)

    own = source.title.folder
    if not _STATE_FOLDERS.matches(source.name):
        for folder in ("", *accumulate(own.split("/"), posixpath.join)):
            if holds(folder, _PIPELINE_CONFIGS):
                return folder
    for_loader = source.title.loader_prefix and source.name.lower().endswith((SAFETENSORS, ".bin"))
    return own if source.index or (for_loader and holds(own, _CONFIGS)) else None


def _promise(candidate: Candidate) -> tuple[object, ...]:
    source = candidate.source
    words = [rank for rank, word in enumerate(_TELLING_WORDS, 1) if word in candidate.path.lower()]
    return (
        not _STATE_FOLDERS.matches(source.name),
        candidate.folder is not None,
        max(words, default=0),
        not candidate.is_torch,
        -candidate.path.count("/") - (candidate.path != "."),
        [int(number) for number in re.findall("[0-9]+", candidate.path)],
        source.title.loader_prefix is not None,
        source.title.variant is None,
        candidate.size,
    )

"""A model whose modules were saved in a file each, such as `encoder.pt` and `decoder.pt`."""

from __future__ import annotations

import re
from collections.abc import Sequence

from releasebuild.api.errors import StepError
from releasebuild.scaffold.model import tensors
from releasebuild.scaffold.model.candidates import STAGE_WORDS, TRAINING_AID, Candidate
from releasebuild.scaffold.model.tensors import AVERAGED, NOT_WEIGHTS, OpenCheckpoint

_HEAD = re.compile(r"(?<![a-z])head|classifier|project(or|ion)|decoder|_linear", re.IGNORECASE)
_BODY = re.compile(r"(?<!label_)(?<!auto)encoder|backbone|embedding_model", re.IGNORECASE)
"""Beside a whole model, one of these is more likely what training started from."""


def other_modules(model: OpenCheckpoint, candidates: Sequence[Candidate]) -> list[OpenCheckpoint]:
    """The files beside the chosen one that were saved with it, and hold layers that it lacks."""
    own = model.candidate.source.naming
    is_module = _names_a_module(own.stem)
    found = [model]
    for candidate in candidates:
        naming = candidate.source.naming
        is_beside = naming.folder == own.folder and _stage(naming.stem) == _stage(own.stem)
        if not is_beside or candidate.folder is not None or not (is_module or _HEAD.search(naming.stem)):
            continue
        is_for_training = any(pattern.search(naming.stem) for pattern in (TRAINING_AID, AVERAGED, NOT_WEIGHTS))
        if is_for_training or any(_are_versions(naming.stem, each.candidate.source.naming.stem) for each in found):
            continue
        is_needed = is_module and _names_a_module(naming.stem)
        try:
            other = tensors.read(candidate)
        except StepError:
            if is_needed:
                raise
            continue
        if is_needed or _adds_layers(other, model):
            found.append(other)
    return found[1:]


def _names_a_module(stem: str) -> bool:
    return bool(_HEAD.search(stem) or _BODY.search(stem))


def _stage(stem: str) -> list[str]:
    """What a name says of when it was saved."""
    return re.findall("|".join((r"(?<!v)[0-9]+(?!vec)", *STAGE_WORDS)), stem.lower())


def _are_versions(*stems: str) -> bool:
    """As `encoder` and `encoder_old` are."""
    fewer, more = sorted((set(re.findall("[a-z]+", stem.lower())) for stem in stems), key=len)
    return fewer <= more


def _adds_layers(other: OpenCheckpoint, model: OpenCheckpoint) -> bool:
    held = model.checkpoint.weights
    return any(
        not any(f".{each}".endswith(f".{name}") and held[each].shape == weight.shape for each in held)
        for name, weight in other.checkpoint.weights.items()
        if name.endswith("weight")
    )

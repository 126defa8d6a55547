"""Which tensors are the model: the mapping in the chosen checkpoint, and its other modules, such as `decoder.pt`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from releasebuild.api.errors import StepError
from releasebuild.api.wording import listing
from releasebuild.checkpoints.checkpoint import Checkpoint
from releasebuild.conventions.tensor_names import PEFT_PREFIX
from releasebuild.conventions.weight_files import ADAPTER
from releasebuild.formats.weights.tensors.tensor import Tensor
from releasebuild.formats.weights.torch.tree import Branch, Node, Place, find_places
from releasebuild.scaffold.model.candidates import STAGE_WORDS, TRAINING_AID, Candidate

NOT_WEIGHTS = re.compile(
    r"optim|sched|scaler|rng|callbacks|loops|train(er|ing)?_state|data_?loader|(^|[._])opt($|[._])", re.IGNORECASE
)
AVERAGED = re.compile(r"(^|[._])(ema|swa)", re.IGNORECASE)
_HEAD = re.compile(r"(?<![a-z])head|classifier|project(or|ion)|decoder|_linear", re.IGNORECASE)
_BODY = re.compile(r"(?<!label_)(?<!auto)encoder|backbone|embedding_model", re.IGNORECASE)
"""Beside a whole model, one of these is more likely what training started from."""
_RIVAL_SHARE = 0.1
"""A mapping much smaller than the largest is a loss or a metric, and not another model."""


class OpenCheckpoint(NamedTuple):
    """A checkpoint whose headers are read."""

    candidate: Candidate
    checkpoint: Checkpoint
    root: Node | None
    """All that it holds, in a format that nests."""
    places: Sequence[Place]
    rivals: Sequence[Place]
    """The places that may be the model, the likeliest first."""

    @property
    def stem(self) -> str | None:
        """That of the file in which a loader looks for it. FSDP saves a PEFT adapter under no telling name."""
        names, named = self.checkpoint.weights, self.candidate.source.naming.loader_prefix
        is_peft = all(PEFT_PREFIX in name and ".base_layer." not in name for name in names)
        is_adapter = is_peft and any(".lora_" in name for name in names) and named in (None, "model")
        return ADAPTER if is_adapter and self.candidate.folder is None else named


class _NoModelError(StepError):
    """A sound file that holds something else, such as a lone tensor."""


def choose(candidates: Sequence[Candidate]) -> OpenCheckpoint:
    """The first that holds a model. Passing over one that is damaged, or is named like a model, would hide a fault."""
    _reject_stale_twin(*candidates)
    for candidate in candidates[:-1]:
        try:
            return read(candidate)
        except _NoModelError:
            if candidate.is_model:
                raise
    return read(candidates[-1])


def _reject_stale_twin(first: Candidate, *others: Candidate) -> None:
    """Saving with another shard size into the same folder leaves both, and nothing tells which is the later."""
    for other in others:
        is_twin = (other.format, other.source.naming) == (first.format, first.source.naming)
        if is_twin and bool(other.source.index) != bool(first.source.index) and not other.source.problem:
            message = f"is a save of the same model as {other.source.name}, so one of them is stale"
            raise StepError(message, file=first.source.file, hint="remove that one, or give `init` the other's path")


def read(candidate: Candidate) -> OpenCheckpoint:
    source = candidate.source
    source.require_whole()
    root = candidate.format.read_tree(source)
    places = list(find_places(root)) if isinstance(root, Branch) else []
    models = [place for place in places if place.named and not NOT_WEIGHTS.search(place.label)]
    largest = max((place.size for place in models), default=0)
    rivals = [place for place in models if place.size >= largest * _RIVAL_SHARE]
    rivals.sort(
        key=lambda place: (bool(TRAINING_AID.search(place.label)), bool(AVERAGED.search(place.label)), -place.size)
    )
    if places and not rivals:
        raise _NoModelError(f"holds no model, only {listing(place.label for place in places)}", file=source.file)
    if isinstance(root, Tensor):
        hint = 'safetensors needs names: save a dict such as {"weight": tensor}'
        raise _NoModelError("holds a single tensor with no name, not a mapping of them", file=source.file, hint=hint)
    checkpoint = candidate.format.load(source, rivals[0].keys if rivals else None)
    if not checkpoint.weights:
        raise next(iter(checkpoint.refused.values()), StepError("holds no tensors", file=source.file))
    return OpenCheckpoint(candidate, checkpoint, root, places, rivals)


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
            other = read(candidate)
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

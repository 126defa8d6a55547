"""Which tensors of a checkpoint are the model, and in which precision."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from releasebuild.api.errors import StepError
from releasebuild.api.sizes import format_size
from releasebuild.api.wording import counted, listing
from releasebuild.checkpoints.checkpoint import Checkpoint
from releasebuild.checkpoints.distributed import DISTRIBUTED
from releasebuild.conventions.tensor_names import PEFT_PREFIX, PRECISIONS
from releasebuild.conventions.weight_files import ADAPTER
from releasebuild.formats.weights.tensors.tensor import Tensor
from releasebuild.formats.weights.torch.tree import Branch, Node, Place, find_places, resolve, select_value
from releasebuild.scaffold.draft import Draft
from releasebuild.scaffold.model.candidates import TRAINING_AID, Candidate

NOT_WEIGHTS = re.compile(
    r"optim|sched|scaler|rng|callbacks|loops|train(er|ing)?_state|data_?loader|(^|[._])opt($|[._])", re.IGNORECASE
)
AVERAGED = re.compile(r"(^|[._])(ema|swa)", re.IGNORECASE)
_RIVAL_SHARE = 0.1
"""A mapping much smaller than the largest is a loss or a metric, and not another model."""


@dataclass(frozen=True)
class OpenCheckpoint:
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

    @property
    def dtype(self) -> str:
        """That of most values."""
        counts: Counter[str] = Counter()
        for weight in self.checkpoint.weights.values():
            counts[weight.dtype] += math.prod(weight.shape)
        return max(counts, key=counts.__getitem__)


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


def add_selection(draft: Draft, model: OpenCheckpoint) -> None:
    path = model.candidate.path
    if model.root is not None and len(model.places) > 1:
        chosen, *others = model.rivals
        if others:
            sizes = [f"{p.label} ({counted(len(p.weights), 'tensor')}, {format_size(p.size)})" for p in model.rivals]
            draft.warn(f"{path} holds weights in {len(sizes)} places: {listing(sizes)}. `select` takes the first.")
        rest = [place for place in model.places if place not in model.rivals]
        if layers := [place.label for place in rest if _holds_layers(model.root, place)]:
            draft.warn(f"{path} holds smaller layers too, which are not released: {listing(layers)}")
        elif not others:
            draft.comment(f"Not released: {listing([place.label for place in rest])}.")
        draft.set(select=select_value(model.root, chosen.keys))
        for other in others[:5]:
            draft.offer("select", select_value(model.root, other.keys))


def _holds_layers(root: Node, place: Place) -> bool:
    """As a head does that was saved apart from its backbone."""
    node = resolve(root, place.keys)[0][1]
    is_state_dict = isinstance(node, Branch) and any(name.endswith("weight") for name in node.children)
    return is_state_dict and not NOT_WEIGHTS.search(place.label)


def add_dtype(draft: Draft, model: OpenCheckpoint, config: Mapping[str, Any], dtype: str | None) -> None:
    stated = PRECISIONS.get(str(config.get("dtype") or config.get("torch_dtype")))
    if dtype:
        draft.set(dtype=dtype)
    elif model.dtype != "F32":
        return
    elif model.candidate.format is DISTRIBUTED and stated and stated.dtype != "F32":
        draft.comment(f"Training keeps the weights in fp32, and the config says that the model is {stated.torch}.")
        draft.set(dtype=stated.variant)
    else:
        draft.comment("The weights are fp32. Uncomment this to release them at half the size.")
        draft.offer("dtype", "bf16")

"""Which tensors of a checkpoint are the model, and the options that give them the model's names."""

from __future__ import annotations

import math
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from releasebuild.api.errors import StepError, blame
from releasebuild.api.sizes import format_size
from releasebuild.api.wording import counted, listing
from releasebuild.cli.commands.init.draft import Draft
from releasebuild.cli.commands.init.model.checkpoints import Candidate
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.distributed.discovery import find_saves
from releasebuild.formats.weights.distributed.load import read_save
from releasebuild.formats.weights.tensors.tensor import Tensor
from releasebuild.formats.weights.torch.load import read_checkpoint
from releasebuild.formats.weights.torch.places import Place, find_places, select_value
from releasebuild.formats.weights.torch.tree import Branch, Node
from releasebuild.steps.model.checks.tensors import WRAPPERS
from releasebuild.steps.model.distributed.source import DISTRIBUTED, naming, paths_of
from releasebuild.steps.model.weights.checkpoint import SAFETENSORS_FORMAT, Checkpoint
from releasebuild.steps.model.weights.options import PRECISIONS

_NOT_WEIGHTS = re.compile(r"optim|sched|scaler|rng|callbacks|loops|(^|[._])opt($|[._])", re.IGNORECASE)
_AVERAGED = re.compile(r"(^|[._])(ema|swa)", re.IGNORECASE)
_RIVAL_SHARE = 0.1
"""A mapping much smaller than the largest is a loss or a metric, and not another model."""


@dataclass(frozen=True)
class Model:
    """A checkpoint whose headers are read."""

    candidate: Candidate
    checkpoint: Checkpoint
    root: Node | None
    """All that it holds, in a format that nests."""
    places: Sequence[Place]
    rivals: Sequence[Place]
    """The places that may be the model, the likeliest first."""

    @property
    def dtype(self) -> str:
        """That of most values."""
        counts: Counter[str] = Counter()
        for weight in self.checkpoint.weights.values():
            counts[weight.dtype] += math.prod(weight.shape)
        return max(counts, key=counts.__getitem__)


class _Unheard:
    def warn(self, message: str, **_: object) -> None:
        """The step gives these warnings when it runs."""


class _NoModelError(StepError):
    """A sound file that holds something else, such as a lone tensor."""


def choose(candidates: Sequence[Candidate]) -> Model:
    """The first that holds a model. Passing over one that is damaged, or is named like a model, would hide a fault."""
    _refuse_stale_twin(*candidates)
    for candidate in candidates[:-1]:
        try:
            return read(candidate)
        except _NoModelError:
            if candidate.is_model:
                raise
    return read(candidates[-1])


def _refuse_stale_twin(first: Candidate, *others: Candidate) -> None:
    """Saving with another shard size into the same folder leaves both, and nothing tells which is the later."""
    for other in others:
        is_twin = (other.format, other.source.title) == (first.format, first.source.title)
        if is_twin and bool(other.source.index) != bool(first.source.index) and not other.source.problem:
            message = f"is a save of the same model as {other.source.name}, so one of them is stale"
            raise StepError(message, file=first.source.file, hint="remove that one, or give `init` the other's path")


def read(candidate: Candidate) -> Model:
    source = candidate.source
    source.require_whole()
    root = _read_tree(candidate)
    places = list(find_places(root)) if isinstance(root, Branch) else []
    models = [place for place in places if place.named and not _NOT_WEIGHTS.search(place.label)]
    largest = max((place.size for place in models), default=0)
    rivals = [place for place in models if place.size >= largest * _RIVAL_SHARE]
    rivals.sort(key=lambda place: (bool(_AVERAGED.search(place.label)), -place.size))
    if places and not rivals:
        raise _NoModelError(f"holds no model, only {listing(place.label for place in places)}", file=source.file)
    if isinstance(root, Tensor):
        hint = 'safetensors needs names: save a dict such as {"weight": tensor}'
        raise _NoModelError("holds a single tensor with no name, not a mapping of them", file=source.file, hint=hint)
    checkpoint = candidate.format.load(_Unheard(), source, rivals[0].keys if rivals else None)
    if not checkpoint.weights:
        raise next(iter(checkpoint.refused.values()), StepError("holds no tensors", file=source.file))
    return Model(candidate, checkpoint, root, places, rivals)


def _read_tree(candidate: Candidate) -> Node | None:
    if candidate.format is SAFETENSORS_FORMAT:
        return None
    if candidate.format is DISTRIBUTED:
        paths = paths_of(files := candidate.source.files)
        with naming(files):
            return read_save(find_saves(paths)[0], paths).root
    file = next(iter(candidate.source.shards.values()))
    with blame(file, FormatError), file.open() as stream:
        return read_checkpoint(stream).root


def add_selection(draft: Draft, model: Model) -> None:
    path, checkpoint = model.candidate.path, model.checkpoint
    if model.root is not None and len(model.places) > 1:
        chosen, *others = model.rivals
        if others:
            sizes = [f"{p.label} ({counted(len(p.weights), 'tensor')}, {format_size(p.size)})" for p in model.rivals]
            draft.doubt(f"{path} holds weights in {len(sizes)} places: {listing(sizes)}. `select` takes the first.")
        else:
            draft.comment(f"Not released: {listing([place.label for place in model.places if place is not chosen])}.")
        draft.set(select=select_value(model.root, chosen.keys))
        for other in others[:5]:
            draft.offer("select", select_value(model.root, other.keys))
    heads = sorted({name.partition(".")[0] for name in checkpoint.weights})
    if model.root is not None and (averaged := list(filter(_AVERAGED.search, heads))) and averaged != heads:
        draft.doubt(f"{path} holds averaged weights too, under {listing(averaged)}. All are released.")
        draft.offer("drop", [f"{head}.*" for head in averaged])
    if checkpoint.refused:
        draft.doubt(f"{path} holds values that safetensors cannot: {listing(checkpoint.refused)}. The build will fail.")
        draft.offer("drop", list(checkpoint.refused))


def add_renaming(draft: Draft, models: Sequence[Model], config: Mapping[str, Any]) -> None:
    """Take off what training wrapped around the model. `models` are all that the step converts, the main one first."""
    names = [model.checkpoint.weights.keys() for model in models]
    shared = _shared_parts(names[0])
    prefixes = []
    root = models[0].root
    is_lightning = isinstance(root, Branch) and "pytorch-lightning_version" in root.children
    if is_lightning and "model_type" in config and shared:
        draft.doubt(f"`{shared[0]}` is taken for the LightningModule's attribute that holds the model")
        prefixes.append(f"{shared.pop(0)}.")
    while shared and shared[0] in ("module", *WRAPPERS):
        prefixes.append(f"{shared.pop(0)}.")
    parts = {part for held in names for name in held for part in _without(name, prefixes).split(".")[:-1]}
    rename = [[rf"\b{wrapper}\.", ""] for wrapper in WRAPPERS if wrapper in parts]
    # A model may call a part of its own `module`, but not the one that holds all others.
    if "module" in (shared := [part for part in shared if part not in WRAPPERS]):
        before = "".join(f"{part}." for part in shared[: shared.index("module")])
        rename.append([rf"^({re.escape(before)})module\.", r"\1"])
    if prefixes or rename:
        draft.comment("Training added these to the names, and the plain model does not know them.")
        draft.set(**{key: value for key, value in (("strip_prefix", prefixes), ("rename", rename)) if value})


def _shared_parts(names: Collection[str]) -> list[str]:
    """The modules in which all tensors lie, outermost first."""
    return posixpath.commonprefix(list(names)).split(".")[:-1]


def _without(name: str, prefixes: Sequence[str]) -> str:
    return name.removeprefix("".join(prefixes))


def add_dtype(draft: Draft, model: Model, config: Mapping[str, Any], dtype: str | None) -> None:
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

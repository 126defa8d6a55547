"""Which mapping in a PyTorch file holds the weights to release."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from releasebuild.api.errors import blame
from releasebuild.api.files import InputFile
from releasebuild.api.sizes import format_size
from releasebuild.api.wording import counted, listing
from releasebuild.cli.commands.init.draft import Draft
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.tensors.tensor import Tensor
from releasebuild.formats.weights.torch.load import read_checkpoint
from releasebuild.formats.weights.torch.places import Place, find_places, resolve, select_value
from releasebuild.formats.weights.torch.tree import Branch
from releasebuild.steps.model.weights.transforms import WRAPPER_PREFIXES

_NOT_WEIGHTS = re.compile(r"optim|sched|scaler|rng|callbacks|loops|(^|[._])opt($|[._])", re.IGNORECASE)
_AVERAGED = re.compile(r"(^|[._])(ema|swa)", re.IGNORECASE)
_RIVAL_SHARE = 0.1
"""A mapping much smaller than the largest is a loss or a metric, and not another model."""


@dataclass(frozen=True)
class StateDicts:
    root: Branch
    places: Sequence[Place]
    rivals: Sequence[Place]
    """The places that may be the model, the likeliest first."""

    @classmethod
    def of(cls, file: InputFile) -> StateDicts | None:
        """None if the file is whole, but holds nothing that safetensors can."""
        with blame(file, FormatError), file.open() as stream:
            root = read_checkpoint(stream).root
        if not isinstance(root, Branch):
            return None
        places = list(find_places(root))
        models = [place for place in places if place.named and not _NOT_WEIGHTS.search(place.label)]
        largest = max((place.size for place in models), default=0)
        rivals = [place for place in models if place.size >= largest * _RIVAL_SHARE]
        rivals.sort(key=lambda place: (bool(_AVERAGED.search(place.label)), -place.size))
        if not rivals or not all(isinstance(weight, Tensor) for weight in rivals[0].weights):
            return None
        return cls(root, places, rivals)

    def add_options(self, draft: Draft, path: str) -> None:
        chosen, *others = self.rivals
        if others:
            sizes = [f"{p.label} ({counted(len(p.weights), 'tensor')}, {format_size(p.size)})" for p in self.rivals]
            draft.doubt(f"{path} holds weights in {len(sizes)} places: {listing(sizes)}. `select` takes the first.")
        elif len(self.places) > 1:
            draft.comment(f"Not released: {listing([place.label for place in self.places if place is not chosen])}.")
        if len(self.places) > 1:
            draft.set(select=select_value(self.root, chosen.keys))
        for other in others[:5]:
            draft.offer("select", select_value(self.root, other.keys))
        names = self._names(chosen)
        heads = sorted({name.partition(".")[0] for name in names})
        if (averaged := list(filter(_AVERAGED.search, heads))) and averaged != heads:
            draft.doubt(f"{path} holds averaged weights too, under {listing(averaged)}. All are released.")
            draft.offer("drop", [f"{head}.*" for head in averaged])
        if prefixes := _wrappers(names):
            draft.comment("Added by DistributedDataParallel or torch.compile, and unknown to the plain model.")
            draft.set(strip_prefix=prefixes)

    def _names(self, place: Place) -> list[str]:
        [(_, mapping)] = resolve(self.root, place.keys)
        assert isinstance(mapping, Branch)
        return [name for name, child in mapping.children.items() if isinstance(child, Tensor)]


def _wrappers(names: Sequence[str]) -> list[str]:
    """The prefixes that every name has, outermost first."""
    found: list[str] = []
    for prefix in WRAPPER_PREFIXES * 2:
        if prefix not in found and all(name.startswith("".join(found) + prefix) for name in names):
            found.append(prefix)
    return found

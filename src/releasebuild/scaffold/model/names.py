"""The options that give a checkpoint's tensors the plain model's names, and drop what only training needed."""

from __future__ import annotations

import glob
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from releasebuild.api.wording import listing
from releasebuild.checkpoints.tensor_patterns import TensorPatterns
from releasebuild.conventions.architectures.known_model import wrapper_of
from releasebuild.conventions.tensor_names import OUTER_WRAPPERS, WRAPPERS, without_wrappers
from releasebuild.formats.weights.torch.tree import Branch
from releasebuild.scaffold.draft import Draft
from releasebuild.scaffold.model.tensors import AVERAGED, NOT_WEIGHTS, OpenCheckpoint
from releasebuild.scaffold.model.trainers import LIGHTNING_KEY

_LOSS = re.compile(r"(^|_)(criterion|loss)", re.IGNORECASE)
_SWA_COUNT = "n_averaged"


def add_plain_names(draft: Draft, models: Sequence[OpenCheckpoint], config: Mapping[str, Any]) -> None:
    """`models` are all that the step converts, the main one first."""
    dropped = TensorPatterns(_add_dropping(draft, models[0], config))
    names = [[name for name in model.checkpoint.weights if not dropped.matches(name)] for model in models]
    prefixes, rest = _take_outermost(_shared_parts(names[0]))
    if holder := _holder(models[0], [name.removeprefix("".join(prefixes)) for name in names[0]], config):
        draft.warn(f"`{'.'.join(holder)}` is taken for the attribute under which training held the model")
        inner, rest = _take_outermost(rest[len(holder) :])
        prefixes += [*(f"{part}." for part in holder), *inner]
    parts = {part for held in names for name in held for part in name.removeprefix("".join(prefixes)).split(".")[:-1]}
    rename = [[rf"\b{wrapper}\.", ""] for wrapper in WRAPPERS if wrapper in parts]
    # A model may call a part of its own `module`, but not the one that holds all others.
    if "module" in (shared := [part for part in rest if part not in WRAPPERS]):
        before = "".join(f"{part}." for part in shared[: shared.index("module")])
        rename.append([rf"^({re.escape(before)})module\.", r"\1"])
    if prefixes or rename:
        draft.comment("Training added these to the names, and the plain model does not know them.")
        draft.set_given(strip_prefix=prefixes, rename=rename)


def _add_dropping(draft: Draft, model: OpenCheckpoint, config: Mapping[str, Any]) -> list[str]:
    """Returns the patterns that it sets. What may be part of the model is only offered."""
    path, checkpoint = model.candidate.path, model.checkpoint
    # torchtitan and many a script save their state among the model's names.
    nested = sorted({key for key in checkpoint.nested.values() if "." not in key and NOT_WEIGHTS.search(key)})
    names = [name for name in checkpoint.weights if checkpoint.nested.get(name) not in nested]
    counts = [_SWA_COUNT] if [name for name in names if not name.startswith("module.")] == [_SWA_COUNT] else []
    heads = sorted({name.partition(".")[0] for name in names if "." in name})
    extras = [head for head in heads if AVERAGED.search(head) or _LOSS.search(head)]
    if extras and _holder(model, [name for name in names if name.partition(".")[0] not in extras], config):
        draft.warn(f"{path} holds {listing(extras)} beside the model. `drop` leaves that out.")
        nested += extras
    elif model.root is not None and (averaged := list(filter(AVERAGED.search, heads))) and averaged != heads:
        draft.warn(f"{path} holds averaged weights too, under {listing(averaged)}. All are released.")
        draft.offer("drop", _below(averaged))
    draft.set_given(drop=(patterns := [*_below(nested), *counts]))
    return patterns


def _below(heads: Sequence[str]) -> list[str]:
    return [f"{glob.escape(head)}.*" for head in heads]


def _holder(model: OpenCheckpoint, names: Sequence[str], config: Mapping[str, Any]) -> list[str]:
    """The modules of the training code that lie around a transformers model."""
    shared = _shared_parts(names)
    if wrapper := wrapper_of(map(without_wrappers, names), config):
        last = [at for at, part in enumerate(shared) if part not in WRAPPERS][wrapper.count(".") - 1]
        return shared[: last + 1]
    is_lightning = isinstance(model.root, Branch) and LIGHTNING_KEY in model.root.children
    return shared[:1] if is_lightning and "model_type" in config else []


def _take_outermost(shared: list[str]) -> tuple[list[str], list[str]]:
    """The prefixes of the wrappers at the start, and the parts after them."""
    count = next((at for at, part in enumerate(shared) if part not in OUTER_WRAPPERS), len(shared))
    return [f"{part}." for part in shared[:count]], shared[count:]


def _shared_parts(names: Collection[str]) -> list[str]:
    """The modules in which all tensors lie, outermost first."""
    return posixpath.commonprefix(list(names)).split(".")[:-1]

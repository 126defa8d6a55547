"""The options of a weights step: which tensors it takes, under which names, and in which precision."""

import glob
import math
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Sequence

from releasebuild.api.sizes import format_size
from releasebuild.api.wording import counted, listing
from releasebuild.checkpoints.distributed import DISTRIBUTED
from releasebuild.checkpoints.tensor_patterns import TensorPatterns
from releasebuild.conventions.architectures.known_model import wrapper_of
from releasebuild.conventions.model_config import Config
from releasebuild.conventions.tensor_names import OUTER_WRAPPERS, PRECISIONS, WRAPPERS, without_wrappers
from releasebuild.formats.weights.torch.tree import Branch, Node, Place, resolve, select_value
from releasebuild.scaffold.draft import Draft
from releasebuild.scaffold.model.candidates import LIGHTNING_KEY
from releasebuild.scaffold.model.tensors import AVERAGED, NOT_WEIGHTS, OpenCheckpoint

_LOSS = re.compile(r"(^|_)(criterion|loss)", re.IGNORECASE)
_SWA_COUNT = "n_averaged"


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


def add_dtype(draft: Draft, model: OpenCheckpoint, config: Config, dtype: str | None) -> None:
    values: Counter[str] = Counter()
    for weight in model.checkpoint.weights.values():
        values[weight.dtype] += math.prod(weight.shape)
    stated = PRECISIONS.get(str(config.get("dtype") or config.get("torch_dtype")))
    if dtype:
        draft.set(dtype=dtype, **({"variant": ""} if model.candidate.source.naming.variant else {}))
    elif values.most_common(1)[0][0] != "F32":
        return
    elif model.candidate.format is DISTRIBUTED and stated and stated.dtype != "F32":
        draft.comment(f"Training keeps the weights in fp32, and the config says that the model is {stated.torch}.")
        draft.set(dtype=stated.variant)
    else:
        draft.comment("The weights are fp32. Uncomment this to release them at half the size.")
        draft.offer("dtype", "bf16")


def add_prefix(draft: Draft, model: OpenCheckpoint, config: Config, *, has_parts: bool, has_modules: bool) -> None:
    """`has_parts` if the step converts other checkpoints too, and `has_modules` if other steps do."""
    naming = model.candidate.source.naming
    is_for_diffusers = "_diffusers_version" in config and model.stem in (None, "model") and not has_parts
    stem = "diffusion_pytorch_model" if is_for_diffusers else model.stem
    if has_modules and not stem and "model_type" not in config:
        stem = naming.stem
    if stem != naming.loader_prefix:
        draft.set(prefix=str(stem))


def add_plain_names(draft: Draft, models: Sequence[OpenCheckpoint], config: Config) -> None:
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


def _add_dropping(draft: Draft, model: OpenCheckpoint, config: Config) -> list[str]:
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
        draft.offer("drop", [f"{glob.escape(head)}.*" for head in averaged])
    patterns = [f"{glob.escape(head)}.*" for head in nested] + counts
    draft.set_given(drop=patterns)
    return patterns


def _holder(model: OpenCheckpoint, names: Sequence[str], config: Config) -> list[str]:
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

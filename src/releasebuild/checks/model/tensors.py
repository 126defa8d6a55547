"""What the names, shapes and dtypes of one checkpoint give away, whatever its architecture."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

from releasebuild.api.wording import counted, listing
from releasebuild.checks.model import rules
from releasebuild.checks.model.folder import CONFIG, Folder, Weights
from releasebuild.formats.findings import Finding

WRAPPERS = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
"""What torch.compile, activation checkpointing and FSDP add to names, at any depth."""

PLAIN_FLOATS = {"F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64"}
"""The dtypes of weights that are not quantised, and what a config calls them."""

_VARIANTS = {"fp16": "F16", "bf16": "BF16", "fp32": "F32"}
# TransformerEngine's state, the ranks that AdaLoRA has pruned, and the ranges of quantisation observers.
_MAY_BE_EMPTY = re.compile(r"(_extra_state|lora_[ABE]|min_val|max_val)$")
_LORA_B = re.compile(r"\blora_B\b|\blora[._]up\b")
_LAYER_NUMBER = re.compile(r"(?<![^.])[0-9]{1,9}(?=\.)")


def layers_of(name: str) -> Iterator[tuple[str, int]]:
    """The lists of modules that a tensor lies in, outermost first, and its number in each."""
    for match in _LAYER_NUMBER.finditer(name):
        yield name[: match.start()].removesuffix("."), int(match[0])


def empty_matrices(weights: Weights) -> Iterator[Finding]:
    """What is left of a matrix has the shape [0], so it cannot be told from what is left of a vector."""
    empty = [
        name
        for name, tensor in weights.tensors.items()
        if not tensor.size and tensor.dtype in PLAIN_FLOATS and not _MAY_BE_EMPTY.search(name)
    ]
    if len(empty) > sum(tensor.size > 0 and len(tensor.shape) > 1 for tensor in weights.tensors.values()):
        share = f"{len(empty):,} of its {counted(len(weights.tensors), 'tensor')}"
        yield rules.EMPTY_MATRICES(f"is mostly empty: {share} have no elements: {listing(empty, 3)}", weights.file)


def wrapper_names(weights: Weights) -> Iterator[Finding]:
    for wrapper in WRAPPERS:
        if names := [name for name in weights.tensors if wrapper in name.split(".")]:
            yield rules.WRAPPER_NAMES(
                f"has {wrapper} in names, so a loader would not find these weights: {listing(names, 3)}", weights.file
            )


def zero_layers(weights: Weights, zero: Collection[str]) -> Iterator[Finding]:
    """One matrix is not a layer, and norms, biases and masks say nothing: sound models have such zeros and ones."""
    matrices = [
        name
        for name, tensor in weights.tensors.items()
        if len(tensor.shape) > 1 and not name.endswith(("bias", "mask"))
    ]
    if (ups := list(filter(_LORA_B.search, matrices))) and all(name in zero for name in ups):
        yield rules.UNTRAINED_ADAPTER("every lora_B is zero, so the adapter changes nothing", weights.file)
        return
    if len(matrices) > 1 and all(name in zero for name in matrices):
        yield rules.ZERO_LAYER("every matrix is zero", weights.file)
        return
    layers: defaultdict[str, list[bool]] = defaultdict(list)
    for name in matrices if zero else ():
        for stack, number in layers_of(name):
            layers[f"{stack}.{number}".lstrip(".")].append(name in zero)
    if found := _outermost(layer for layer, are_zero in layers.items() if len(are_zero) > 1 and all(are_zero)):
        yield rules.ZERO_LAYER(f"every matrix is zero in {listing(found)}", weights.file)


def _outermost(layers: Iterable[str]) -> list[str]:
    kept: list[str] = []
    for layer in sorted(layers):
        if not kept or not layer.startswith(f"{kept[-1]}."):
            kept.append(layer)
    return kept


def wrong_dtype(folder: Folder, weights: Weights) -> Iterator[Finding]:
    """Judged by matrices, since norms are often kept in a wider type."""
    elements: Counter[str] = Counter()
    for tensor in weights.tensors.values():
        if len(tensor.shape) > 1:
            elements[tensor.dtype] += math.prod(tensor.shape)
    usual = max(elements, key=elements.__getitem__, default="")
    if folder.is_quantised or usual not in PLAIN_FLOATS or 2 * elements[usual] <= elements.total():
        return
    if variant := weights.source.title.variant:
        is_not_fp8 = variant.lower() == "fp8" and elements.keys() <= PLAIN_FLOATS.keys()
        if is_not_fp8 or _VARIANTS.get(variant.lower(), usual) != usual:
            message = f"is named as the {variant} variant, but most of its weights are {usual}"
            yield rules.WRONG_DTYPE(message, weights.file, "rename it, or cast it with the option dtype")
    elif weights in folder.models:
        # All variants share one config, which states the dtype of the one that was saved last.
        variants = (_VARIANTS.get(str(other.source.title.variant).lower()) for other in folder.models)
        held = {usual, *variants}
        others = [name for dtype, name in PLAIN_FLOATS.items() if dtype not in held]
        key = "dtype" if folder.table(CONFIG).get("dtype") else "torch_dtype"
        if (stated := folder.table(CONFIG).get(key)) in others:
            message = f"states the {key} {stated}, but most of the weights are {PLAIN_FLOATS[usual]}"
            yield rules.WRONG_DTYPE(message, folder.file(CONFIG), "transformers casts them to the stated one")

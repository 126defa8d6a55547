"""Compare the layers of a list with each other, to find a single tensor that is missing or has another shape."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from releasebuild.api.wording import listing
from releasebuild.checks.model import rules
from releasebuild.checks.model.tensors import PLAIN_FLOATS, layers_of
from releasebuild.formats.findings import Finding
from releasebuild.formats.weights.tensors.tensor import Tensor

Layers: TypeAlias = Mapping[int, Mapping[str, Tensor]]
"""The layers of one list by number, each with its tensors by their names within it."""

_UNREAD = re.compile(r"(inv_freq|masked_bias|attn\.bias|position_ids|num_batches_tracked|_extra_state)$")
"""Buffers that loaders do without."""
_FEWEST_TO_TELL = 4


class Oddity(NamedTuple):
    """A tensor that a layer lacks, or holds in another shape than the layers that are like it."""

    stack: str
    number: int
    name: str
    usual: tuple[int, ...]
    shape: tuple[int, ...] | None = None
    is_rare: bool = False
    """Whether fewer layers have it than lack it, so that it is rather one too many in those."""

    @property
    def path(self) -> str:
        return f"{self.stack}.{self.number}.{self.name}".lstrip(".")

    @property
    def module(self) -> str:
        """The last word of its name that tells it from other tensors."""
        words = [word for word in self.name.split(".") if not word.isdigit() and word not in ("weight", "bias")]
        return words[-1] if words else ""


def stacks_in(tensors: Mapping[str, Tensor]) -> dict[str, Layers]:
    stacks: defaultdict[str, defaultdict[int, dict[str, Tensor]]] = defaultdict(lambda: defaultdict(dict))
    for name, tensor in tensors.items():
        for stack, number in layers_of(name):
            stacks[stack][number][name.removeprefix(stack).lstrip(".").partition(".")[2]] = tensor
    return {stack: dict(layers) for stack, layers in stacks.items()}


def oddities(stack: str, layers: Layers, config: Mapping[str, Any], *, is_quantised: bool) -> Iterator[Oddity]:
    """Among the layers that the config does not tell apart."""
    is_quantised = is_quantised or any(
        name.endswith("weight") and tensor.dtype not in PLAIN_FLOATS
        for layer in layers.values()
        for name, tensor in layer.items()
    )
    settings = list(_per_layer_settings(config, len(layers)))
    groups: defaultdict[str, dict[int, Mapping[str, Tensor]]] = defaultdict(dict)
    for number, layer in sorted(layers.items()):
        # Quantisation may spare some layers, which then have no scales.
        groups[str([setting.get(number) for setting in settings])][number] = {
            name: tensor
            for name, tensor in layer.items()
            if (name.endswith((".weight", ".qweight")) if is_quantised else not _UNREAD.search(name))
        }
    for group in groups.values():
        yield from _missing(stack, group)
        if not is_quantised:
            yield from _reshaped(stack, group)


def _per_layer_settings(config: Mapping[str, Any], count: int) -> Iterator[Mapping[int, object]]:
    """A config gives a value for each layer, lists the layers that are special, or has a table by layer."""
    pending = [config]
    while pending:
        for key, value in pending.pop().items():
            if isinstance(value, dict) and "label" not in key:
                pending.append(value)
                yield {int(number): each for number, each in value.items() if re.fullmatch("[0-9]{1,9}", number)}
            elif isinstance(value, list) and "token" not in key:
                if len(value) >= count:
                    yield dict(enumerate(value))
                if re.search("layer|block|ind[ei]|idx", key):
                    numbers = {each for each in value if type(each) is int}
                    # Some count from 1.
                    yield {number: (number in numbers, number + 1 in numbers) for number in range(count)}


def _missing(stack: str, layers: Layers) -> Iterator[Oddity]:
    """A layer with other tensors in place of those that it lacks is of another kind, as one with experts is."""
    kinds = Counter(frozenset(layer) for layer in layers.values())
    shapes = {name: tensor.shape for layer in layers.values() for name, tensor in layer.items()}
    holders = Counter(name for layer in layers.values() for name in layer)
    for number, layer in layers.items():
        own = frozenset(layer)
        for name in sorted(own.union(*(kind for kind in kinds if own < kind)) - own):
            yield Oddity(stack, number, name, shapes[name], is_rare=holders[name] < kinds[own])


def _reshaped(stack: str, layers: Layers) -> Iterator[Oddity]:
    shapes: defaultdict[str, dict[int, tuple[int, ...]]] = defaultdict(dict)
    for number, layer in layers.items():
        for name, tensor in layer.items():
            if tensor.dtype in PLAIN_FLOATS:
                shapes[name][number] = tensor.shape
    for name, held in shapes.items():
        [(usual, _)] = Counter(held.values()).most_common(1)
        yield from (Oddity(stack, number, name, usual, shape) for number, shape in held.items() if shape != usual)


def certain_findings(found: Sequence[Oddity]) -> Iterator[Finding]:
    if missing := [each.path for each in found if each.shape is None]:
        yield rules.MISSING_TENSOR(f"lacks what its other layers have: {listing(missing, 5)}")
    if reshaped := [each for each in found if each.shape is not None]:
        hint = "the layers of this architecture are alike, so the loader would refuse it"
        yield rules.SHAPE_MISMATCH(f"has layers of different shapes: {_describe(reshaped)}", hint=hint)


def lone_odd_layers(
    stacks: Mapping[str, Layers], config: Mapping[str, Any], *, is_quantised: bool
) -> Iterator[Finding]:
    """For any architecture. Many treat the first or last layer, or every few, differently, but hardly one between."""
    reported: set[str] = set()
    for stack, layers in sorted(stacks.items()):
        if len(layers) < _FEWEST_TO_TELL:
            continue
        shapes = Counter((name, tensor.shape) for layer in layers.values() for name, tensor in layer.items())
        if len(layers) - 1 not in shapes.values():
            continue
        lone = [
            each
            for each in oddities(stack, layers, config, is_quantised=is_quantised)
            if shapes[each.name, each.usual] == len(layers) - 1
            and min(layers) < each.number < max(layers)
            and each.path not in reported
        ]
        if lone:
            reported.update(each.path for each in lone)
            yield rules.ODD_LAYER(f"has a layer that is unlike all the others: {_describe(lone)}")


def _describe(found: Iterable[Oddity]) -> str:
    return listing(
        (
            f"{each.path} is missing"
            if each.shape is None
            else f"{each.path} is {list(each.shape)}, not {list(each.usual)}"
            for each in found
        ),
        5,
    )

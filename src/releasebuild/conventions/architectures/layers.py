"""Compare the layers of a list with each other, to find a tensor that is missing or has another shape."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from releasebuild.conventions.model_config import Config
from releasebuild.conventions.tensor_names import PLAIN_FLOATS


class TensorType(NamedTuple):
    dtype: str
    shape: tuple[int, ...]


Layers: TypeAlias = Mapping[int, Mapping[str, TensorType]]
"""The layers of one list by number, each with its tensors by their names within it."""

UNUSED_BUFFERS = re.compile(r"(inv_freq|masked_bias|attn\.bias|position_ids|num_batches_tracked|_extra_state)$")
_LAYER_NUMBER = re.compile(r"(?<![^.])[0-9]{1,9}(?=\.)")


class OddTensor(NamedTuple):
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

    def __str__(self) -> str:
        return f"{self.path} is " + ("missing" if self.shape is None else f"{list(self.shape)}, not {list(self.usual)}")


def layers_of(name: str) -> Iterator[tuple[str, int]]:
    """The lists of modules that a tensor is in, outermost first, and its number in each."""
    for match in _LAYER_NUMBER.finditer(name):
        yield name[: match.start()].removesuffix("."), int(match[0])


def stacks_in(tensors: Mapping[str, TensorType]) -> dict[str, Layers]:
    stacks: defaultdict[str, defaultdict[int, dict[str, TensorType]]] = defaultdict(lambda: defaultdict(dict))
    for name, tensor in tensors.items():
        for stack, number in layers_of(name):
            stacks[stack][number][name.removeprefix(stack).lstrip(".").partition(".")[2]] = tensor
    return {stack: dict(layers) for stack, layers in stacks.items()}


def odd_tensors(stack: str, layers: Layers, config: Config, *, is_quantised: bool) -> Iterator[OddTensor]:
    """Among the layers that the config does not tell apart."""
    is_quantised = is_quantised or any(
        name.endswith("weight") and tensor.dtype not in PLAIN_FLOATS
        for layer in layers.values()
        for name, tensor in layer.items()
    )
    settings = list(_per_layer_settings(config, len(layers)))
    groups: defaultdict[str, dict[int, Mapping[str, TensorType]]] = defaultdict(dict)
    for number, layer in sorted(layers.items()):
        # Quantisation may spare some layers, which then have no scales.
        groups[str([setting.get(number) for setting in settings])][number] = {
            name: tensor
            for name, tensor in layer.items()
            if (name.endswith((".weight", ".qweight")) if is_quantised else not UNUSED_BUFFERS.search(name))
        }
    for group in groups.values():
        yield from _missing(stack, group)
        if not is_quantised:
            yield from _reshaped(stack, group)


def _per_layer_settings(config: Config, count: int) -> Iterator[Mapping[int, object]]:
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


def _missing(stack: str, layers: Layers) -> Iterator[OddTensor]:
    """A layer with other tensors in place of those that it lacks is of another kind, as one with experts is."""
    kinds = Counter(frozenset(layer) for layer in layers.values())
    shapes = {name: tensor.shape for layer in layers.values() for name, tensor in layer.items()}
    holders = Counter(name for layer in layers.values() for name in layer)
    for number, layer in layers.items():
        own = frozenset(layer)
        for name in sorted(own.union(*(kind for kind in kinds if own < kind)) - own):
            yield OddTensor(stack, number, name, shapes[name], is_rare=holders[name] < kinds[own])


def _reshaped(stack: str, layers: Layers) -> Iterator[OddTensor]:
    shapes: defaultdict[str, dict[int, tuple[int, ...]]] = defaultdict(dict)
    for number, layer in layers.items():
        for name, tensor in layer.items():
            if tensor.dtype in PLAIN_FLOATS:
                shapes[name][number] = tensor.shape
    for name, held in shapes.items():
        [(usual, _)] = Counter(held.values()).most_common(1)
        yield from (OddTensor(stack, number, name, usual, shape) for number, shape in held.items() if shape != usual)


def lone_odd_tensors(stacks: Mapping[str, Layers], config: Config, *, is_quantised: bool) -> Iterable[OddTensor]:
    """For any architecture. Many treat the first or last layer, or every few, differently, but hardly one between."""
    found: dict[str, OddTensor] = {}
    for stack, layers in sorted(stacks.items()):
        shapes = Counter((name, tensor.shape) for layer in layers.values() for name, tensor in layer.items())
        if len(layers) >= 4 and len(layers) - 1 in shapes.values():
            for odd in odd_tensors(stack, layers, config, is_quantised=is_quantised):
                if shapes[odd.name, odd.usual] == len(layers) - 1 and min(layers) < odd.number < max(layers):
                    found.setdefault(odd.path, odd)
    return found.values()

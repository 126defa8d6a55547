"""The places in a checkpoint that hold tensors, and how `select` names them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from releasebuild.formats.weights.tensors.tensor import Tensor
from releasebuild.formats.weights.torch.rebuild import Unsupported
from releasebuild.formats.weights.torch.tree import Branch, Keys, Node, Plain

_MOMENTS = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq", "momentum_buffer", "square_avg", "row_var", "col_var")


class Place(NamedTuple):
    keys: Keys
    weights: list[Tensor | Unsupported]
    named: bool
    """Whether it is one mapping from names to tensors."""

    @property
    def label(self) -> str:
        return ".".join(self.keys) or "(top level)"

    @property
    def size(self) -> int:
        return sum(weight.size for weight in self.weights if isinstance(weight, Tensor))


def find_places(branch: Branch, keys: Keys = ()) -> Iterator[Place]:
    """Every container with tensors directly in it. Numbered ones, such as an optimizer's state, count as one."""
    inner = {key: child for key, child in branch.children.items() if isinstance(child, Branch)}
    numbered = len(inner) > 1 and branch.kind == "mapping" and all(key.isdigit() for key in inner)
    if numbered or branch.kind == "optimizer":
        yield Place(keys, [leaf for _, leaf in branch.leaves() if not isinstance(leaf, Plain)], named=False)
        return
    if weights := [child for child in branch.children.values() if isinstance(child, Tensor | Unsupported)]:
        yield Place(keys, weights, named=branch.kind == "mapping")
    for key, child in inner.items():
        yield from find_places(child, (*keys, key))


def holds_moments(key: str, node: Node) -> bool:
    """Whether a tensor in it has a name that torch's optimizers give to their state."""
    if isinstance(node, Branch):
        return any(holds_moments(*item) for item in node.children.items())
    return isinstance(node, Tensor) and key.rpartition(".")[2] in _MOMENTS


def resolve(root: Node, select: str | Sequence[str]) -> list[tuple[Keys, Node]]:
    """What a list of keys or a dotted key leads to. A key may itself hold dots, so a dotted one can be ambiguous."""
    if not select:
        return [((), root)]
    if not isinstance(root, Branch):
        return []
    steps: list[tuple[str, str | Sequence[str]]]
    if isinstance(select, str):
        steps = [(key, select[len(key) + 1 :]) for key in root.children if f"{select}.".startswith(f"{key}.")]
    else:
        steps = [(select[0], select[1:])] if select[0] in root.children else []
    return [((key, *keys), node) for key, rest in steps for keys, node in resolve(root.children[key], rest)]


def select_value(root: Node, keys: Keys) -> str | Keys:
    """What selects these keys: the dotted form, unless that is ambiguous."""
    dotted = ".".join(keys)
    return dotted if [found for found, _ in resolve(root, dotted)] == [keys] else keys


def select_line(root: Node, keys: Keys) -> str:
    """The line of a spec that selects these keys."""
    return f"select = {json.dumps(select_value(root, keys), ensure_ascii=False)}"

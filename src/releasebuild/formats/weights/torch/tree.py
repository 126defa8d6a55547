"""The keys of a checkpoint that lead to tensors, as a tree. A pickle itself is a graph, and may have cycles."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.tensors.tensor import Tensor
from releasebuild.formats.weights.torch.rebuild import PickledTensor, Unsupported
from releasebuild.formats.weights.torch.unpickle import Global, Placeholder

MAX_DEPTH = 64
MAX_KEYS = 1_000_000
MAX_NAME_TEXT = 100_000_000
"""Characters in all dotted names. With `MAX_KEYS`, it stops a small graph from unfolding into a huge tree."""

_CONTAINERS = (dict, list, tuple, Placeholder)
_MOMENTS = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq", "momentum_buffer", "square_avg", "row_var", "col_var")

Keys: TypeAlias = tuple[str, ...]
Leaf: TypeAlias = "Tensor | Unsupported | Plain"
Node: TypeAlias = "Branch | Leaf"


class Plain(NamedTuple):
    """A value with no tensor in it."""

    kind: str


@dataclass(frozen=True)
class Branch:
    """A container with a tensor somewhere below it."""

    kind: Literal["mapping", "list", "object", "optimizer"]
    children: dict[str, Node]

    def leaves(self, above: Keys = ()) -> Iterator[tuple[Keys, Leaf]]:
        for key, child in self.children.items():
            if isinstance(child, Branch):
                yield from child.leaves((*above, key))
            else:
                yield (*above, key), child


def build_tree(value: object, locate: Callable[[PickledTensor], Tensor]) -> Node:
    return _Builder(_weight_holders(value), locate).node(value, 0)


class _Builder:
    def __init__(self, holders: set[int], locate: Callable[[PickledTensor], Tensor]) -> None:
        self._holders = holders
        self._locate = locate
        self._open: set[int] = set()
        self._seen_objects: set[int] = set()
        self._keys = 0
        self._name_text = 0

    def node(self, value: object, name_length: int) -> Node:
        if type(value) is PickledTensor:
            return self._locate(value)
        if type(value) is Unsupported:
            return value
        if id(value) not in self._holders:
            return Plain(_kind_of(value))
        if type(value) is Placeholder and _is_module(value):
            return Unsupported(f"a whole pickled module ({value.kind})", "save its state_dict() instead")
        if id(value) in self._open or id(value) in self._seen_objects:
            return Plain("reference")
        # Objects point at each other freely, so each is unfolded once. A mapping is unfolded under each of its names.
        if type(value) is Placeholder and not value.entries:
            self._seen_objects.add(id(value))
        return self._branch(value, name_length)

    def _branch(self, value: object, name_length: int) -> Branch:
        if len(self._open) == MAX_DEPTH:
            raise FormatError(f"has tensors beyond the limit of {MAX_DEPTH} levels of nesting")
        self._open.add(id(value))
        kind, pairs = self._members(value)
        children: dict[str, Node] = {}
        for position, (key, child) in enumerate(pairs):
            name = f"<key {position}>" if type(key) is Placeholder else str(key)
            length = name_length + len(name) + 1
            self._count(length)
            node = self.node(child, length)
            if type(key) is Placeholder and not isinstance(node, Plain):
                node = Unsupported("stored under a key that is not text or a number", "save it under a string key")
            if name in children:
                raise FormatError(f"has two keys that read {name!r} in one mapping")
            children[name] = node
        self._open.remove(id(value))
        return Branch(kind, children)

    def _members(self, value: Any) -> tuple[Literal["mapping", "list", "object"], Iterable[tuple[object, object]]]:
        if type(value) is dict:
            return "mapping", value.items()
        if type(value) is not Placeholder:
            return "list", enumerate(value)
        parts = {name: part for name, part in _parts(value).items() if id(part) in self._holders or _is_weight(part)}
        if "entries" in parts:  # attribute dictionaries repeat their entries as their state
            return "mapping", value.entries.items() if value.entries else ()
        if parts.keys() == {"state"} and type(value.state) is dict:
            return "object", value.state.items()
        return "object", parts.items()

    def _count(self, name_length: int) -> None:
        self._keys += 1
        self._name_text += name_length
        if self._keys > MAX_KEYS:
            raise FormatError(f"exceeds the limit of {MAX_KEYS:,} keys")
        if self._name_text > MAX_NAME_TEXT:
            raise FormatError(f"exceeds the limit of {MAX_NAME_TEXT:,} characters in all names")


def _weight_holders(root: object) -> set[int]:
    """The ids of the containers from which a tensor can be reached, found in time linear in the graph."""
    parents: defaultdict[int, list[int]] = defaultdict(list)
    found: list[int] = []
    pending = [root] if type(root) in _CONTAINERS else []
    while pending:
        container = pending.pop()
        identity = id(container)
        for child in _contents(container):
            if _is_weight(child):
                found.append(identity)
            elif type(child) in _CONTAINERS and child:
                if id(child) not in parents:
                    pending.append(child)
                parents[id(child)].append(identity)
    holders: set[int] = set()
    while found:
        if (identity := found.pop()) not in holders:
            holders.add(identity)
            found += parents.get(identity, ())
    return holders


def _contents(container: Any) -> Iterable[Any]:
    if type(container) is Placeholder:
        return _parts(container).values()
    return container.values() if type(container) is dict else container


def _parts(value: Placeholder) -> dict[str, object]:
    return {"entries": value.entries, "elements": value.elements, "args": value.args, "state": value.state}


def _is_weight(value: object) -> bool:
    return type(value) in (PickledTensor, Unsupported)


def _is_module(value: Placeholder) -> bool:
    return type(value.state) is dict and "_parameters" in value.state and "_modules" in value.state


def _kind_of(value: object) -> str:
    if type(value) is Placeholder:
        return {"_reconstruct": "NumPy array", "scalar": "NumPy scalar", "encode": "bytes"}.get(value.kind, value.kind)
    if type(value) is Global:
        return value.name
    return {"NoneType": "None", "StorageId": "storage"}.get(name := type(value).__name__, name)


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

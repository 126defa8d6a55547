"""Find the state dict in a PyTorch file: the one that `select` names, or the only one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import releasebuild.api as rb
from releasebuild.api.wording import counted, suggest
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.tensors.tensor import Tensor
from releasebuild.formats.weights.torch.load import read_checkpoint
from releasebuild.formats.weights.torch.places import Place, find_places, resolve, select_line
from releasebuild.formats.weights.torch.rebuild import Unsupported
from releasebuild.formats.weights.torch.tree import Branch, Keys, Leaf, Node, Plain

_MOST_PLACES_SHOWN = 20


class StateDict(NamedTuple):
    values: dict[str, Leaf]
    outside: list[str]
    """The dotted keys of what else the file holds."""


def read_state_dict(task: rb.Task, file: rb.InputFile, select: str | Sequence[str] | None) -> StateDict:
    with rb.blame(file, FormatError), file.open() as stream:
        root = _require_container(read_checkpoint(stream).root, "holds")
        keys, branch = _only_mapping(root) if select is None else _selected(root, select)
        values = _flatten(branch)
    if nested := [key for key, child in branch.children.items() if isinstance(child, Branch)]:
        task.warn(
            f"has tensors nested below {nested[0]!r} in the selected mapping, so their keys are joined with dots",
            file=file,
            hint="if those are not the names that the model has, select the inner mapping",
        )
    return StateDict(values, list(_outside(root, keys)))


def cannot_hold(subject: str, weight: Unsupported) -> FormatError:
    return FormatError(f"{subject} {weight.what}, which safetensors cannot hold", weight.way_out)


def _require_container(node: Node, subject: str) -> Branch:
    if isinstance(node, Unsupported):
        raise cannot_hold(subject, node)
    if isinstance(node, Tensor):
        raise FormatError(
            f"{subject} a single tensor with no name, not a mapping of them",
            'safetensors needs names: save or select a dict such as {"weight": tensor}',
        )
    if isinstance(node, Plain):
        raise FormatError(f"{subject} a value of type {node.kind} with no tensors in it")
    return node


def _only_mapping(root: Branch) -> tuple[Keys, Branch]:
    places = list(find_places(root))
    if len(places) > 1:
        raise FormatError(f"holds tensors in {len(places)} places{_table(places)}", _choose_one(root, places))
    [place] = places
    if not place.named:
        raise FormatError(
            f"holds tensors in a list, an object or numbered groups, not in a mapping of names{_table(places)}",
            f"save a dict of them, or have them named by position with: {select_line(root, place.keys)}",
        )
    return _selected(root, place.keys)


def _selected(root: Branch, select: str | Sequence[str]) -> tuple[Keys, Branch]:
    found = resolve(root, select)
    label = select if isinstance(select, str) else ".".join(select)
    if len(found) > 1:
        lines = " or ".join(select_line(root, keys) for keys, _ in found[:2])
        raise FormatError(f"has {len(found)} places that {label!r} may mean", f"give the keys as a list: {lines}")
    if not found:
        places = list(find_places(root))
        hint = suggest(label, (place.label for place in places), None) or _choose_one(root, places)
        raise FormatError(f"has no key {label!r} to select; its tensors are in{_table(places)}", hint)
    keys, node = found[0]
    return keys, _require_container(node, f"the selected key {label!r} holds")


def _flatten(branch: Branch) -> dict[str, Leaf]:
    values: dict[str, Leaf] = {}
    for keys, leaf in branch.leaves():
        if (name := ".".join(keys)) in values:
            raise FormatError(f"has two values that would both be named {name!r}", "select an inner mapping")
        values[name] = leaf
    return values


def _outside(root: Branch, keys: Keys) -> Iterator[str]:
    node: Node = root
    for depth, key in enumerate(keys):
        assert isinstance(node, Branch)
        yield from (".".join((*keys[:depth], sibling)) for sibling in node.children if sibling != key)
        node = node.children[key]


def _table(places: Sequence[Place]) -> str:
    shown = places[:_MOST_PLACES_SHOWN]
    width = max(len(place.label) for place in shown)
    rows = [f"{place.label:{width}}  {_contents(place)}" for place in shown]
    if len(places) > len(shown):
        rows.append(f"and {len(places) - len(shown):,} more, which releasebuild inspect lists")
    return "".join(f"\n    {row}" for row in rows)


def _contents(place: Place) -> str:
    if unsupported := [weight for weight in place.weights if isinstance(weight, Unsupported)]:
        return f"{counted(len(place.weights), 'value'):>14}, among them {unsupported[0].what}"
    return f"{counted(len(place.weights), 'tensor'):>14}  {rb.format_size(place.size):>9}"


def _choose_one(root: Branch, places: Sequence[Place]) -> str:
    likeliest = max(places, key=lambda place: (place.named, place.size))
    return f"choose one, for example: {select_line(root, likeliest.keys)}"

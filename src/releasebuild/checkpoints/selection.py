"""PyTorch files as a source: the state dict that `select` names, or the only one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import releasebuild.api as rb
from releasebuild.api.wording import counted, suggest
from releasebuild.checkpoints.checkpoint import Checkpoint, Select, SourceFormat, check_index
from releasebuild.checkpoints.discovery import Source, find_torch
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.safetensors import name_problem
from releasebuild.formats.weights.tensors.tensor import Tensor, Weight
from releasebuild.formats.weights.torch.load import read_checkpoint
from releasebuild.formats.weights.torch.rebuild import Unsupported
from releasebuild.formats.weights.torch.tree import Branch, Keys, Node, Place, Plain, find_places, resolve, select_line

Locate: TypeAlias = Callable[[Mapping[Keys, Tensor]], Mapping[Keys, Weight]]
"""Finds where the values of these tensors lie, and keeps their order."""

_MOST_PLACES_SHOWN = 20


def _load(source: Source, select: Select) -> Checkpoint:
    parts = {
        shard: select_weights(source, file, _tree_of(file), select, partial(_in_one_file, shard))
        for shard, file in source.shards.items()
    }
    # An index may or may not list the values that are not tensors.
    listed = set(source.index.weight_map if source.index else ())
    held = {shard: [*part.weights, *part.refused, *listed.intersection(part.dropped)] for shard, part in parts.items()}
    check_index(source, held)
    return Checkpoint(
        source,
        {name: weight for part in parts.values() for name, weight in part.weights.items()},
        dropped=[name for part in parts.values() for name in part.dropped],
        refused={name: error for part in parts.values() for name, error in part.refused.items()},
        nested={name: key for part in parts.values() for name, key in part.nested.items()},
    )


def _in_one_file(shard: str, tensors: Mapping[Keys, Tensor]) -> dict[Keys, Weight]:
    return {keys: Weight.whole(shard, tensor) for keys, tensor in tensors.items()}


def _tree_of(file: rb.InputFile) -> Node:
    with rb.blame(file, FormatError), file.open() as stream:
        return read_checkpoint(stream).root


def _first_tree(source: Source) -> Node:
    return _tree_of(next(iter(source.shards.values())))


_HINT = "give it a .pt, .pth, .bin or .ckpt file, or a folder with one; safetensors need safetensors-reshard"
TORCH_FORMAT = SourceFormat("PyTorch", find_torch, _load, _HINT, _first_tree, lists_stripped=False)


def select_weights(source: Source, file: rb.InputFile, root: Node, select: Select, locate: Locate) -> Checkpoint:
    """The tensors of the selected mapping, by their dotted names. All else that the file holds is dropped."""
    with rb.blame(file, FormatError):
        root = _require_container(root, "holds")
        above, branch = _only_mapping(root) if select is None else _selected(root, select)
    dropped, seen = list(_outside(root, above)), set()
    names, tensors, refused, nested = {}, {}, {}, {}
    for keys, leaf in branch.leaves():
        if (name := ".".join(keys)) in seen:
            message = f"has two values that would both be named {name!r}"
            raise rb.StepError(message, file=file, hint="select an inner mapping")
        seen.add(name)
        if isinstance(leaf, Plain):
            dropped.append(name)
            continue
        if keys[1:]:
            nested[name] = keys[0]
        if isinstance(leaf, Unsupported):
            hint = f"{leaf.way_out}, or leave it out with drop"
            refused[name] = rb.StepError(str(_cannot_hold(f"{name!r} is", leaf)), file=file, hint=hint)
        elif problem := name_problem(name):
            refused[name] = rb.StepError(str(problem), file=file, hint=problem.hint)
        else:
            names[above + keys], tensors[above + keys] = name, leaf
    weights = {names[keys]: weight for keys, weight in locate(tensors).items()}
    return Checkpoint(source, weights, dropped=dropped, refused=refused, nested=nested)


def _cannot_hold(subject: str, weight: Unsupported) -> FormatError:
    return FormatError(f"{subject} {weight.what}, which safetensors cannot hold", weight.way_out)


def _require_container(node: Node, subject: str) -> Branch:
    if isinstance(node, Unsupported):
        raise _cannot_hold(subject, node)
    if isinstance(node, Tensor):
        hint = 'safetensors needs names: save or select a dict such as {"weight": tensor}'
        raise FormatError(f"{subject} a single tensor with no name, not a mapping of them", hint)
    if isinstance(node, Plain):
        raise FormatError(f"{subject} a value of type {node.kind} with no tensors in it")
    return node


def _only_mapping(root: Branch) -> tuple[Keys, Branch]:
    places = list(find_places(root))
    if len(places) > 1:
        raise FormatError(f"holds tensors in {len(places)} places{_table(places)}", _choose_one(root, places))
    [place] = places
    if not place.named:
        message = f"holds tensors in a list, an object or numbered groups, not in a mapping of names{_table(places)}"
        hint = f"save a dict of them, or name them by position with: {select_line(root, place.keys)}"
        raise FormatError(message, hint)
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

"""State dicts that each rank saved with `torch.save`. A `DTensor` or `ShardedTensor` says which part it is."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.distributed.pickled import counts, expect, field, fields, invalid, whole_tensor
from releasebuild.formats.weights.distributed.save import OTHER_SAVE, Paths, Save, Sharded, joined, opened
from releasebuild.formats.weights.tensors.tensor import Piece, Tensor, Weight
from releasebuild.formats.weights.torch.load import Contents, read_contents
from releasebuild.formats.weights.torch.rebuild import PickledTensor, Unsupported
from releasebuild.formats.weights.torch.tree import Branch, Keys, Node, Plain, build_tree
from releasebuild.formats.weights.torch.unpickle import Global, Placeholder

_USE_DCP = "save it with torch.distributed.checkpoint, or save tensor.full_tensor()"


class _Cut(NamedTuple):
    """How one dimension of the mesh cuts a DTensor."""

    mesh_dimension: int
    axis: int
    split_factor: int
    """Into how many parts the later dimensions of the mesh had cut that axis before."""


class _Local(NamedTuple):
    """A rank's part of a DTensor. Where it lies follows once the other ranks have told the size of the mesh."""

    file: str
    tensor: Tensor
    coordinate: tuple[int, ...]
    cuts: tuple[_Cut, ...]


def read(save: Save, paths: Paths) -> Sharded:
    with opened(save.files[0], paths) as file:
        contents = read_contents(file)
        root = _shapes_only(build_tree(contents.value, contents.locate))
    if not isinstance(root, Branch):
        raise FormatError("holds no mapping of tensors", "safetensors needs names: save a state dict")
    wholes = {keys: leaf for keys, leaf in root.leaves() if not isinstance(leaf, Plain)}
    return Sharded(root, partial(_weights, save, paths, wholes))


def _shapes_only(node: Node) -> Node:
    if isinstance(node, Branch):
        return Branch(node.kind, {key: _shapes_only(child) for key, child in node.children.items()})
    if isinstance(node, Tensor):
        return Tensor.without_storage(node.dtype, node.shape)
    if not isinstance(node, Unsupported) or node.part is None:
        return node
    match node.part.args:
        case (_, Global(name=name), shape, *_):
            if node.part.kind == "DTensor" and (problem := _why_unjoinable(fields(node.part).get("_spec"))):
                return Unsupported(f"a DTensor {problem}", _USE_DCP)
            return whole_tensor(name, shape)
    raise invalid(node.part.kind)


def _why_unjoinable(spec: object) -> str | None:
    kinds = {placement.kind for placement in _placements(spec)}
    if unknown := sorted(kinds - {"Replicate", "Shard", "_StridedShard"}):
        return f"with the placement {unknown[0]}"
    for entry in () if "_StridedShard" in kinds else _sequence(fields(spec).get("shard_order") or (), "shard_order"):
        match expect(entry, Placeholder, "shard_order").args:
            case (_, order) if list(dimensions := counts(order, "shard_order")) != sorted(dimensions):
                return "with a shard order of its own"
    return None


def _placements(spec: object) -> list[Placeholder]:
    return [expect(one, Placeholder, "placements") for one in _sequence(fields(spec).get("placements"), "placements")]


def _sequence(value: object, what: str) -> Sequence[object]:
    return value if type(value) is list else expect(value, tuple, what)


def _weights(save: Save, paths: Paths, wholes: Mapping[Keys, Node], wanted: Collection[Keys]) -> dict[Keys, Weight]:
    parts: defaultdict[Keys, list[Piece | _Local]] = defaultdict(list)
    parents = {keys[:-1] for keys in wanted}
    for name in save.files:
        with opened(name, paths) as file:
            contents = read_contents(file)
            tree = build_tree(contents.value, contents.locate)
            leaves = dict(tree.leaves()) if isinstance(tree, Branch) else {}
            extra = [keys for keys in leaves if keys[:-1] in parents and keys not in wholes]
            for keys in (*(keys for keys in extra if not isinstance(leaves[keys], Plain)), *wanted):
                if keys not in leaves or _shapes_only(leaves[keys]) != wholes.get(keys):
                    message = f"disagrees with {posixpath.basename(save.files[0])} on the tensor {'.'.join(keys)!r}"
                    raise FormatError(message, f"{OTHER_SAVE}. With pipeline or expert parallelism, {_USE_DCP}")
                parts[keys] += _parts(name, leaves[keys], contents)
    hint = f"if there were more ranks, their files are missing, such as {_next_name(save.files[-1])}"
    weights = {}
    for keys in wanted:
        name, whole = ".".join(keys), wholes[keys]
        assert isinstance(whole, Tensor)
        weights[keys] = joined(name, whole, list(_placed(name, whole, parts.pop(keys), hint)), hint)
    return weights


def _next_name(name: str) -> str:
    """Of the file of the rank after this one."""
    numbers = [*re.finditer(r"(?<!size_)(?<!of[-_])(?<!\d)\d{1,9}", name)]
    last = next((one for one in reversed(numbers) if "rank" in name[: one.start()][-5:]), numbers and numbers[-1])
    if not last:
        return "those beside it"
    return posixpath.basename(f"{name[: last.start()]}{int(last[0]) + 1:0{len(last[0])}}{name[last.end() :]}")


def _parts(file: str, leaf: Node, contents: Contents) -> Iterator[Piece | _Local]:
    if isinstance(leaf, Tensor):
        yield Piece(file, leaf, (0,) * len(leaf.shape))
        return
    assert isinstance(leaf, Unsupported)
    assert leaf.part is not None
    if leaf.part.kind == "ShardedTensor":
        for shard in expect(next(iter(_sequence(leaf.part.state, "ShardedTensor")), None), list, "local shards"):
            corner = counts(fields(fields(shard).get("metadata")).get("shard_offsets"), "shard_offsets")
            yield Piece(file, contents.locate(field(shard, "tensor", PickledTensor)), corner)
        return
    spec = fields(leaf.part).get("_spec")
    # A rank outside the mesh has no coordinate, and none of the tensor.
    if (coordinate := fields(fields(spec).get("mesh")).get("_coordinate_on_dim")) is not None:
        tensor = contents.locate(field(leaf.part, "_local_tensor", PickledTensor))
        coordinate, placements = counts(coordinate, "mesh coordinate"), _placements(spec)
        if len(coordinate) != len(placements):
            raise invalid("mesh coordinate")
        cuts = [
            _Cut(number, field(one, "dim", int), expect(fields(one).get("split_factor", 1), int, "split_factor"))
            for number, one in enumerate(placements)
            if one.kind != "Replicate"
        ]
        yield _Local(file, tensor, coordinate, tuple(cuts))


def _placed(name: str, whole: Tensor, parts: Sequence[Piece | _Local], hint: str) -> Iterator[Piece]:
    """How a mesh is pickled changes with torch's version, so its size is taken from the ranks that are there.

    If the last are missing, the parts do not have the shapes that follow from that size.
    """
    locals_ = [part for part in parts if isinstance(part, _Local)]
    yield from (part for part in parts if isinstance(part, Piece))
    if len({(part.cuts, len(part.coordinate)) for part in locals_}) > 1:
        raise FormatError(f"its tensor {name!r} is cut in different ways on different ranks", OTHER_SAVE)
    mesh = [max(indexes) + 1 for indexes in zip(*(part.coordinate for part in locals_), strict=True)]
    cuts = _in_order(name, locals_[0].cuts, mesh, len(whole.shape), hint) if locals_ else []
    for part in locals_:
        spans = [range(size) for size in whole.shape]
        for dimension, axis, _ in cuts:
            step = -(-(spans[axis].stop - spans[axis].start) // mesh[dimension])  # as torch.chunk cuts
            spans[axis] = spans[axis][part.coordinate[dimension] * step :][:step]
        shape = tuple(map(len, spans))
        if shape != part.tensor.shape and (part.tensor.size or 0 not in shape):
            raise FormatError(
                f"its tensor {name!r} of shape {list(whole.shape)} has a part of {list(part.tensor.shape)} in "
                f"{posixpath.basename(part.file)}, which does not fit a mesh of {mesh} ranks",
                hint,
            )
        yield Piece(part.file, part.tensor, tuple(span.start for span in spans))


def _in_order(name: str, cuts: Sequence[_Cut], mesh: Sequence[int], axes: int, hint: str) -> list[_Cut]:
    """The order in which they were made: that of the mesh, but FSDP2 cuts what tensor parallelism has cut already."""
    ordered: list[_Cut] = []
    for cut in reversed(cuts):
        if not -axes <= cut.axis < axes:
            raise invalid("placements")
        cut = cut._replace(axis=cut.axis % axes)
        position, parts = 0, 1
        while parts < cut.split_factor and position < len(ordered):
            parts *= mesh[ordered[position].mesh_dimension] if ordered[position].axis == cut.axis else 1
            position += 1
        if parts != cut.split_factor:
            message = f"its tensor {name!r} is cut in strides that do not fit these ranks"
            raise FormatError(message, f"{hint}. Or {_USE_DCP}")
        ordered.insert(position, cut)
    return ordered

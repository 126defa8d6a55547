"""What `inspect` says about a checkpoint: the keys that lead to tensors. No tensor data is read."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from releasebuild.api.sizes import format_size
from releasebuild.api.wording import counted
from releasebuild.cli.answer import Answer
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.distributed.load import read_save
from releasebuild.formats.weights.distributed.save import Paths, Save
from releasebuild.formats.weights.index import read_index
from releasebuild.formats.weights.safetensors import looks_like_safetensors, read_header
from releasebuild.formats.weights.tensors.tensor import Tensor
from releasebuild.formats.weights.torch.load import HEAD_SIZE, looks_like_torch, read_checkpoint
from releasebuild.formats.weights.torch.rebuild import Unsupported
from releasebuild.formats.weights.torch.tree import Branch, Node, Plain, find_places, select_line

_FORMATS = {"dcp": "torch-distributed", "zero": "deepspeed-zero", "ranks": "torch-rank-files", "slices": "torch-slices"}
_MOST_SHOWN = 12
"""Of a mapping's values, and of its numbered groups. `--json` has them all."""


def describe(path: str) -> Answer:
    """Describe a PyTorch file, a safetensors file, or an index with its shards. Raises FormatError."""
    with open(path, "rb") as file:
        kind, root = _read_sharded(file, path) if path.lower().endswith(".json") else _read(file, path)
    return _answer(kind, root, "torch-zip-convert")


def describe_save(save: Save, paths: Paths) -> Answer:
    """Describe a distributed checkpoint by its tensors as they are once joined. Raises PieceError."""
    return _answer(_FORMATS[save.kind], read_save(save, paths).root, "torch-distributed-convert")


def _answer(kind: str, root: Node, step: str) -> Answer:
    places = list(find_places(root)) if isinstance(root, Branch) else []
    fields = {
        "format": kind,
        **_totals(root),
        "candidates": [
            {
                "select": ".".join(place.keys),
                "keys": list(place.keys),
                "tensors": len(place.weights),
                "bytes": place.size,
            }
            for place in places
        ],
        "tree": _as_json(root),
    }
    lines = [f"{kind}: {_summary(root)}", *(_table(list(_rows(root, 1))) if isinstance(root, Branch) else ())]
    if choices := [select_line(root, place.keys) for place in places if place.named and place.keys]:
        lines += ["", f"to convert one mapping with {step}:", *(f"  {choice}" for choice in choices)]
    return Answer(fields, lines)


def _read(file: BinaryIO, path: str) -> tuple[str, Node]:
    head = file.read(HEAD_SIZE)
    if not looks_like_torch(head) and (looks_like_safetensors(head) or path.lower().endswith(".safetensors")):
        return "safetensors", Branch("mapping", dict(read_header(file).tensors))
    checkpoint = read_checkpoint(file)
    return f"torch-{checkpoint.format}", checkpoint.root


def _read_sharded(file: BinaryIO, path: str) -> tuple[str, Node]:
    kind = ""
    children: dict[str, Node] = {}
    for shard in read_index(file).shards:
        try:
            with open(os.path.join(os.path.dirname(path), shard), "rb") as stream:
                kind, root = _read(stream, shard)
        except FormatError as error:
            raise FormatError(f"its shard {shard}: {error}", error.hint) from None
        children.update(root.children if isinstance(root, Branch) else {shard: root})
    return kind, Branch("mapping", children)


def _totals(node: Node) -> dict[str, Any]:
    leaves = [leaf for _, leaf in node.leaves()] if isinstance(node, Branch) else [node]
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    dtypes = sorted({tensor.dtype for tensor in tensors})
    return {"tensors": len(tensors), "bytes": sum(tensor.size for tensor in tensors), "dtypes": dtypes}


def _as_json(node: Node) -> dict[str, Any]:
    if isinstance(node, Tensor):
        return {"kind": "tensor", "dtype": node.dtype, "shape": list(node.shape), "bytes": node.size}
    if isinstance(node, Unsupported):
        return {"kind": "unsupported", "what": node.what}
    if isinstance(node, Plain):
        return {"kind": "value", "type": node.kind}
    return {"kind": node.kind, **_totals(node), "keys": {key: _as_json(child) for key, child in node.children.items()}}


def _summary(node: Node) -> str:
    if isinstance(node, Tensor):
        return f"{node.dtype} {list(node.shape)}, {format_size(node.size)}"
    if isinstance(node, Unsupported):
        return f"{node.what}: cannot be converted"
    if isinstance(node, Plain):
        return f"({node.kind})"
    count, size, dtypes = _totals(node).values()
    return f"{counted(count, 'tensor')}, {format_size(size)}, {' '.join(dtypes)}".removesuffix(", ")


def _rows(branch: Branch, depth: int) -> Iterator[tuple[str, str]]:
    """Every named container is shown, since it may be the one to select."""
    indent, listed = "  " * depth, 0
    for key, child in branch.children.items():
        named_container = isinstance(child, Branch) and not key.isdigit() and branch.kind != "optimizer"
        listed += not named_container
        if named_container or listed <= _MOST_SHOWN:
            yield indent + key, _summary(child)
            if isinstance(child, Branch) and (named_container or listed == 1):
                yield from _rows(child, depth + 1)
    if listed > _MOST_SHOWN:
        yield f"{indent}...", f"{listed - _MOST_SHOWN:,} more"


def _table(rows: Sequence[tuple[str, str]]) -> list[str]:
    width = min(max((len(key) for key, _ in rows), default=0), 80)
    return [f"{key:{width}}  {summary}" for key, summary in rows]

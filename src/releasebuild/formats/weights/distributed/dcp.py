"""`torch.distributed.checkpoint`: a pickled `.metadata` says where each piece lies, each a `torch.save`."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from releasebuild.formats.errors import COPY_AGAIN, FormatError
from releasebuild.formats.impostors import reject_placeholder_file
from releasebuild.formats.weights.distributed.pickled import counts, expect, field, fields, invalid, whole_tensor
from releasebuild.formats.weights.distributed.save import OTHER_SAVE, Paths, Save, Sharded, joined, missing, opened
from releasebuild.formats.weights.tensors.storage import read_exactly
from releasebuild.formats.weights.tensors.tensor import Piece, PieceError, Tensor, Weight
from releasebuild.formats.weights.torch import zip_directory
from releasebuild.formats.weights.torch.load import HEAD_SIZE, read_zip
from releasebuild.formats.weights.torch.rebuild import PickledTensor
from releasebuild.formats.weights.torch.tree import MAX_DEPTH, Branch, Keys, Leaf, Node, Plain, holds_moments
from releasebuild.formats.weights.torch.unpickle import Global, Placeholder, unpickle

METADATA = ".metadata"
METADATA_SCALE = 20
"""Times the limits of a checkpoint's pickle, since it has a record for each tensor on each rank."""

_SAVE_PLAINLY = "load it with torch.distributed.checkpoint, and save it again with a plain FileSystemWriter"


class _Chunk(NamedTuple):
    file: str
    start: int
    length: int
    corner: tuple[int, ...]
    shape: tuple[int, ...]


class _SavedValue(NamedTuple):
    leaf: Leaf
    chunks: list[_Chunk]


def read(save: Save, paths: Paths) -> Sharded:
    """A save without collectives has a metadata file for each rank."""
    entries: dict[Keys, _SavedValue] = {}
    for name in save.files:
        if name.endswith(METADATA):
            with opened(name, paths) as file:
                for keys, entry in _entries(_unpickle(file), save.folder):
                    if (known := entries.setdefault(keys, _SavedValue(entry.leaf, []))).leaf != entry.leaf:
                        raise FormatError(f"disagrees with {save.files[0]} on {'.'.join(keys)!r}", OTHER_SAVE)
                    known.chunks.extend(entry.chunks)
    _require_files(entries, save, paths)
    root = _nest([(keys, entry.leaf) for keys, entry in entries.items()])
    if not isinstance(root, Branch):
        raise FormatError("is an empty checkpoint: it holds no tensors")
    return Sharded(root, partial(_weights, entries, paths))


def _unpickle(file: BinaryIO) -> object:
    def refuse(_: object) -> object:
        raise invalid("pickle")

    reject_placeholder_file(file.read(HEAD_SIZE))
    file.seek(0)
    return unpickle(file, {Global("torch", "Size"): lambda args: args[0]}, refuse, METADATA_SCALE)


def _entries(metadata: object, folder: str) -> Iterator[tuple[Keys, _SavedValue]]:
    places = {}
    for key, place in field(metadata, "storage_data", dict).items():
        index = expect(key, Placeholder, "storage_data").args
        places[field(index, "fqn", str), counts(fields(index).get("offset") or (), "offset")] = place
    key_paths, seen = fields(fields(metadata).get("planner_data")), set()
    for name, record in field(metadata, "state_dict_metadata", dict).items():
        keys = _keys(key_paths.get(expect(name, str, "tensor name"), [name]))
        if keys in seen:
            raise FormatError(f"has two values under the keys {list(keys)}")
        seen.add(keys)
        leaf, chunks = _leaf(record), []
        for chunk in field(record, "chunks", list) if isinstance(leaf, Tensor) else ():
            corner, shape = (counts(fields(chunk).get(key), key) for key in ("offsets", "sizes"))
            if place := places.pop((name, corner), None) if 0 not in shape else None:
                chunks.append(_chunk(place, folder, corner, shape))
        yield keys, _SavedValue(leaf, chunks)


def _keys(path: Any) -> Keys:
    if type(path) not in (list, tuple) or not 0 < len(path) <= MAX_DEPTH or {*map(type, path)} - {str, int}:
        raise invalid("planner_data")
    return tuple(map(str, path))


def _leaf(record: object) -> Leaf:
    if expect(record, Placeholder, "state_dict_metadata").kind == "BytesStorageMetadata":
        return Plain("object")
    state = field(record, "properties", Placeholder).state
    name = expect(state[0] if type(state) is tuple and state else fields(state).get("dtype"), Global, "dtype").name
    return whole_tensor(name, fields(record).get("size"))


def _chunk(place: object, folder: str, corner: tuple[int, ...], shape: tuple[int, ...]) -> _Chunk:
    if fields(place).get("transform_descriptors"):
        raise FormatError("describes pieces that an extension has compressed or transformed", _SAVE_PLAINLY)
    start, length = counts([fields(place).get("offset"), fields(place).get("length")], "offset and length")
    return _Chunk(posixpath.join(folder, field(place, "relative_path", str)), start, length, corner, shape)


def _require_files(entries: dict[Keys, _SavedValue], save: Save, paths: Paths) -> None:
    ends: defaultdict[str, int] = defaultdict(int)
    for entry in entries.values():
        for chunk in entry.chunks:
            ends[chunk.file] = max(ends[chunk.file], chunk.start + chunk.length)
    if absent := sorted(ends.keys() - set(save.files)):
        raise missing(map(posixpath.basename, absent), len(absent))
    for name, end in ends.items():
        if (size := os.path.getsize(paths[name])) < end:
            raise PieceError(f"is truncated: it has {size:,} bytes, and needs at least {end:,}", COPY_AGAIN, name)


def _nest(leaves: list[tuple[Keys, Leaf]]) -> Node:
    if all(isinstance(leaf, Plain) for _, leaf in leaves):
        return Plain("dict")
    below = defaultdict(list)
    for keys, leaf in leaves:
        if not keys:
            raise invalid("planner_data")
        below[keys[0]].append((keys[1:], leaf))
    children = {key: _nest(inner) if inner[0][0] or inner[1:] else inner[0][1] for key, inner in below.items()}
    # An optimizer's state is keyed by the names of the parameters, and is one place to choose, not one for each.
    is_state = all(_is_parameter_state(child) for child in children.values())
    return Branch("optimizer" if is_state else "mapping", children)


def _is_parameter_state(node: Node) -> bool:
    inner = node.children.items() if isinstance(node, Branch) else ()
    return any(holds_moments(key, leaf) for key, leaf in inner if isinstance(leaf, Tensor))


def _weights(entries: dict[Keys, _SavedValue], paths: Paths, wanted: Collection[Keys]) -> dict[Keys, Weight]:
    wholes = {keys: leaf for keys in wanted if isinstance(leaf := entries[keys].leaf, Tensor)}
    by_file, pieces = defaultdict(list), defaultdict(list)
    for keys in wholes:
        for chunk in entries[keys].chunks:
            by_file[chunk.file].append((keys, chunk))
    for name, chunks in by_file.items():
        with opened(name, paths) as file:
            for keys, chunk in chunks:
                tensor = _read_chunk(file, chunk)
                if (tensor.dtype, tensor.shape) != (wholes[keys].dtype, chunk.shape):
                    raise FormatError(f"has another piece of {'.'.join(keys)!r} than the metadata says", OTHER_SAVE)
                pieces[keys].append(Piece(name, tensor, chunk.corner))
    return {keys: joined(".".join(keys), whole, pieces[keys]) for keys, whole in wholes.items()}


def _read_chunk(file: BinaryIO, chunk: _Chunk) -> Tensor:
    if read_exactly(file.fileno(), chunk.start, len(zip_directory.MAGIC)) != zip_directory.MAGIC:
        hint = f"{OTHER_SAVE}. If it was saved in another serialization_format, {_SAVE_PLAINLY}"
        raise FormatError(f"has no tensor at byte {chunk.start:,}, where the metadata has one", hint)
    contents = read_zip(file, chunk.length, chunk.start)
    return contents.locate(expect(contents.value, PickledTensor, f"tensor at byte {chunk.start:,}"))

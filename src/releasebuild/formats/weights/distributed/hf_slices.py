"""torch's `HuggingFaceStorageWriter`: safetensors files of slices, whose metadata says where each slice starts."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import islice, product

from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.distributed.pickled import counts, fields, invalid
from releasebuild.formats.weights.distributed.save import Paths, Save, Sharded, joined, missing, opened
from releasebuild.formats.weights.safetensors import Header, read_header
from releasebuild.formats.weights.tensors.tensor import Piece, Tensor
from releasebuild.formats.weights.torch.tree import Branch, Node

KEY = "DCP_SHARDING_INFO"
RANK_FILE = re.compile(r"shard-(\d{5})-model-(\d{5})-of-(\d{5})\.safetensors")
"""The rank and the part both count from 1."""
CONSOLIDATED_FROM = "sharded"
"""The subfolder in which the slices stay behind once torch has joined them."""

_MISSING_HINT = "the file of a rank may be missing, or come from another save"


def is_rank_slice(header: Header, name: str = "") -> bool:
    """Whether the file holds parts of tensors. The first rank's start at 0, so only the file's name tells."""
    offsets = (fields(place).get("saved_offsets") for place in _places(header).values())
    is_named = KEY in header.metadata and RANK_FILE.fullmatch(posixpath.basename(name))
    return bool(is_named) or any(type(at) is list and any(at) for at in offsets)


def _places(header: Header) -> Mapping[str, object]:
    try:
        return fields(json.loads(header.metadata.get(KEY, "{}")))
    except (ValueError, RecursionError):
        return {}


def read(save: Save, paths: Paths) -> Sharded:
    """No file states a tensor's whole shape. It is taken to end where its last slice does."""
    _require_files(save)
    pieces = defaultdict(list)
    for file_name in save.files:
        with opened(file_name, paths) as file:
            header = read_header(file)
            places = _places(header)
            for name, tensor in header.tensors.items():
                if len(corner := counts(fields(places.get(name)).get("saved_offsets"), KEY)) != len(tensor.shape):
                    raise invalid(KEY)
                pieces[name].append(Piece(file_name, tensor, corner))
    wholes: dict[str, Node] = {}
    weights = {}
    for name in sorted(pieces):
        ends = ([end for _, end in piece.box] for piece in pieces[name])
        wholes[name] = whole = Tensor.without_storage(
            pieces[name][0].tensor.dtype, tuple(map(max, zip(*ends, strict=False)))
        )
        weights[name] = joined(name, whole, pieces[name], _MISSING_HINT)
    return Sharded(Branch("mapping", wholes), lambda wanted: {keys: weights[keys[0]] for keys in wanted})


def _require_files(save: Save) -> None:
    """Every rank has a file for every part. Nothing else would show that the last slices of a tensor are missing."""
    matches = filter(None, (RANK_FILE.fullmatch(posixpath.basename(name)) for name in save.files))
    if not (present := {(int(match[1]), int(match[2]), int(match[3])) for match in matches}):
        return
    ranks, _, parts = map(max, zip(*present, strict=True))
    if ranks == 1:
        hint = "copy the other ranks' files too. If there was only one rank, rename its file to model.safetensors"
        raise FormatError("holds the slices of the first rank, and no other rank's file is beside it", hint)
    wanted = product(range(1, ranks + 1), range(1, parts + 1), [parts])
    if absent := list(islice((numbers for numbers in wanted if numbers not in present), 5)):
        names = ("shard-{:05}-model-{:05}-of-{:05}.safetensors".format(*numbers) for numbers in absent)
        raise missing(names, max(ranks * parts - len(present), len(absent)))

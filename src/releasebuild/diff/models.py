"""Reads the tensors of a model: from a folder or a checkpoint, or as digests from a `reshard_manifest.json`."""

from __future__ import annotations

import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple, cast

from releasebuild.api.errors import StepError, blame
from releasebuild.checkpoints.checkpoint import SourceFormat
from releasebuild.checkpoints.discovery import Source
from releasebuild.checkpoints.reading import LazyTensor, find_checkpoints, open_checkpoint
from releasebuild.conventions.weight_files import (
    MANIFEST_STEM,
    OTHER_SUFFIXES,
    SAFETENSORS,
    CheckpointName,
    WeightsName,
    parse_name,
)
from releasebuild.diff.contents import Contents
from releasebuild.diff.records import BLANK, File, Listing, ReleaseRecord, list_in, read_file
from releasebuild.formats.errors import FormatError
from releasebuild.formats.text.decoding import decode_text
from releasebuild.formats.text.strict_json import parse_object
from releasebuild.formats.weights.distributed.dcp import METADATA
from releasebuild.formats.weights.safetensors import MAX_HEADER_SIZE, looks_like_safetensors, read_header
from releasebuild.formats.weights.tensors.storage import read_range
from releasebuild.formats.weights.torch.load import HEAD_SIZE, looks_like_torch

_MANIFEST = f"{MANIFEST_STEM}.json"


class Recorded(NamedTuple):
    """A tensor in a manifest. That has no shapes, and only the dtypes of what was cast, but the shards' headers do."""

    sha256: str
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    cast_from: str | None = None


Tensors = Mapping[str, LazyTensor | Recorded]


class Model(NamedTuple):
    checkpoints: Mapping[str, Tensors]
    """By their folder and stem, which no sharding or format changes."""
    files: ReleaseRecord | None = None
    """What a folder's checksum list, or the manifest, says of the release's files."""
    sources: object = None
    """The digests of the files that it was converted from, if a manifest has them."""


def is_model(path: str) -> bool:
    if not os.path.isfile(path):  # a pipe cannot be read twice
        return os.path.isdir(path) and bool(find_checkpoints(path) or os.path.isfile(os.path.join(path, _MANIFEST)))
    with open(path, "rb") as file:
        head = file.read(HEAD_SIZE)
    weights = looks_like_torch(head) or looks_like_safetensors(head) or parse_name(path) or path.endswith(METADATA)
    return bool(weights) or _is_manifest(path)


def read_model(path: str, select: str | None) -> Model:
    if os.path.isfile(path) and _is_manifest(path):
        return _read_manifest(path)
    if (name := parse_name(path)) and name.suffix in OTHER_SUFFIXES and os.path.isfile(path):
        hint = "give the folders of the two releases, to compare their files"
        raise StepError(f"diff cannot compare the tensors of .{name.suffix} files", file=path, hint=hint)
    if not (found := find_checkpoints(path)):
        return _read_manifest(os.path.join(path, _MANIFEST))
    checkpoints = {}
    for source_format, source in found:
        naming = source.naming
        label = naming.path(".".join(filter(None, [naming.loader_prefix or naming.stem, naming.variant])))
        if label in checkpoints:
            raise StepError("holds several checkpoints of one model", file=path, hint="name the folder or file of one")
        checkpoints[label] = open_quietly(source_format, source, select)
    listed = list_in(path) if os.path.isdir(path) else None
    return Model(checkpoints, read_file(listed) if listed else None)


def weights_that_differ(old: Contents, new: Contents) -> tuple[Model, Model, int]:
    """The tensors of the safetensors files that differ, and the number of equal files whose tensors are left out.

    Manifests spare reading the files, and have the tensors of the equal shards too.
    """
    digests = [{name: file.sha256 for name, file in side.files.items()} for side in (old, new)]
    checkpoints: tuple[dict[str, Tensors], dict[str, Tensors]] = {}, {}
    left_out = 0
    for label, shards in _shards_by_checkpoint(old, new).items():
        differing = [name for name in shards if digests[0].get(name) != digests[1].get(name)]
        stated = [_stated_tensors(side, differing) for side in (old, new) if differing]
        if stated and all(stated):
            checkpoints[0][label], checkpoints[1][label] = cast(list[Tensors], stated)
            continue
        left_out += len(shards) - len(differing)
        if differing:
            checkpoints[0][label], checkpoints[1][label] = _read_tensors(old, differing), _read_tensors(new, differing)
    return Model(checkpoints[0]), Model(checkpoints[1]), left_out


def _shards_by_checkpoint(*sides: Contents) -> dict[str, list[str]]:
    """A checkpoint that is alone in its folder goes by the folder's name, since its own may hold the version."""
    crowded, unreadable = set[str](), set[str]()
    namings: dict[str, CheckpointName] = {}
    for side in sides:
        weights = {name: parsed for name in side.files if (parsed := parse_name(name)) and not parsed.is_index}
        own = {name: parsed.naming for name, parsed in weights.items() if parsed.suffix == SAFETENSORS}
        counts = Counter(naming.folder for naming in set(own.values()))
        crowded |= {folder for folder, count in counts.items() if count > 1}
        # Where one side has its weights in another format, the tensors of the other would all seem to be new.
        unreadable |= {parsed.naming.folder for parsed in weights.values()}.difference(counts)
        namings |= own
    shards = defaultdict(list)
    for name, naming in sorted(namings.items()):
        if naming.folder not in unreadable:
            shards[naming.path(naming.label) if naming.folder in crowded else naming.folder or "model"].append(name)
    return shards


def _stated_tensors(side: Contents, shards: Sequence[str]) -> Tensors | None:
    """Those of the checkpoint's manifest, if that describes these very shards."""
    naming = cast(WeightsName, parse_name(shards[0])).naming
    if (name := naming.path(naming.manifest_name)) not in side.files:
        return None
    model = _read_manifest(side.input(name).location)
    stated = {file.sha256 for file in cast(Listing, model.files).values()}
    is_fresh = all(side.files[shard].sha256 in stated for shard in shards if shard in side.files)
    return model.checkpoints["model"] if is_fresh else None


def _read_tensors(side: Contents, shards: Sequence[str]) -> Tensors:
    tensors = {}
    for name in filter(side.files.__contains__, shards):
        with blame(name, FormatError), side.borrowed(name) as shard, shard.open() as file:
            for key, tensor in read_header(file).tensors.items():
                digest = digest_of(read_range(file.fileno(), tensor.storage.offset + tensor.start, tensor.size))
                tensors[key] = Recorded(digest, tensor.dtype, tensor.shape)
    return tensors


def digest_of(chunks: Iterable[bytes]) -> str:
    digest = sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def open_quietly(source_format: SourceFormat, source: Source, select: str | None) -> Tensors:
    """`select` is for the side that needs it, so that a training checkpoint can be compared with its release."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they are advice on converting it
        if select is not None:
            with suppress(FormatError):
                return open_checkpoint(source_format, source, None)
        return open_checkpoint(source_format, source, select)


def _is_manifest(path: str) -> bool:
    """Its first key, as it is written, or else its name."""
    with open(path, "rb") as file:
        start = file.read(HEAD_SIZE).translate(None, BLANK)
    return start.startswith((b'{"spec":', b'{"dropped":')) or os.path.basename(path).startswith(MANIFEST_STEM)


def _read_manifest(path: str) -> Model:
    with open(path, "rb") as file, blame(path, FormatError):
        manifest = parse_object(decode_text(file.read(MAX_HEADER_SIZE)), "it")
        if type(digests := manifest.get("tensor_sha256")) is not dict:
            raise FormatError("is not a reshard manifest: it has no tensor_sha256")
        tensors = {name: Recorded(str(digest)) for name, digest in digests.items()}
        shards, others = (
            _rows(manifest, key, name=str, sha256=str, bytes=int) for key in ("output_shards", "small_files")
        )
        for row in _rows(manifest, "cast", **dict.fromkeys(["name", "from", "to"], str)):
            if row["name"] in tensors:
                tensors[row["name"]] = tensors[row["name"]]._replace(dtype=row["to"], cast_from=row["from"])
    for shard in shards:
        location = os.path.join(os.path.dirname(path), shard["name"])
        with suppress(OSError, ValueError):  # without it, the digests are still compared
            if os.path.isfile(location) and os.path.getsize(location) == shard["bytes"]:
                with open(location, "rb") as file:
                    held = read_header(file).tensors
                for name in held.keys() & tensors.keys():
                    tensors[name] = tensors[name]._replace(dtype=held[name].dtype, shape=held[name].shape)
    files = {row["name"]: File(row["sha256"], row["bytes"]) for row in (*shards, *others)}
    return Model({"model": tensors}, files, manifest.get("source_file_sha256"))


def _rows(manifest: Mapping[str, Any], key: str, **kinds: type) -> list[dict[str, Any]]:
    rows = manifest.get(key, [])
    if type(rows) is not list or not all(
        type(row) is dict and type(row.get(name)) is kind for row in rows for name, kind in kinds.items()
    ):
        raise FormatError(f"is not a reshard manifest: its {key} is not a list of {', '.join(kinds)}")
    return rows

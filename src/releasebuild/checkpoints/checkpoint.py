"""A checkpoint whose headers are read and agree with its index."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import releasebuild.api as rb
from releasebuild.checkpoints.discovery import Files, Source, find_safetensors
from releasebuild.conventions.training_state import TRAINING_STATE
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.safetensors import Header, read_header
from releasebuild.formats.weights.tensors.tensor import Weight
from releasebuild.formats.weights.torch.tree import Node

Select: TypeAlias = str | Sequence[str] | None

_ABOUT_ONE_FILE = re.compile(
    r"shard|hash|checksum|sha\d|md5|crc|offset|(\b|_)(part|size|bytes|count|tensors?|date|time|timestamp|created)(\b|_)",
    re.IGNORECASE,
)
"""Keys of metadata that rightly differ between shards, such as `DCP_SHARDING_INFO`. No value is true of a new one."""


@dataclass(frozen=True)
class Checkpoint:
    source: Source
    weights: Mapping[str, Weight]
    """In the source's order."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    dropped: Sequence[str] = ()
    tied: Mapping[str, str] = field(default_factory=dict)
    """From each name that is left out to the name that holds the same values."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """From each new name to the one in the source."""
    cast: Mapping[str, str] = field(default_factory=dict)
    """From the name of each tensor that is cast to the dtype that it had."""
    refused: Mapping[str, rb.StepError] = field(default_factory=dict)
    """Why each of these names cannot be written, which matters unless it is dropped."""
    nested: Mapping[str, str] = field(default_factory=dict)
    """From each name that was joined from several keys to the first of them."""
    config_changes: Mapping[str, object] = field(default_factory=dict)
    """What the language model's config must state, to describe these weights."""
    oddities: Sequence[str] = ()
    """What its file says that is wrong, and does no harm to the weights."""

    @property
    def size(self) -> int:
        return sum(weight.size for weight in self.weights.values())

    def warnings(self) -> Iterator[tuple[str, str | None]]:
        """Messages about its file, with their hints."""
        yield from ((oddity, None) for oddity in self.oddities)
        dropped = set(self.dropped)
        if nested := [key for name, key in self.nested.items() if name not in dropped]:
            hint = "if the model has other names, select the inner mapping"
            yield f"has tensors nested below {nested[0]!r}, so their keys are joined with dots", hint


class SourceFormat(NamedTuple):
    name: str
    find: Callable[[Files], list[Source]]
    load: Callable[[Source, Select], Checkpoint]
    hint: str
    """For inputs that hold no such checkpoint."""
    read_tree: Callable[[Source], Node | None] = lambda source: None
    """All that a checkpoint holds, if the format can nest it."""
    resumable: bool = False
    """Whether it is what a trainer saves in order to resume, so that it is looked for in training state too."""
    lists_stripped: bool = True
    """Whether `strip_prefix` alone counts as renaming. Where it never has, manifests must keep their bytes."""
    rearrange: Callable[[rb.Context, Files], Files] = lambda ctx, files: files
    """Leaves out or moves files before checkpoints are looked for."""
    validate: Callable[[Files, Sequence[Source]], None] = lambda files, picked: None
    """Sees all files and the picked checkpoints, if any, and raises for what must not be read as this format."""

    def sources_in(self, files: Files) -> list[Source]:
        state = rb.Patterns(() if self.resumable else TRAINING_STATE)
        return self.find({name: file for name, file in files.items() if not state.matches(name)})


def _load(source: Source, select: Select) -> Checkpoint:
    headers = {}
    weights: dict[str, Weight] = {}
    for shard, file in source.shards.items():
        with rb.blame(file, FormatError), file.open() as stream:
            headers[shard] = read_header(stream)
        weights |= {name: Weight.whole(shard, tensor) for name, tensor in headers[shard].tensors.items()}
    check_index(source, {shard: header.tensors for shard, header in headers.items()})
    if not weights:
        raise rb.StepError("is an empty checkpoint: it holds no tensors", file=source.file)
    size, oddities = sum(weight.size for weight in weights.values()), []
    if source.index and (stated := source.index.metadata.get("total_size", size)) != size:
        oddities.append(f"states a total_size of {stated!r:.40}, but its tensors take {size} bytes")
    return Checkpoint(source, weights, _merge_metadata(source, headers), oddities=oddities)


def check_index(source: Source, held: Mapping[str, Collection[str]]) -> None:
    if source.index:
        with rb.blame(source.file, FormatError):
            source.index.check_against(held)


def _merge_metadata(source: Source, headers: Mapping[str, Header]) -> dict[str, str]:
    merged: dict[str, tuple[str, str]] = {}
    differing = set()
    for shard, header in headers.items():
        for key, value in header.metadata.items():
            first_value, first_shard = merged.setdefault(key, (value, shard))
            if value != first_value and _ABOUT_ONE_FILE.search(key):
                differing.add(key)
            elif value != first_value:
                conflict = f"{key!r} is {value!r:.80} here and {first_value!r:.80} there"
                message = f"its metadata conflicts with that of {first_shard}: {conflict}"
                raise rb.StepError(message, file=source.shards[shard], hint="the shards may come from different saves")
    return {key: value for key, (value, _) in merged.items() if key not in differing}


_HINT = "give it a .safetensors file or a folder with one; PyTorch files need torch-zip-convert"
SAFETENSORS_FORMAT = SourceFormat("safetensors", find_safetensors, _load, _HINT)

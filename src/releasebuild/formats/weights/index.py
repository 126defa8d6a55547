"""The JSON index of a sharded checkpoint, the same for safetensors and PyTorch shards."""

import posixpath
from collections.abc import Collection, Mapping
from typing import Any, BinaryIO, NamedTuple

from releasebuild.formats.errors import FormatError
from releasebuild.formats.impostors import HEAD_SIZE, reject_placeholder_file
from releasebuild.formats.text.decoding import decode_text
from releasebuild.formats.text.strict_json import parse_object

MAX_INDEX_SIZE = 100_000_000


class WeightIndex(NamedTuple):
    weight_map: dict[str, str]
    """From each tensor to its shard's path, relative to the index's folder."""
    metadata: dict[str, Any]
    extra: dict[str, Any]
    """The other top-level keys."""

    @property
    def shards(self) -> list[str]:
        return sorted(set(self.weight_map.values()))

    def check_against(self, held: Mapping[str, Collection[str]]) -> None:
        """Raise unless the names that each shard holds are exactly those that the index gives it."""
        holder: dict[str, str] = {}
        for shard, names in held.items():
            for name in names:
                if holder.setdefault(name, shard) != shard:
                    raise FormatError(f"tensor {name!r} is in two shards: {holder[name]} and {shard}")
        if absent := [name for name, shard in self.weight_map.items() if holder.get(name) != shard]:
            name = absent[0]
            found = f"it is in {holder[name]}" if name in holder else "no shard holds it"
            raise FormatError(f"places tensor {name!r} in {self.weight_map[name]}, but {found}{_more(absent)}")
        if unlisted := [name for name in holder if name not in self.weight_map]:
            name = unlisted[0]
            raise FormatError(f"does not list tensor {name!r}, which {holder[name]} holds{_more(unlisted)}")


def read_index(file: BinaryIO) -> WeightIndex:
    reject_placeholder_file(file.read(HEAD_SIZE))
    if file.seek(0, 2) > MAX_INDEX_SIZE:
        raise FormatError(f"exceeds the limit of {MAX_INDEX_SIZE:,} bytes for an index")
    file.seek(0)
    document = parse_object(decode_text(file.read()), "the index")
    weight_map, metadata = document.pop("weight_map", None), document.pop("metadata", None) or {}
    if not isinstance(weight_map, dict) or not all(isinstance(shard, str) for shard in weight_map.values()):
        raise FormatError("has no weight_map from tensor names to shard files")
    if not weight_map:
        raise FormatError("is empty: its weight_map lists no tensors")
    if not isinstance(metadata, dict):
        raise FormatError("its metadata is not a JSON object")
    paths = {shard: _inside_folder(shard) for shard in dict.fromkeys(weight_map.values())}
    return WeightIndex({name: paths[shard] for name, shard in weight_map.items()}, metadata, document)


def _inside_folder(shard: str) -> str:
    path = posixpath.normpath(shard.replace("\\", "/"))
    if path.partition("/")[0] in ("", ".", "..") or path[1:3] == ":/":
        raise FormatError(f"names the shard {shard!r}, which is outside its folder")
    if not path.isprintable():
        raise FormatError(f"names the shard {shard!r}, which is not a file name")
    return path


def _more(names: Collection[str]) -> str:
    return f" (and {len(names) - 1:,} more like it)" if len(names) > 1 else ""

"""What the files of a checkpoint are called and which tensors each holds, decided before any is written."""

import json
import posixpath
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.checkpoints.checkpoint import Checkpoint
from releasebuild.checkpoints.config import named_weights
from releasebuild.checkpoints.discovery import Files, Source
from releasebuild.checkpoints.shards import ShardItem
from releasebuild.conventions.tensor_names import PRECISIONS
from releasebuild.conventions.weight_files import MANIFEST_STEM, SINGLE_FILES, CheckpointName, OutputNames
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.safetensors import MAX_HEADER_SIZE, HeaderEntry, data_order, encode_header
from releasebuild.formats.weights.tensors.tensor import Weight
from releasebuild.formats.weights.torch.load import check_expansion

MAX_SHARDS = 99_999
_NAMED_IN_CONFIG = re.compile(r"(.+)\.safetensors(\.index\.json)?")


class PlannedShard(NamedTuple):
    name: str
    tensors: Sequence[str]
    size: int


@dataclass(frozen=True)
class ShardPlan:
    checkpoint: Checkpoint
    naming: CheckpointName
    manifest: str
    metadata: Mapping[str, str]
    shards: Sequence[PlannedShard]
    indexed: bool
    options: Mapping[str, Any]
    origins: Files
    """The inputs that the manifest names as its source."""

    @property
    def paths(self) -> list[str]:
        """Of every file that is written for it, from the output folder."""
        names = [shard.name for shard in self.shards] + [self.naming.index_name] * self.indexed
        return [self.naming.path(name) for name in (*names, self.manifest)]


def choose_targets(ctx: rb.Context, picked: Sequence[Source], files: Files) -> list[OutputNames]:
    named = named_weights(files)
    targets = [_target(ctx, source, picked, _name_in_config(source, picked, files, named)) for source in picked]
    neighbours: defaultdict[str, list[int]] = defaultdict(list)
    for position, target in enumerate(targets):
        neighbours[target.naming.path(target.manifest)].append(position)
    for manifest, positions in neighbours.items():
        pairs = [(picked[position], targets[position].naming.stem) for position in positions]
        # Loaders tell their own files apart, but any other would pass for the folder's model.
        wanted = {stem for source, stem in pairs if source.naming.loader_prefix or source.name in named}
        if len(pairs) > max(len(wanted), 1):
            names = listing([source.file.spelled for source, _ in pairs], 20)
            message = f"{len(pairs)} checkpoints would get the same name, that of {manifest}: {names}"
            raise rb.StepError(message, hint="pick one with source, or leave the others out with exclude")
        for position in sorted(positions, key=lambda position: targets[position].naming.stem != "model")[1:]:
            naming = targets[position].naming
            own_manifest = naming.manifest_name.replace(MANIFEST_STEM, f"{MANIFEST_STEM}.{naming.stem}", 1)
            targets[position] = targets[position]._replace(manifest=own_manifest)
    for source, (naming, *_) in zip(picked, targets, strict=True):
        if naming != source.naming:
            ctx.info(f"{source.label} gets another name: the file {source.naming.label} becomes {naming.label}")
    return [target._replace(manifest=ctx.options.get("manifest", target.manifest)) for target in targets]


def _name_in_config(source: Source, picked: Sequence[Source], files: Files, named: Set[str]) -> str | None:
    """A config may name this checkpoint, or a file that is yet to be written where this is the only one."""
    alone = sum(other.naming.folder == source.naming.folder for other in picked) == 1
    for path in sorted(named):
        folder, name = posixpath.split(path)
        if path == source.name or (alone and folder == source.naming.folder and path not in files):
            return name
    return None


def _target(ctx: rb.Context, source: Source, picked: Sequence[Source], name_in_config: str | None) -> OutputNames:
    if name_in_config and (match := _NAMED_IN_CONFIG.fullmatch(name_in_config)):
        naming = CheckpointName(source.naming.folder, match[1], None)
        if ctx.options.get("prefix", naming.stem) != naming.stem:
            message = f"must be written as {name_in_config}, which transformers_weights in config.json names"
            raise rb.StepError(message, file=source.file, hint="leave prefix out, or change the config")
        return OutputNames(naming, naming.manifest_name, None if match[2] else "transformers", indexed=bool(match[2]))
    stem = ctx.options.get("prefix") or source.naming.loader_prefix or "model"
    variant = source.naming.variant
    if "dtype" in ctx.options and (variant or "").lower() in PRECISIONS:  # it must stay true after the cast
        variant = PRECISIONS[ctx.options["dtype"].lower()].variant
    naming = CheckpointName(source.naming.folder, stem, ctx.options.get("variant", variant) or None)
    loader = SINGLE_FILES.get(stem)
    if loader and naming.variant and sum(other.naming[:2] == source.naming[:2] for other in picked) == 1:
        ctx.info(f"{source.label} gets no variant in its name, since {loader} looks for none")
        naming = naming._replace(variant=None)
    return OutputNames(naming, naming.manifest_name, loader)


def plan_shards(ctx: rb.Context, checkpoint: Checkpoint, target: OutputNames, options: Mapping[str, Any]) -> ShardPlan:
    with rb.blame(checkpoint.source.file, FormatError):
        tensors = [piece.tensor for weight in checkpoint.weights.values() for piece in weight.pieces]
        check_expansion(tensors, sum(file.size for file in checkpoint.source.shards.values()))
    naming, limit = target.naming, options["max_shard_size"]
    metadata = {"format": "pt", **checkpoint.metadata}
    names = list(checkpoint.weights)
    entries = [HeaderEntry.of(name, weight) for name, weight in checkpoint.weights.items()]
    groups = [(names[span], size) for span, size in split(entries, metadata, limit)]
    indexed = len(groups) > 1 or options["always_index"] or target.indexed
    if indexed and target.one_file_for:
        raise rb.StepError(
            f"must stay one file: {target.one_file_for} looks for {naming.shard_names(1, numbered=False)[0]}, "
            "and cannot load it if it is sharded or has an index",
            file=checkpoint.source.file,
            hint=f"leave always_index off, and set max_shard_size to at least {_file_size(entries, metadata)}",
        )
    if oversize := {tensors[0]: size for tensors, size in groups if size > limit}:
        _report_oversize(ctx, checkpoint.source, options, oversize)
    if len(groups) > MAX_SHARDS:
        raise rb.StepError(f"would exceed the limit of {MAX_SHARDS:,} shards", file=checkpoint.source.file)
    file_names = naming.shard_names(len(groups), numbered=indexed)
    shards = [PlannedShard(name, *group) for name, group in zip(file_names, groups, strict=True)]
    return ShardPlan(checkpoint, naming, target.manifest, metadata, shards, indexed, options, checkpoint.source.files)


def shard_items(plan: ShardPlan) -> Iterator[ShardItem]:
    files = plan.checkpoint.source.files
    checked: set[tuple[str, int]] = set()
    for shard in plan.shards:
        weights = {name: _checked_once(plan.checkpoint.weights[name], checked) for name in shard.tensors}
        yield ShardItem(
            path=plan.naming.path(shard.name),
            metadata=plan.metadata,
            files={name: files[name] for weight in weights.values() for name in weight.files},
            tensors=json.dumps(sorted(weights.items(), key=lambda row: data_order(row[1].dtype))),
            verify=plan.options["verify"],
        )


def _checked_once(weight: Weight, checked: set[tuple[str, int]]) -> Weight:
    """Only the first view of a storage checks its CRC, or a model in one flat buffer is read once per shard."""
    pieces = []
    for piece in weight.pieces:
        storage = piece.tensor.storage
        if (piece.file, storage.offset) in checked:
            piece = piece._replace(tensor=piece.tensor._replace(storage=storage._replace(crc=None)))
        elif storage.crc is not None:
            checked.add((piece.file, storage.offset))
        pieces.append(piece)
    return weight._replace(pieces=tuple(pieces))


def split(entries: Sequence[HeaderEntry], metadata: Mapping[str, str], limit: int) -> Iterator[tuple[slice, int]]:
    """Cut the entries into the longest runs whose files fit the limit, and yield each with its file's exact size.

    A tensor that fits no file is a run of its own. The size of a header depends on the digits of every offset in it,
    so running totals only narrow the search, and the few candidates that remain are laid out to be measured.
    """
    least = [0, *accumulate(len(entry.text) + entry.size for entry in entries)]
    start = 0
    while start < len(entries):
        longest = max(bisect_right(least, least[start] + limit) - 1 - start, 1)
        count, size = _longest_run(entries[start : start + longest], metadata, limit)
        yield slice(start, start + count), size
        start += count


def _longest_run(entries: Sequence[HeaderEntry], metadata: Mapping[str, str], limit: int) -> tuple[int, int]:
    def too_large(count: int) -> bool:
        header_size = len(encode_header(entries[:count], metadata))
        return header_size > MAX_HEADER_SIZE or header_size + sum(entry.size for entry in entries[:count]) > limit

    count = len(entries)
    if too_large(count):
        count = max(bisect_right(range(1, count), False, key=too_large), 1)
    return count, _file_size(entries[:count], metadata)


def _file_size(entries: Sequence[HeaderEntry], metadata: Mapping[str, str]) -> int:
    return len(encode_header(entries, metadata)) + sum(entry.size for entry in entries)


def _report_oversize(ctx: rb.Context, source: Source, options: Mapping[str, Any], sizes: Mapping[str, int]) -> None:
    largest = max(sizes, key=sizes.__getitem__)
    others = f", and {len(sizes) - 1:,} smaller ones do not fit either" if len(sizes) > 1 else ""
    problem = (
        f"tensor {largest!r} needs a file of {sizes[largest]} bytes ({rb.format_size(sizes[largest])}), "
        f"more than max_shard_size ({options['max_shard_size']}){others}"
    )
    if options["oversize"] == "refuse":
        hint = f'set max_shard_size to at least {sizes[largest]}, or oversize = "own-shard"'
        raise rb.StepError(problem, file=source.file, hint=hint)
    ctx.info(f"{source.label}: {problem}; such a tensor gets its own shard")

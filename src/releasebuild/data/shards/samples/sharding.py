"""Puts samples into splits and shards, and writes each shard."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, pairwise
from operator import itemgetter
from typing import TypedDict

import releasebuild.api as rb
from releasebuild.api.chunks import CHUNK_SIZE, chunks_of
from releasebuild.data.shards.packing import placement
from releasebuild.data.shards.packing.options import TAR_SHARD_SIZE
from releasebuild.data.shards.problems import Problem
from releasebuild.data.shards.samples.gathering import Sample
from releasebuild.formats.tar.contents import MAX_METADATA_SIZE, Ends
from releasebuild.formats.tar.writer import BLOCK, PADDING, ending, file_header

Splits = dict[str, list[Sample]]
FileInspector = Callable[[rb.InputFile, str, bytes], None]
"""Takes a file, its suffix in lower case, and its bytes or the `Ends` of a large one."""


def split_by_fractions(samples: Sequence[Sample], fractions: Mapping[str, float], seed: int) -> Splits:
    names, bounds = placement.split_bounds(fractions)
    splits: Splits = defaultdict(list)
    for sample in samples:
        drawn = placement.draw_group(seed, sample.group) if sample.group else placement.draw("split", seed, sample.key)
        splits[names[bisect_right(bounds, drawn)]].append(sample)
    return dict(sorted(splits.items()))


def split_by_folder(samples: Sequence[Sample], level: int | None, problems: list[Problem]) -> Splits:
    splits: Splits = defaultdict(list)
    for folder, inside in groupby(samples, key=lambda sample: sample.folder):
        if name := placement.split_of_folder(folder, level):
            splits[name] += inside
        else:
            message = "lies beside the folders of the splits"
            problems += [Problem(message, sample.spelled, placement.BESIDE_SPLITS) for sample in inside]
    problems += _divided_groups(splits)
    return dict(sorted(splits.items()))


def _divided_groups(splits: Splits) -> Iterator[Problem]:
    """The folders have decided, so `group` can only be checked."""
    first: dict[str, tuple[str, Sample]] = {}
    for name, samples in splits.items():
        for group, sample in {sample.group: sample for sample in samples if sample.group}.items():
            other_name, other = first.setdefault(group, (name, sample))
            if other_name != name:
                message = f"is in split {name}, but {other.spelled} of the same group, {group}, is in {other_name}"
                yield Problem(message, sample.spelled, "move one of them, or set splits to fractions")


def into_shards(ctx: rb.Context, split: str, samples: Sequence[Sample], size: int) -> list[list[Sample]]:
    seed = int(ctx.options["seed"])
    drawn = sorted(((placement.draw("shard", seed, sample.key), sample) for sample in samples), key=itemgetter(0))
    rank = partial(bisect_left, drawn, key=itemgetter(0))
    starts = placement.shard_starts(ctx, split, size, TAR_SHARD_SIZE, rank, "sample")
    return [[sample for _, sample in drawn[start:end]] for start, end in pairwise(starts)]


def packed_size(samples: Sequence[Sample]) -> int:
    """With a header for each member, and its padding."""
    sizes = [file.size for sample in samples for _, file in sample.files]
    sizes += [len(text) for sample in samples for text in sample.texts.values()]
    return sum((size + 2 * BLOCK - 1) & -BLOCK for size in sizes)


class ShardRequest(TypedDict):
    path: str
    names: list[str]
    contents: list[rb.InputFile | str]
    """For each name, a file or a text."""


def shard_request(path: str, samples: Sequence[Sample]) -> ShardRequest:
    request = ShardRequest(path=path, names=[], contents=[])
    for sample in samples:
        members: list[tuple[str, rb.InputFile | str]] = [*sample.files, *sample.texts.items()]
        for extension, content in sorted(members, key=itemgetter(0)):
            request["names"].append(f"{sample.key}.{extension}")
            request["contents"].append(content)
    return request


def shard_bytes(task: rb.Task, request: ShardRequest, inspect: FileInspector) -> Iterator[bytes]:
    """In pieces of about a megabyte: a write, with its hashing, costs more than a small file does."""
    pieces: list[bytes] = []
    offset = flushed = read = 0
    for name, content in zip(request["names"], request["contents"], strict=True):
        if isinstance(content, str):
            data = content.encode("utf-8", "backslashreplace")
            head = file_header(name, size := len(data))
            pieces += head, data, PADDING[size % BLOCK]
        else:
            head = file_header(name, size := content.size)
            if size <= MAX_METADATA_SIZE:
                data = task.read(content)
                pieces += head, data, PADDING[size % BLOCK]
                read += size
            else:
                yield b"".join([*pieces, head])
                ends = Ends()
                for chunk in chunks_of(task, content):
                    ends.add(chunk)
                    yield chunk
                pieces, data = [PADDING[size % BLOCK]], bytes(ends)
            inspect(content, name[name.rfind(".") + 1 :], data)
        offset += len(head) + size + -size % BLOCK
        if offset - flushed >= CHUNK_SIZE:
            yield b"".join(pieces)
            task.progress(read)
            pieces, flushed, read = [], offset, 0
    yield b"".join([*pieces, ending(offset)])
    task.progress(read)

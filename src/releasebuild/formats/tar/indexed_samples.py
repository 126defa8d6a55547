"""`IndexedSamples`: the samples of many shards, by position."""

from __future__ import annotations

import operator
import os
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from typing import BinaryIO, NamedTuple, SupportsIndex

from releasebuild.formats.compression.decompress import Codec
from releasebuild.formats.errors import FormatError
from releasebuild.formats.tar import native
from releasebuild.formats.tar.entry import Read, naming, read_content
from releasebuild.formats.tar.header import BLOCK, ZERO_BLOCK, padded
from releasebuild.formats.tar.native import NativeIndex, Stamp
from releasebuild.formats.tar.random_access import FileContent, reader_for
from releasebuild.formats.tar.sample_reader import Sample, Shard, locate
from releasebuild.formats.tar.samples import group, scan_samples
from releasebuild.formats.tar.scanner import Scanner, codec_of
from releasebuild.formats.tar.suffixes import stem_of, tar_suffix

_READERS_KEPT = 8
"""For each compressed shard, a reader holds a few megabytes that spare it from inflating the shard again."""


class IndexedSamples:
    """The samples of `read_samples` by position, over any number of shards: a map-style dataset for a DataLoader.

    `shards` are paths or a step's inputs, or one of them; a folder stands for the shards below it, sorted. A file is
    open only while it is read. It can be shared by threads, inherited through `fork` and pickled.
    """

    def __init__(self, shards: Shard | Iterable[Shard]) -> None:
        listed = shards if isinstance(shards, Iterable) and not isinstance(shards, str) else [shards]
        self._shards = [_Shard.open(*file) for shard in listed for file in _files_in(*locate(shard))]
        self._starts = list(accumulate((len(shard.starts) - 1 for shard in self._shards), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Sample]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: SupportsIndex) -> Sample:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"the shards have {len(self)} samples, so none is at index {position}")
        position %= len(self)
        number = bisect_right(self._starts, position) - 1
        return self._shards[number].sample(position - self._starts[number])


class _Shard(NamedTuple):
    path: str
    label: str
    codec: Codec | None
    members: NativeIndex
    """Those that belong to a sample."""
    starts: array[int]
    """Where each sample starts among them, and then their number."""

    @classmethod
    def open(cls, path: str, label: str) -> _Shard:
        with open(path, "rb") as file, naming(label):
            codec, stamp = codec_of(file.read(BLOCK)), Stamp.of(file)
            index = None if codec else _whole_index(path, file, stamp)
            file.seek(0)
            if index:
                samples = list(group(map(index.member, range(len(index))), lambda member: member))
            else:
                samples = list(scan_samples(Scanner(file), lambda member: member))
        members = NativeIndex.of(stamp, (member for _, sample in samples for member in sample.values()))
        starts = array("Q", accumulate((len(sample) for _, sample in samples), initial=0))
        return cls(path, label, codec, members, starts)

    def sample(self, number: int) -> Sample:
        read = _reader(self.path, self.members.stamp, self.codec)
        with naming(self.label):
            files = (self.members.confirm(read, at) for at in range(self.starts[number], self.starts[number + 1]))
            [(key, members)] = group(files, lambda member: read_content(read, member))
        return {"__key__": key, **members}


def _files_in(path: str, label: str) -> list[tuple[str, str]]:
    if not os.path.isdir(path):
        return [(path, label)]
    names = []
    for folder, folders, files in os.walk(path):
        folders[:] = [name for name in folders if name[0] != "."]
        names += [os.path.relpath(f"{folder}/{name}", path) for name in files if tar_suffix(name) and name[0] != "."]
    if not names:
        raise FormatError(f"{label}: holds no shards")
    return [(os.path.join(path, name), os.path.join(label, name)) for name in sorted(names)]


def _whole_index(path: str, shard: BinaryIO, stamp: Stamp) -> NativeIndex | None:
    """The index beside a plain shard, if it fits and leaves no gap: one made with `members` lists only some files."""
    for name in (stem_of(path) + native.STEM_SUFFIX, path + native.SUFFIX):
        with suppress(OSError, FormatError), open(name, "rb") as file:
            index = NativeIndex.read(file)
            ends = [0, *(start + padded(size) for start, size in zip(index.data_offsets, index.sizes, strict=True))]
            if index.stamp == stamp and ends[:-1] == list(index.offsets) and ends[-1] < stamp.size:
                shard.seek(ends[-1])
                if shard.read(2 * BLOCK) == 2 * ZERO_BLOCK:
                    return index
    return None


@lru_cache(maxsize=_READERS_KEPT)
def _reader(path: str, stamp: Stamp, codec: Codec | None) -> Read:
    """The stamp tells a shard from an earlier one at the same path."""
    return reader_for(FileContent(path), codec)

"""Chooses each sample's split and shard from a hash of its own name, so that other samples have no say."""

import posixpath
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from hashlib import blake2b
from itertools import accumulate, groupby
from operator import itemgetter

from releasebuild.data.shards.packing.samples import Sample
from releasebuild.data.splits.assignment import split_word
from releasebuild.formats.findings import Finding

DEFAULT_SPLIT = "train"

Splits = dict[str, list[Sample]]

_BITS = 64
_ALL_IN_ONE = "to put all in one split, set splits = { train = 1 }"


def _draw(purpose: str, seed: int, text: str) -> int:
    """A uniform number of `_BITS` bits. Released datasets depend on it, so it never changes."""
    data = f"{purpose}\0{seed}\0{text}".encode("utf-8", "surrogatepass")
    return int.from_bytes(blake2b(data, digest_size=_BITS // 8).digest(), "big")


def split_by_fractions(
    samples: Sequence[Sample], fractions: Mapping[str, float], seed: int
) -> tuple[Splits, list[Finding]]:
    names = sorted(name for name, fraction in fractions.items() if fraction)
    ends = list(accumulate(fractions[name] for name in names))
    bounds = [int(end / ends[-1] * 2**_BITS) for end in ends[:-1]]
    splits: Splits = {name: [] for name in names}
    for sample in samples:
        # `P01` and `p01` may be one patient, and if they are two, it does no harm to keep them together.
        drawn = _draw("split", seed, sample.group.casefold() if sample.group else sample.key)
        splits[names[bisect_right(bounds, drawn)]].append(sample)
    hint = "raise its fraction, or try another seed"
    findings = [Finding(f"no sample falls into split {name}", hint) for name in names if not splits[name]]
    return {name: members for name, members in splits.items() if members}, findings


def split_level(folders: Collection[str], *, classes: bool) -> int | None:
    """How deep the folders lie that are named like splits. A class's folder is none, though a class may be `train`."""
    paths = [(posixpath.dirname(folder) if classes else folder).split("/") for folder in folders]
    lone = None
    for depth in range(max(map(len, paths))):
        names = {path[depth].lower() for path in paths if len(path) > depth and path[depth]}
        named = [name for name in names if split_word(name)]
        plain = sum(split_word(name) == name for name in named)
        if named and (len(named) == len(names) or plain > 1 or (plain and 2 * len(named) >= len(names))):
            if len(names) > 1:
                return depth
            lone = depth if lone is None else lone
    return lone


def split_by_folder(samples: Sequence[Sample], level: int | None) -> tuple[Splits, list[Finding]]:
    if level is None:
        return {DEFAULT_SPLIT: list(samples)}, []
    splits: Splits = defaultdict(list)
    findings = []
    for folder, inside in groupby(samples, key=lambda sample: sample.folder):
        if parts := folder.split("/")[level:] if folder else []:
            splits[re.sub(r"\W", "_", parts[0].lower())] += inside
        else:
            hint = f"move it into one, or exclude it; {_ALL_IN_ONE}"
            findings += [Finding("lies beside the folders of the splits", hint, True, file=s.spelled) for s in inside]
    return dict(sorted(splits.items())), [*findings, *_judge_groups(splits)]


def _judge_groups(splits: Splits) -> Iterator[Finding]:
    """The folders have decided, so `group` can only be checked."""
    first: dict[str, tuple[str, Sample]] = {}
    for name, samples in splits.items():
        for group, sample in {sample.group: sample for sample in samples if sample.group}.items():
            other_name, other = first.setdefault(group, (name, sample))
            if other_name != name:
                message = f"is in split {name}, but {other.spelled} of the same group, {group}, is in {other_name}"
                yield Finding(message, "move one of them, or set splits to fractions", True, file=sample.spelled)


def deal(samples: Sequence[Sample], count: int, seed: int, *, pinned: bool) -> list[list[Sample]]:
    """Shuffle, and cut into so many shards. Where one would be empty there are fewer: half as many, unless pinned."""
    drawn = sorted(((_draw("shard", seed, sample.key), sample) for sample in samples), key=itemgetter(0))
    while True:
        shards = defaultdict(list)
        for number, sample in drawn:
            shards[number * count >> _BITS].append(sample)
        if pinned or len(shards) == count:
            return list(shards.values())
        count //= 2

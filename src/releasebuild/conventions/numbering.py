"""Gaps in a series of numbered files, and two series where one should be."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, pairwise, product
from string import ascii_lowercase
from typing import NamedTuple

from releasebuild.conventions.splits import SPLIT_WORDS

_COUNTED = re.compile(r"(.*?)(?<!\d)(\d{2,9})(-of-(\d{2,9})(?!\d)[^/]*)", re.DOTALL | re.ASCII)
_CONTENT_HASH = re.compile(r"(-of-\d+)-[0-9a-f]{6,}\b")
"""What some dataset tools add to each shard's name."""
_UNCOUNTED = re.compile(
    r"((?:.*[-_/])?)(\d{2,9})(\.(?:tar|tgz|parquet|arrow|tfrecords?|jsonl)(?:\.(?:gz|zst|xz|bz2))?)",
    re.DOTALL | re.ASCII | re.IGNORECASE,
)
_COUNTED_FROM_ONE = (".safetensors", ".bin", ".gguf", ".h5", ".msgpack")
"""Checkpoints start at `00001-of-`, and datasets at `00000-of-`."""
_PIECE = re.compile(
    r"((.+\.(?:zip|7z|rar|tar|tgz|gz|zst|xz|bz2))[-_.](?:part[-_.]?)?)(\d{1,5}|[a-z]{2})", re.DOTALL | re.ASCII
)
"""As `split` and 7-Zip name them: `a.zip.001`, `a.tar.gz.part03` or `a.tar.aa`."""
_LETTERS = ["".join(pair) for pair in product(ascii_lowercase, repeat=2)]
_SPLIT_WORD = re.compile(rf"(?<![a-z])(?:{'|'.join(chain(*SPLIT_WORDS.values()))})(?![a-z])", re.IGNORECASE)


class Gap(NamedTuple):
    first: str
    """The name that the first missing file would have."""
    length: int


class CutArchive(NamedTuple):
    whole: str
    """Its name, once the pieces are joined."""
    pieces: list[str]
    gaps: list[Gap]


class _Series(NamedTuple):
    before: str
    digits: int
    after: str
    total: int | None


def find_gaps(names: Iterable[str]) -> Iterator[Gap]:
    """Each run of missing files among names like `model-00001-of-00003.safetensors` or `train-000017.tar`."""
    found: defaultdict[_Series, set[int]] = defaultdict(set)
    for name in names:
        if parsed := _parse(name):
            found[parsed[0]].add(parsed[1])
    for series, numbers, present in _across_splits(found):
        if expected := _expected(series, numbers):
            fenced = [expected.start - 1, *sorted(n for n in present if n in expected), expected.stop]
            for low, high in pairwise(fenced):
                if high - low > 1:
                    yield Gap(f"{series.before}{low + 1:0{series.digits}}{series.after}", high - low - 1)


def find_mixed_exports(names: Iterable[str]) -> Iterator[list[str]]:
    """For each series that was written more than once, with another total or other hashes, a name from each writing."""
    totals: defaultdict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    hashed: defaultdict[tuple[_Series, int], list[str]] = defaultdict(list)
    for name in sorted(names):
        if (parsed := _parse(name)) and (series := parsed[0]).total is not None:
            totals[series.before, re.sub(r"^-of-\d+(-\*)?", "", series.after)].setdefault(series.total, name)
            hashed[parsed].append(name)
    yield from (list(firsts.values()) for firsts in totals.values() if len(firsts) > 1)
    yield from {series: twins for (series, _), twins in reversed(hashed.items()) if len(twins) > 1}.values()


def find_cut_archives(names: Collection[str]) -> Iterator[CutArchive]:
    series: defaultdict[tuple[str, str, bool], dict[int, str]] = defaultdict(dict)
    for match in filter(None, map(_PIECE.fullmatch, names)):
        before, whole, mark = match.groups()
        if mark.isdigit():
            series[before, whole, True][int(mark)] = mark
        elif mark.startswith("a") or before + _LETTERS[_LETTERS.index(mark) - 1] in names:  # which `a.tar.gz` is not
            series[before, whole, False][_LETTERS.index(mark)] = mark
    for (before, whole, has_digits), marks in series.items():
        numbers = sorted(marks)
        first = marks[numbers[0]]
        # `a.zip.1` alone, or beside `a.zip`, is a second download. `a.tar.2024` has a year.
        if not first.startswith(("0", "aa", "ab")) and (first not in ("1", "2") or len(marks) == 1 or whole in names):
            continue
        fenced = [min(numbers[0], 1 if has_digits else 0) - 1, *numbers]
        gaps = [
            Gap(before + (f"{low + 1:0{len(first)}}" if has_digits else _LETTERS[low + 1]), high - low - 1)
            for low, high in pairwise(fenced)
            if high - low > 1
        ]
        yield CutArchive(whole, [before + marks[number] for number in numbers], gaps)


def _parse(name: str) -> tuple[_Series, int] | None:
    match = _COUNTED.fullmatch(_CONTENT_HASH.sub(r"\1-*", name)) or _UNCOUNTED.fullmatch(name)
    if match is None:
        return None
    return _Series(match[1], len(match[2]), match[3], int(match[4]) if match.re is _COUNTED else None), int(match[2])


def _across_splits(found: dict[_Series, set[int]]) -> Iterator[tuple[_Series, set[int], set[int]]]:
    """Each series, the numbers that set its range, and those that fill it: splits that share none share one count."""
    families = defaultdict(list)
    for series in found:
        families[series._replace(before=_SPLIT_WORD.sub("*", series.before))].append(series)
    for family in families.values():
        shared = set[int]().union(*(found[series] for series in family))
        if len(shared) < sum(len(found[series]) for series in family):
            yield from ((series, found[series], found[series]) for series in family)
        elif family[0].total is None:
            yield from ((series, found[series], shared) for series in family)
        else:
            yield max(family, key=lambda series: len(found[series])), shared, shared


def _expected(series: _Series, numbers: set[int]) -> range | None:
    if series.total is not None:
        from_one = 0 not in numbers and (series.total in numbers or series.after.endswith(_COUNTED_FROM_ONE))
        return range(1, series.total + 1) if from_one else range(series.total)
    # Years have no leading zero, and identifiers and step counts lie far apart.
    span = range(min(numbers), max(numbers) + 1)
    return span if len(str(span.start)) < series.digits and len(span) <= 3 * len(numbers) else None

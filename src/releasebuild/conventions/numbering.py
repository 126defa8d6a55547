"""Gaps in a series of numbered files, and two series where one should be."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, pairwise
from string import ascii_lowercase, digits
from typing import NamedTuple

from releasebuild.api.files import InputFile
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
    r"(?P<before>(?P<whole>.+\.(?i:zip|7z|rar|npz|tar|tgz|gz|zst|xz|bz2)|.+(?=[-_.]part[-_.]?[a-z]{2}$))"
    r"[-_.]?(?i:part|split|chunk)?[-_.]?)(?P<mark>\d{1,5}|[a-z]{2,3})(?P<after>[-_]?of[-_]?\d{1,5}|)",
    re.DOTALL | re.ASCII,
)
"""As `split` and 7-Zip name them: `a.zip.001`, `a.tar.gz.part03`, `a.tar.aa`, `a_part_aa` or `a.tgz.part1of3`."""
_INNER_PIECE = re.compile(
    r"(?P<before>(?P<whole>.+)[-_.]part[-_.]?)(?P<mark>\d{1,5})(?P<after>\.(?:tar\.(?:gz|zst|xz|bz2)|tgz|zip))",
    re.DOTALL | re.ASCII | re.IGNORECASE,
)
"""`a.part1.tar.gz`, which is as often a whole archive."""
_TO_BASE_26 = str.maketrans(ascii_lowercase, (digits + ascii_lowercase)[:26])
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
            for first, length in _missing_runs(present, expected):
                yield Gap(f"{series.before}{first:0{series.digits}}{series.after}", length)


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


def find_cut_archives(
    names: Collection[str], start_archives: Callable[[list[str]], Iterable[bool]]
) -> Iterator[CutArchive]:
    """`start_archives` gives `starts_archive` for some files. It is asked only where the names leave a doubt."""
    series: defaultdict[tuple[str, str, str, int], dict[int, str]] = defaultdict(dict)
    for match in filter(None, (_INNER_PIECE.fullmatch(name) or _PIECE.fullmatch(name) for name in names)):
        before, whole, mark, after = match.group("before", "whole", "mark", "after")
        if mark.isdigit():
            series[before, whole, after, 0][int(mark)] = mark
            continue
        number = int(mark.translate(_TO_BASE_26), 26)
        if number < 26 or before + _in_letters(number - 1, len(mark)) in names:  # which `a.tar.gz` is not
            series[before, whole, after, len(mark)][number] = mark
    for (before, whole, after, letters), marks in series.items():
        pieces = [before + marks[number] + after for number in sorted(marks)]
        suffix = after if after.startswith(".") else ""
        if suffix and (len(pieces) < 2 or any(start_archives(pieces[1:]))):
            continue
        first = marks[low := min(marks)]
        # `a.zip.1` alone, or beside `a.zip`, is a second download. `a.tar.2024` has a year.
        is_start = low < 2 if letters else first.startswith("0")
        if is_start or (first in ("1", "2") and len(marks) > 1 and whole not in names):
            gaps = [
                Gap(before + (_in_letters(number, letters) if letters else f"{number:0{len(first)}}") + after, length)
                for number, length in _missing_runs(marks, range(0 if letters else min(low, 1), max(marks) + 1))
            ]
            yield CutArchive(whole + suffix, pieces, gaps)


def starts_archive(file: InputFile) -> bool:
    """Whether it starts as a ZIP, gzip, Zstandard, xz or bzip2 file does."""
    with file.open() as stream:
        return stream.read(3) in (b"PK\x03", b"\x1f\x8b\x08", b"\x28\xb5\x2f", b"\xfd7z", b"BZh")


def _in_letters(number: int, width: int) -> str:
    return "".join(ascii_lowercase[number // 26**place % 26] for place in reversed(range(width)))


def _missing_runs(present: Iterable[int], expected: range) -> Iterator[tuple[int, int]]:
    """The first number and the length of each."""
    fenced = [expected.start - 1, *sorted(number for number in present if number in expected), expected.stop]
    return ((low + 1, high - low - 1) for low, high in pairwise(fenced) if high - low > 1)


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

"""Gaps in a series of numbered files."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

_COUNTED = re.compile(r"(.*?)(?<!\d)(\d{2,9})(-of-(\d{2,9})(?!\d)[^/]*)", re.DOTALL | re.ASCII)
_CONTENT_HASH = re.compile(r"(-of-\d+)-[0-9a-f]{6,}\b")
"""What some dataset tools add to each shard's name."""
_UNCOUNTED = re.compile(
    r"((?:.*[-_/])?)(\d{2,9})(\.(?:tar|tgz|parquet|arrow|tfrecords?|jsonl)(?:\.(?:gz|zst|xz|bz2))?)",
    re.DOTALL | re.ASCII | re.IGNORECASE,
)
_COUNTED_FROM_ONE = (".safetensors", ".bin", ".gguf", ".h5", ".msgpack")
"""Checkpoints start at `00001-of-`, and datasets at `00000-of-`."""


class Gap(NamedTuple):
    first: str
    """The name that the first missing file would have."""
    length: int


class _Series(NamedTuple):
    before: str
    digits: int
    after: str
    total: int | None


def find_gaps(names: Iterable[str]) -> Iterator[Gap]:
    """Each run of missing files among names like `model-00001-of-00003.safetensors` or `train-000017.tar`."""
    found: defaultdict[_Series, set[int]] = defaultdict(set)
    for name in names:
        if match := _COUNTED.fullmatch(_CONTENT_HASH.sub(r"\1-*", name)) or _UNCOUNTED.fullmatch(name):
            total = int(match[4]) if match.re is _COUNTED else None
            found[_Series(match[1], len(match[2]), match[3], total)].add(int(match[2]))
    for series, numbers in found.items():
        if expected := _expected(series, numbers):
            fenced = [expected.start - 1, *sorted(n for n in numbers if n in expected), expected.stop]
            for low, high in pairwise(fenced):
                if high - low > 1:
                    yield Gap(f"{series.before}{low + 1:0{series.digits}}{series.after}", high - low - 1)


def _expected(series: _Series, numbers: set[int]) -> range | None:
    if series.total is not None:
        from_one = 0 not in numbers and (series.total in numbers or series.after.endswith(_COUNTED_FROM_ONE))
        return range(1, series.total + 1) if from_one else range(series.total)
    # Years have no leading zero, and identifiers and step counts lie far apart.
    span = range(min(numbers), max(numbers) + 1)
    return span if len(str(span.start)) < series.digits and len(span) <= 3 * len(numbers) else None

"""Rows that are also elsewhere: in a benchmark, in another split, or in their own."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.checks.content.base import MOST_ROWS, ContentRule, Findings, Mark, MarkedRow, Scan, ScannedConfig
from releasebuild.conventions.data_files import own_format
from releasebuild.data.content.batches import Batch, file_of
from releasebuild.data.rows.benchmarks import Benchmarks

_TOLERATED = 0.01


class BenchmarkOverlap(ContentRule):
    """A row holds 13 consecutive words of a text in `benchmarks`, or the whole of a text of 8 to 12 words.

    A model that was trained on these rows scores too well on the benchmark.
    """

    name = "benchmark-overlap"
    hint = "remove these rows, for example with the option benchmarks of parquet-pack"
    headline = "text from a benchmark is in {rows}"

    def mark(self, batch: Batch, scan: Scan) -> Iterator[Mark]:
        if files := tuple(scan.benchmarks):
            found = _benchmarks(files, tuple(map(scan.task.digest, files))).find_rows(batch.fields)
            yield from (Mark(row, found[row]) for row in sorted(found))


@lru_cache(maxsize=1)
def _benchmarks(files: tuple[rb.InputFile, ...], digests: tuple[str, ...]) -> Benchmarks:
    """A worker reads them once for all its tasks. The digests keep a later build from using old ones."""
    return Benchmarks(files)


class _SplitRows(NamedTuple):
    name: str
    parts: list[int]
    hashes: NDArray[np.uint64]


def _splits(release: ScannedConfig) -> list[_SplitRows]:
    """From the smallest up. A split is there once for each format, since a release may offer it in several."""
    parts, splits = defaultdict(list), []
    for number, (part, place) in enumerate(release.parts):
        for split in place.splits:
            name = split if place.config == "default" else f"{place.config}/{split}"
            parts[name, own_format(file_of(part).name) if part["kind"] == "table" else part["kind"]].append(number)
    for (name, _), own in parts.items():
        splits.append(_SplitRows(name, own, np.concatenate([release.hashes[number] for number in own])))
    return sorted(splits, key=lambda split: len(split.hashes))


class _ShareRule(ContentRule):
    severity = "warning"

    def judge(self, release: ScannedConfig, split: _SplitRows, mask: NDArray[np.bool_], what: str) -> list[rb.Finding]:
        positions, total = np.flatnonzero(mask & (split.hashes != 0)), np.count_nonzero(split.hashes)
        if len(positions) <= _TOLERATED * total:
            return []
        starts = np.cumsum([0, *(len(release.hashes[part]) for part in split.parts)])
        owners = np.searchsorted(starts, first := positions[:MOST_ROWS], "right") - 1
        rows = [MarkedRow(split.parts[n], int(at - starts[n]), "") for n, at in zip(owners, first, strict=True)]
        share = f"{len(positions):,} of {total:,} ({len(positions) / total:.1%})"
        return [self.listed(release, f"rows of the split {split.name} {what}: {share}", rows, len(positions))]


class LeakedRows(_ShareRule):
    """Over 1% of a split's rows are also in another split.

    Scores on that split are then too good. Ids, letter case and spacing do not count. Rows of only numbers and
    categories are not judged.
    """

    name = "leaked-rows"
    hint = "remove them from one of the splits"

    def check(self, release: ScannedConfig) -> Findings:
        splits, reported = _splits(release), set[str]()
        for split in splits:
            # Splits that share a file, such as `all` and `train`, are meant to overlap.
            others = [each for each in splits if set(each.parts).isdisjoint(split.parts)]
            others = [each for each in others if each.name != split.name and each.name not in reported]
            masks = ((each.name, np.isin(split.hashes, each.hashes) & (split.hashes != 0)) for each in others)
            if leaks := {name: mask for name, mask in masks if mask.any()}:
                found = self.judge(release, split, np.any([*leaks.values()], axis=0), f"are also in {listing(leaks)}")
                reported.update([split.name] if found else [])
                yield from found


class RepeatedRows(_ShareRule):
    """Over 1% of a split's rows repeat an earlier row of that split.

    They are compared as for `leaked-rows`.
    """

    name = "repeated-rows"
    hint = "keep one of each, for example with the option unique of parquet-pack"

    def check(self, release: ScannedConfig) -> Findings:
        for split in _splits(release):
            repeats = np.ones(len(split.hashes), bool)
            repeats[np.unique(split.hashes, return_index=True)[1]] = False
            yield from self.judge(release, split, repeats, "repeat an earlier row")

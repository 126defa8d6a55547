"""What the page says of a dataset. Each split is read only up to a limit, so a large one takes no longer."""

from __future__ import annotations

import posixpath
import random
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from releasebuild.api.sizes import format_size
from releasebuild.api.wording import counted
from releasebuild.conventions.data_files import MEDIA, own_format
from releasebuild.conventions.model_config import as_table
from releasebuild.data.records import Record, as_text, read_records, unless_secret
from releasebuild.diff.contents import Contents
from releasebuild.diff.splits import Split
from releasebuild.report.cells import Cell, cells_of, chat_text, media_bytes
from releasebuild.report.gaps import Gaps

_MOST_FILES = 8
_MOST_ROWS = 24_000
_MOST_BYTES = 64 << 20
_SAMPLE_SIZE = 6
_BINS = 24
_FEW_TEXTS = 20
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_CLASS_COLUMN = re.compile(r"(.*\.)?(label|cls|class|category|intent)(_?(name|text|id))?", re.IGNORECASE)


class Histogram(NamedTuple):
    title: str
    bins: Sequence[int]
    least: int
    median: int
    most: int


@dataclass
class SplitSummary:
    name: str
    summary: str = ""
    caveat: str = ""
    class_column: str = "class"
    classes: Mapping[str, int] = field(default_factory=dict)
    lengths: Sequence[Histogram] = ()
    nulls: Mapping[str, float] = field(default_factory=dict)
    """The share of rows with no value, by column."""
    sample: Sequence[Sequence[Cell]] = ()


class _Tally:
    """Measures rows as they pass, and keeps a random few."""

    def __init__(self, seed: str) -> None:
        self.random = random.Random(seed)
        self.rows = self.size = 0
        self.sample: list[Record] = []
        self.filled = Counter[str]()
        self.classes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.texts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """Of each column, until it has more than a few."""
        self.lengths: defaultdict[tuple[str, str], list[int]] = defaultdict(list)

    def read(self, rows: Iterable[Record], share: int) -> bool:
        """Reads up to one of so many equal shares of the limits. Returns whether that was all."""
        last_row, last_byte = self.rows + _MOST_ROWS // share, self.size + _MOST_BYTES // share
        for row in rows:
            if self.rows >= last_row or self.size >= last_byte:
                return False
            self.rows += 1
            if self.rows <= _SAMPLE_SIZE:
                self.sample.append(row)
            elif (place := self.random.randrange(self.rows)) < _SAMPLE_SIZE:
                self.sample[place] = row
            for column, value in islice(row.items(), 100):
                self._add(column, value)
        return True

    def _add(self, column: str, value: Any) -> None:
        self.filled[column] += value is not None
        sized = media_bytes(value) or chat_text(value) or value
        if isinstance(value, str | int) and _CLASS_COLUMN.fullmatch(column):
            self.classes[column][str(value)] += 1
        elif isinstance(value, str) and _NUMBER.fullmatch(value):
            return  # in CSV, numbers are text too
        elif isinstance(sized, str | bytes | list) and column != "__key__":
            unit = "characters" if isinstance(sized, str) else "items" if isinstance(sized, list) else "bytes"
            self.lengths[column, unit].append(len(sized))
            self.size += len(sized) * (200 if unit == "items" else 1)
            if isinstance(value, str) and len(self.texts[column]) <= _FEW_TEXTS:
                self.texts[column][value] += 1

    def categories(self) -> dict[str, Counter[str]]:
        """The columns that repeat a few texts. Their counts say more than their lengths."""
        few = min(_FEW_TEXTS, self.rows // 5)
        return {
            column: counts
            for column, counts in self.texts.items()
            if 1 < len(counts) <= few and counts.total() == self.filled[column]
        }


def summarise_split(release: Contents, name: str, split: Split, stated: Mapping[str, Any], gaps: Gaps) -> SplitSummary:
    """`stated` is what a statistics step measured. It covers all rows, so it wins over what is read here."""
    sizes = [release.files[file].size or 0 for file in split.files]
    found = SplitSummary(name, f"{counted(len(sizes), 'file')}, {format_size(sum(sizes))}")
    reading = gaps.noting(f"The rows of {name}" + ("" if release.label == "." else f" in {release.label}"))
    if own_format(split.files[0]) in MEDIA:
        folders = Counter(posixpath.basename(posixpath.dirname(file)) for file in split.files)
        found.class_column, found.classes = "folder", folders if len(folders) > 1 else {}
        found.lengths = list(_histograms({("the files", "bytes"): sizes}))
        small = [file for file, size in zip(split.files, sizes, strict=True) if size < _MOST_BYTES]
        with reading:
            chosen = _choose(small, _SAMPLE_SIZE, name)
            found.sample = [cells_of({"file": file, "content": release.read(file)}) for file in chosen]
    else:
        tally, chosen = _Tally(name), _choose(split.files, _MOST_FILES, name)
        with reading:
            ends = [tally.read(read_records(release.input(file), split.settings), len(chosen)) for file in chosen]
            stated = {"n_samples": tally.rows, **stated} if sum(ends) == len(split.files) else stated
        _describe_rows(found, tally, stated)
    commonest = Counter(found.classes).most_common()
    found.classes = {as_text(unless_secret(found.class_column, key), 60): count for key, count in commonest}
    return found


def _choose(files: Sequence[str], most: int, seed: str) -> list[str]:
    return sorted(random.Random(seed).sample(files, min(len(files), most)))


def _describe_rows(found: SplitSummary, tally: _Tally, stated: Mapping[str, Any]) -> None:
    repeating = tally.categories()
    found.sample = list(map(cells_of, tally.sample))
    found.lengths = list(_histograms({key: sizes for key, sizes in tally.lengths.items() if key[0] not in repeating}))
    found.class_column, found.classes = next(iter((tally.classes or repeating).items()), ("class", Counter()))
    nulls = {column: 1 - count / tally.rows for column, count in tally.filled.items()}
    if total := stated.get("n_samples"):
        found.summary = f"{counted(total, 'row')}, {found.summary}"
        nulls |= {column: figures["nulls"] / total for column, figures in as_table(stated.get("columns")).items()}
    found.nulls = {as_text(name, 60): nulls[name] for name in sorted(nulls, key=lambda name: -nulls[name])}
    if categories := as_table(stated.get("samples_per_category")):
        found.class_column, found.classes = "class", Counter()
        for key, category in categories.items():
            found.classes[key if category["name"] == "?" else category["name"]] += category["n_samples"]
    if tally.rows not in (0, total):
        measured = "Lengths" if categories else "The charts"
        found.caveat = f"{measured} cover only {counted(tally.rows, 'row')}, from the start of the files."


def _histograms(lengths: Mapping[tuple[str, str], Sequence[int]]) -> Iterator[Histogram]:
    """Of the three columns whose lengths vary most."""
    for (column, unit), values in sorted(lengths.items(), key=lambda pair: min(pair[1]) - max(pair[1]))[:3]:
        least, most = min(values), max(values)
        if count := min(_BINS, most - least + 1) * (most > least):
            bins = Counter((value - least) * count // (most - least + 1) for value in values)
            title = f"Length of {as_text(column, 60)}, in {unit}"
            yield Histogram(title, [bins[at] for at in range(count)], least, statistics.median_low(values), most)

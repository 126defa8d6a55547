"""A rule of `data-check` has two halves: `mark` sees each batch in a worker, and `check` judges all the marks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

import releasebuild.api as rb
from releasebuild.api.wording import counted, printable
from releasebuild.checks.gate import Found, blaming
from releasebuild.data.content.batches import Batch, file_of, name_rows
from releasebuild.data.content.parts import Part, Place

Findings = Iterator[rb.Finding]

MOST_ROWS = 100
"""How many an error names."""
_MOST_ROWS_IN_WARNING = 20
"""A warning is kept in the lock."""


class Mark(NamedTuple):
    """A note on one row of a batch. A rule's marks are counted by group, and the first of each group are kept."""

    row: int
    detail: str = ""
    group: tuple[Any, ...] = ()


class MarkedRow(NamedTuple):
    part: int
    row: int
    detail: str


@dataclass
class Marks:
    """Those of one rule, by group."""

    counts: Counter[tuple[Any, ...]] = field(default_factory=Counter)
    rows: defaultdict[tuple[Any, ...], list[MarkedRow]] = field(default_factory=partial(defaultdict, list))

    def add(self, group: tuple[Any, ...], count: int, rows: Iterable[MarkedRow]) -> None:
        self.counts[group] += count
        if len(kept := self.rows[group]) < MOST_ROWS:
            kept += rows


@dataclass
class ScannedConfig:
    """All that was noted in one config of a dataset."""

    ctx: rb.Context
    paths: Sequence[str]
    """Of all files of the release."""
    parts: list[tuple[Part, Place]] = field(default_factory=list)
    hashes: list[NDArray[np.uint64]] = field(default_factory=list)
    """For each part, by row. Equal rows have equal ones, and a row that is not judged has 0."""
    marks: defaultdict[str, Marks] = field(default_factory=partial(defaultdict, Marks))
    """By rule."""


class Scan(NamedTuple):
    """What `mark` may use beside the batch."""

    task: rb.Task
    benchmarks: list[rb.InputFile]
    suffixes: list[str]
    """Of all files of the release."""


class ContentRule(rb.Rule):
    gate = "data-check"
    since = "0.3"
    headline: ClassVar[str]
    """With `{rows}` for their number, and `{0}` and so on for the group."""

    def mark(self, batch: Batch, scan: Scan) -> Iterable[Mark]:
        return ()

    def check(self, release: ScannedConfig) -> Findings:
        marks = release.marks[self.name]
        for group, count in marks.counts.items():
            headline = self.headline.format(*group, rows=counted(count, "row"))
            yield self.listed(release, headline, marks.rows[group], count)

    def listed(self, release: ScannedConfig, title: str, rows: list[MarkedRow], total: int, **more: Any) -> rb.Finding:
        """Below the title, each row has a line that a `remove` list can take."""
        is_error = (more.get("severity") or self.severity) == "error"
        shown, numbers = sorted(rows)[: MOST_ROWS if is_error else _MOST_ROWS_IN_WARNING], defaultdict(list)
        for row in shown:
            numbers[row.part].append(row.row)
        requests = [(release.parts[part][0], sorted(set(own))) for part, own in numbers.items()]
        names, lines = dict(zip(numbers, release.ctx.map(name_rows, requests), strict=True)), [title]
        for row in shown:
            key, where = names[row.part][str(row.row)]
            remark = ": ".join(filter(None, [where, row.detail]))
            lines.append(printable(f"{key}  # {remark}" if remark else key))
        files = {file_of(release.parts[row.part][0], row.row) for row in shown}
        if unnamed := total - len(shown):
            lines.append(f"# and {unnamed:,} more")
        return rb.Finding("\n".join(lines), files.pop() if len(files) == 1 and not unnamed else None, **more)


def with_marks(plugin: type[rb.RowRule]) -> type[ContentRule]:
    """A plugin's rule in the form of the built-in ones."""

    class Adapted(ContentRule):
        name, severity, since = plugin.name, plugin.severity, plugin.since

        def mark(self, batch: Batch, scan: Scan) -> Iterator[Mark]:
            rows = list(batch.rows())
            with blaming(plugin):
                rule = plugin()
                for at, row in enumerate(rows):
                    found = (Found.of(plugin, each) for each in rule.check_row(row) or ())
                    yield from (Mark(at, each.message, (each.severity, each.hint)) for each in found)

        def check(self, release: ScannedConfig) -> Findings:
            marks = release.marks[self.name]
            for (severity, hint), count in marks.counts.items():
                title = f"its rows have {counted(count, 'problem')}"
                yield self.listed(release, title, marks.rows[severity, hint], count, severity=severity, hint=hint)

    return Adapted

"""A rule of `data-check` has two halves: `mark` sees each batch in a worker, and `check` judges all the marks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, TypedDict

import releasebuild.api as rb
from releasebuild.api.wording import counted
from releasebuild.checks.gate import Found, blaming
from releasebuild.data.content.batches import Batch
from releasebuild.data.content.marks import MOST_ROWS, Mark, MarkedRow, ScannedConfig

Findings = Iterator[rb.Finding]

_MOST_ROWS_IN_WARNING = 20
"""A warning is kept in the lock."""


class ScanOptions(TypedDict):
    benchmarks: list[rb.InputFile]
    suffixes: list[str]
    """Of all files of the release."""
    ids: list[str] | None
    """The fields of a table that do not count when rows are compared. None if they are not compared."""


class ContentRule(rb.Rule):
    gate = "data-check"
    since = "0.3"
    headline: ClassVar[str]
    """With `{rows}` for their number, and `{0}` and so on for the group."""

    def mark(self, task: rb.Task, batch: Batch, options: ScanOptions) -> Iterable[Mark]:
        return ()

    def check(self, release: ScannedConfig) -> Findings:
        marks = release.marks[self.name]
        for group, count in marks.counts.items():
            headline = self.headline.format(*group, rows=counted(count, "row"))
            yield self.listed(release, headline, marks.rows[group], count)

    def listed(
        self, release: ScannedConfig, headline: str, rows: list[MarkedRow], total: int, **more: Any
    ) -> rb.Finding:
        most = MOST_ROWS if (more.get("severity") or self.severity) == "error" else _MOST_ROWS_IN_WARNING
        return release.finding(headline, rows, total, most, **more)


def with_marks(plugin: type[rb.RowRule]) -> type[ContentRule]:
    """A plugin's rule in the form of the built-in ones."""

    class Adapted(ContentRule):
        name, severity, since = plugin.name, plugin.severity, plugin.since

        def mark(self, task: rb.Task, batch: Batch, options: ScanOptions) -> Iterator[Mark]:
            rows = list(batch.rows())
            with blaming(plugin):
                rule = plugin()
                found = [
                    (at, Found.of(plugin, each)) for at, row in enumerate(rows) for each in rule.check_row(row) or ()
                ]
            return (Mark(at, each.message, (each.severity, each.hint)) for at, each in found)

        def check(self, release: ScannedConfig) -> Findings:
            marks = release.marks[self.name]
            for (severity, hint), count in marks.counts.items():
                rows = marks.rows[severity, hint]
                yield self.listed(
                    release, f"{counted(count, 'problem')} in rows", rows, count, severity=severity, hint=hint
                )

    return Adapted

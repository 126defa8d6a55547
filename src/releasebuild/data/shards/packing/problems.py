"""Reports bad input all at once, but not a million times over."""

from collections import Counter
from collections.abc import Collection, Iterable

import releasebuild.api as rb
from releasebuild.checks.findings import report
from releasebuild.formats.findings import Finding

_MOST_OF_A_KIND = 25


def in_row(file: rb.InputFile, line: int, message: str, hint: str | None = None) -> Finding:
    return Finding(f"row {line} {message}", hint, fatal=True, file=file.spelled)


def report_some(task: rb.Task, findings: Iterable[Finding], ignore: Collection[str]) -> None:
    """Findings with one name and hint are of a kind."""
    counts: Counter[Finding] = Counter()
    shown = []
    for finding in findings:
        counts[kind := finding._replace(message="", file=None)] += 1
        if counts[kind] <= _MOST_OF_A_KIND:
            shown.append((finding, kind, counts[kind]))
    for finding, kind, position in shown:
        more = counts[kind] - position if position == _MOST_OF_A_KIND else 0
        message = f"{finding.message} (and {more:,} more like it)" if more else finding.message
        report(task, [finding._replace(message=message)], ignore=ignore)

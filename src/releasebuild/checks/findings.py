"""How a gate reports what it finds, and how a spec accepts a finding by its name."""

from collections.abc import Collection, Iterable
from typing import Any

import releasebuild.api as rb
from releasebuild.formats.findings import Finding


def ignore_option(names: Iterable[str]) -> dict[str, Any]:
    """The schema of a gate's `ignore`. It lists the names, so that a misspelt one is refused and editors offer them."""
    return {
        "type": "array",
        "items": {"type": "string", "enum": sorted(set(names))},
        "default": [],
        "description": "Names of findings to accept. A message ends with its finding's name, in brackets.",
    }


def report(
    task: rb.Task, findings: Iterable[Finding], file: rb.InputFile | None = None, *, ignore: Collection[str] = ()
) -> bool:
    """Fail or warn, once for each finding, and return whether none failed. `file` is for those that name none."""
    passed = True
    for finding in dict.fromkeys(findings):
        if finding.name in ignore:
            continue
        if finding.fatal:
            passed = task.check(False, _named(finding), file=finding.file or file, hint=finding.hint)
        else:
            task.warn(_named(finding), file=finding.file or file, hint=finding.hint)
    return passed


def _named(finding: Finding) -> str:
    headline, line_break, details = finding.message.partition("\n")
    return f"{headline} [{finding.name}]{line_break}{details}" if finding.name else finding.message

"""How a gate reports what it finds."""

from collections.abc import Iterable

import releasebuild.api as rb
from releasebuild.formats.findings import Finding


def report(task: rb.Task, findings: Iterable[Finding], file: rb.InputFile | None = None) -> bool:
    """Fail or warn, once for each finding, and return whether none failed. `file` is for those that name none."""
    passed = True
    for finding in dict.fromkeys(findings):
        if finding.fatal:
            passed = task.check(False, finding.message, file=finding.file or file, hint=finding.hint)
        else:
            task.warn(finding.message, file=finding.file or file, hint=finding.hint)
    return passed

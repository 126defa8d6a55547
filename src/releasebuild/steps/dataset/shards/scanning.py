"""Scans one shard inside a task, so that a bad one fails the step without hiding the other bad ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import BinaryIO, TypeVar

import releasebuild.api as rb
from releasebuild.formats.errors import FormatError
from releasebuild.formats.tar.findings import Finding, judge_name
from releasebuild.formats.tar.scanner import Scanner

Value = TypeVar("Value")


def scan_shard(
    task: rb.Task, file: rb.InputFile, work: Callable[[Scanner, BinaryIO], tuple[Value, Iterable[Finding]]]
) -> Value | None:
    """Report what `work` finds, and return its value, or None if the shard has failed the step."""
    try:
        with file.open() as stream:
            scanner = Scanner(stream, task.progress)
            value, found = work(scanner, stream)
    except FormatError as error:
        task.check(False, str(error), file=file, hint=error.hint)
        return None
    findings = [*judge_name(file.name, scanner.codec), *found]
    for message, hint, fatal in findings:
        if fatal:
            task.check(False, message, file=file, hint=hint)
        else:
            task.warn(message, file=file, hint=hint)
    return None if any(finding.fatal for finding in findings) else value

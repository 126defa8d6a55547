"""Scans one shard inside a task, so that a bad one fails the step without hiding the other bad ones."""

from collections.abc import Callable, Collection, Iterable
from typing import BinaryIO, TypeVar

import releasebuild.api as rb
from releasebuild.checks.findings import report
from releasebuild.formats.errors import FormatError
from releasebuild.formats.findings import Finding
from releasebuild.formats.tar.findings import judge_name
from releasebuild.formats.tar.scanner import Scanner

Value = TypeVar("Value")


def scan_shard(
    task: rb.Task,
    file: rb.InputFile,
    work: Callable[[Scanner, BinaryIO], tuple[Value, Iterable[Finding]]],
    ignore: Collection[str] = (),
) -> Value | None:
    """Report what `work` finds, and return its value, or None if the shard has failed the step."""
    try:
        with file.open() as stream:
            scanner = Scanner(stream, task.progress)
            value, found = work(scanner, stream)
    except FormatError as error:
        task.check(False, str(error), file=file, hint=error.hint)
        return None
    return value if report(task, [*judge_name(file.name, scanner.codec), *found], file, ignore=ignore) else None

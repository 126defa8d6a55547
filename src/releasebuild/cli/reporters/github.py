"""For GitHub Actions: annotations on the spec's lines, and a job summary."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator

from releasebuild.api.errors import Message
from releasebuild.api.sizes import format_size
from releasebuild.api.wording import counted, some
from releasebuild.cli.text import printable
from releasebuild.engine.report.results import Result, StepResult
from releasebuild.formats.text import markdown

# GitHub shows only a few annotations of a step, and drops a summary of over 1 MiB.
_MOST = 20
_DATA = str.maketrans({"%": "%25", "\n": "%0A"})
_PROPERTY = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


def report(result: Result, spec: str) -> None:
    """The runner reads its commands from stderr too, which leaves stdout to `--json`."""
    sys.stderr.writelines(f"{line}\n" for line in _annotations(result, spec))
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(path, "a", encoding="utf-8") as file:
                file.writelines(f"{line}\n" for line in _summary(result, spec))
        except OSError as error:
            print(f"warning: the job summary cannot be written: {error.strerror}", file=sys.stderr)


def _annotations(result: Result, spec: str) -> Iterator[str]:
    file = os.path.relpath(os.path.realpath(spec), os.path.realpath(os.environ.get("GITHUB_WORKSPACE", os.curdir)))
    for error in result.errors[:_MOST]:
        yield _command("error", error, file, error.line if error.file == spec else None, "releasebuild")
    for name, step in result.steps.items():
        errors = list(step.errors)
        if step.status == "out-of-date" and result.status != "ok":
            errors.append(Message("\n".join(["out of date:", *some(step.reasons, _MOST)])))
        for level, messages in (("error", errors), ("warning", step.warnings)):
            for message in messages[:_MOST]:
                yield _command(level, message, file, step.line, f"releasebuild step {name}")


def _command(level: str, message: Message, file: str, line: int | None, title: str) -> str:
    properties = {"file": file, "line": line, "title": title}
    where = ",".join(f"{key}={printable(str(text)).translate(_PROPERTY)}" for key, text in properties.items() if text)
    text = "\n".join(map(printable, message.lines()))
    return f"::{level} {where}::{text.translate(_DATA)}"


def _summary(result: Result, spec: str) -> Iterator[str]:
    yield f"### releasebuild, {_text(spec)}: {result.status.replace('-', ' ')}"
    if result.errors:
        yield ""
        yield from (f"- error: {_text(error)}" for error in some(list(map(str, result.errors)), _MOST))
    if result.steps:
        yield from ("", "| Step | Status | Outputs | Details |", "|---|---|---|---|")
        yield from (_row(name, step) for name, step in result.steps.items())
    if result.unseen:
        yield from ("", f"Not seen, and taken at the locked digests: {counted(len(result.unseen), 'file')}.")
    yield ""


def _row(name: str, step: StepResult) -> str:
    size = format_size(sum(output.size for output in step.outputs))
    outputs = f"{counted(len(step.outputs), 'file')}, {size}" if step.outputs else ""
    details = [*(f"error: {e}" for e in step.errors), *(f"warning: {w}" for w in step.warnings), *step.reasons]
    cells = _text(name), step.status.replace("-", " "), outputs, "<br>".join(map(_text, some(details, _MOST)))
    return f"| {' | '.join(cells)} |"


def _text(text: str) -> str:
    return markdown.escape(printable(text.replace("\n", " ")))

"""For GitHub Actions: annotations on the spec's lines, and a job summary."""

from __future__ import annotations

import contextlib
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import accumulate, count
from typing import NamedTuple

from releasebuild.api.errors import Message
from releasebuild.api.sizes import format_size
from releasebuild.api.wording import counted, listing, printable, some
from releasebuild.engine.report.results import Result, StepResult
from releasebuild.formats.text import markdown

# GitHub shows ten errors and ten warnings of a job's step, and drops a summary of over 1 MiB.
_MOST_ANNOTATIONS = 10
_MOST_TABLE_BYTES = 900_000
_MOST = 20
_DATA = str.maketrans({"%": "%25", "\n": "%0A"})
_PROPERTY = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


class _Annotation(NamedTuple):
    level: str
    message: Message
    line: int | None
    step: str | None = None


def report(result: Result, spec: str) -> None:
    """The runner reads its commands from stderr too, which leaves stdout to `--json`."""
    file = os.path.relpath(os.path.realpath(spec), os.path.realpath(os.environ.get("GITHUB_WORKSPACE", os.curdir)))
    _say("".join(f"{_command(one, file)}\n" for one in _shown(list(_annotations(result, spec)))))
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(path, "a", encoding="utf-8") as summary:
                summary.writelines(f"{line}\n" for line in _summary(result, spec))
        except OSError as error:
            _say(f"warning: the job summary cannot be written: {error.strerror}\n")


def _say(text: str) -> None:
    with contextlib.suppress(OSError):  # a closed pipe or a full log must not fail the build
        sys.stderr.write(text)


def _annotations(result: Result, spec: str) -> Iterator[_Annotation]:
    for error in result.errors:
        yield _Annotation("error", error, error.line if error.file == spec else None)
    for name, step in result.steps.items():
        errors = list(step.errors)
        if step.status == "out-of-date" and result.status != "ok":
            errors.append(Message("\n".join(["out of date:", *some(step.reasons, _MOST)])))
        for level, messages in (("error", errors), ("warning", step.warnings)):
            yield from (_Annotation(level, message, step.line, name) for message in messages)


def _shown(annotations: list[_Annotation]) -> list[_Annotation]:
    """No more than GitHub shows, of which the last counts the rest.

    The spec's lines take turns, as do the instances on a line, so that one noisy step hides no other.
    """
    fairly = _in_turns(range(len(annotations)), lambda at: (annotations[at].level, annotations[at].step))
    fairly = _in_turns(fairly, lambda at: (annotations[at].level, annotations[at].line))
    left_out, counts = set(), []
    for level in ("error", "warning"):
        if len(ours := [at for at in fairly if annotations[at].level == level]) > _MOST_ANNOTATIONS:
            left_out.update(rest := ours[_MOST_ANNOTATIONS - 1 :])
            steps = listing(dict.fromkeys(annotations[at].step or "the spec" for at in rest))
            counts.append(_Annotation(level, Message(f"the log has {len(rest):,} more {level}s, in {steps}"), None))
    return [one for at, one in enumerate(annotations) if at not in left_out] + counts


def _in_turns(items: Iterable[int], group: Callable[[int], Hashable]) -> list[int]:
    """The first of each group, then the second of each, and so on."""
    turns: defaultdict[Hashable, Iterator[int]] = defaultdict(count)
    return sorted(items, key=lambda item: next(turns[group(item)]))


def _command(annotation: _Annotation, file: str) -> str:
    level, message, line, step = annotation
    properties = {"file": file, "line": line, "title": f"releasebuild step {step}" if step else "releasebuild"}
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
        yield from _rows(result)
    if result.unseen:
        yield from ("", f"Not seen, and taken at the locked digests: {counted(len(result.unseen), 'file')}.")
    yield ""


def _rows(result: Result) -> Iterator[str]:
    """If not all steps fit, the failed ones come first, and then those with anything else to say."""
    steps = result.steps
    rows = {name: _row(name, step) for name, step in steps.items()}
    urgent = sorted(steps, key=lambda name: (not steps[name].errors, not steps[name].warnings, not steps[name].reasons))
    sizes = accumulate(len(rows[name].encode()) + 1 for name in urgent)
    fitting = {name for name, size in zip(urgent, sizes, strict=True) if size <= _MOST_TABLE_BYTES}
    yield from (row for name, row in rows.items() if name in fitting)
    if len(fitting) < len(rows):
        yield from ("", f"The log has {counted(len(rows) - len(fitting), 'more step')}.")


def _row(name: str, step: StepResult) -> str:
    size = format_size(sum(output.size for output in step.outputs))
    outputs = f"{counted(len(step.outputs), 'file')}, {size}" if step.outputs else ""
    details = [*(f"error: {e}" for e in step.errors), *(f"warning: {w}" for w in step.warnings), *step.reasons]
    cells = _text(name), step.status.replace("-", " "), outputs, "<br>".join(map(_text, some(details, _MOST)))
    return f"| {' | '.join(cells)} |"


def _text(text: str) -> str:
    return markdown.escape(printable(text.replace("\n", " ")))

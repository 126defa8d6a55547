"""Bad input that no spec can accept, since the outputs would be wrong. It is reported all at once, up to a limit."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

import releasebuild.api as rb

Reported = TypeVar("Reported", bound=Any)


class Problem(NamedTuple):
    message: str
    file: str | None = None
    hint: str | None = None


def at_most(reports: Iterable[Reported], most: int = 25) -> list[Reported]:
    """So many of each kind, of which the last counts the rest. Those of a kind differ only in message and file."""
    counts: Counter[Any] = Counter()
    shown = []
    for each in reports:
        counts[kind := each._replace(message="", file=None)] += 1
        if counts[kind] <= most:
            shown.append((each, kind if counts[kind] == most else None))
    return [
        each._replace(message=f"{each.message} (and {more:,} more like it)") if more > 0 else each
        for each, kind in shown
        for more in [counts[kind] - most]
    ]


def fail(task: rb.Task, problems: Iterable[Problem]) -> None:
    for message, file, hint in at_most(problems):
        task.check(False, message, file=file, hint=hint)

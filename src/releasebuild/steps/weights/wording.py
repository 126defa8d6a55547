"""Pieces of messages."""

import difflib
from collections.abc import Iterable, Sequence
from itertools import islice


def listing(names: Sequence[str], most: int = 10) -> str:
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(typed: str, names: Iterable[str]) -> str | None:
    nearest = difflib.get_close_matches(typed, list(islice(names, 2000)), n=1)
    return f"did you mean {nearest[0]}?" if nearest else None

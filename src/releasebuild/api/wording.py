"""Pieces of messages: counts, examples, tables and suggestions."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice

# Comparing a word with each choice is slow, and a model can have 100,000 tensors.
_MOST_CHOICES = 2000
_UNPRINTABLE = "[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
# GitHub's runner takes a line that starts with `::`, or holds `##[`, for a command.
_RUNNER_COMMAND = re.compile(r"^\s*:(?=:)|##\[")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def some(items: Sequence[str], most: int) -> list[str]:
    """At most so many lines, of which the last may say how many are left out."""
    return list(items) if len(items) <= most else [*items[: most - 1], f"and {len(items) - most + 1:,} more"]


def listing(items: Iterable[str], most: int = 10, *, total: int | None = None) -> str:
    """The first few, and how many more there are. `total` is for items that are themselves only the first few."""
    listed = list(items)
    more = (total or len(listed)) - len(listed[:most])
    return ", ".join(listed[:most]) + (f" and {more:,} more" if more else "")


def columns(rows: Sequence[Sequence[str]], *, numbers_from: int | None = None) -> list[str]:
    """The lines of a table. Text is aligned to the left, and the columns from `numbers_from` on to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.ljust if numbers_from is None or at < numbers_from else str.rjust for at in range(len(widths))]
    return ["  ".join(pad(c, width) for pad, c, width in zip(pads, row, widths, strict=True)).rstrip() for row in rows]


def suggest(word: str, choices: Iterable[str], otherwise: str | None = "choose from") -> str | None:
    """The hint for a word that is not among the choices: the nearest, or else all of them after `otherwise`."""
    from difflib import get_close_matches

    by_lower = {choice.lower(): choice for choice in islice(choices, _MOST_CHOICES)}
    if close := get_close_matches(word.lower(), by_lower, n=1):
        return f"did you mean {by_lower[close[0]]}?"
    return f"{otherwise}: {listing(sorted(by_lower.values()), 30)}" if by_lower and otherwise else None


def printable(text: str) -> str:
    """One line, with control characters and the stray bytes of a name that is not UTF-8 shown as escapes."""
    if not text.isprintable():  # the pattern is slow to compile
        text = re.sub(_UNPRINTABLE, _escape, text)
    return _RUNNER_COMMAND.sub(lambda match: f"{match[0][:-1]}\\x{ord(match[0][-1]):02x}", text)


def _escape(match: re.Match[str]) -> str:
    if "\udc80" <= match[0] <= "\udcff":
        return f"\\x{ord(match[0]) - 0xDC00:02x}"
    return match[0].encode("unicode_escape").decode()


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"

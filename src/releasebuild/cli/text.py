"""Text for people: messages as lines, tables, and nothing that a terminal would obey."""

import re
from collections.abc import Iterator, Sequence

from releasebuild.api.errors import Message

_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """One line, with control characters and the stray bytes of a name that is not UTF-8 shown as escapes."""
    return _UNPRINTABLE.sub(_escape, text)


def _escape(match: re.Match[str]) -> str:
    if "\udc80" <= match[0] <= "\udcff":
        return f"\\x{ord(match[0]) - 0xDC00:02x}"
    return match[0].encode("unicode_escape").decode()


def message_lines(label: str, message: Message, step: str | None = None) -> Iterator[str]:
    """`error: step: file: what is wrong`, then the rest indented, so that no text can pose as a line of ours."""
    if message.traceback:
        yield from message.traceback.rstrip("\n").split("\n")
    first, *rest = message.message.split("\n")
    place = [part for part in (label, step) if part]
    yield ": ".join([*place, str(Message(first, message.file, message.line))])
    for line in (*rest, *(message.hint.split("\n") if message.hint else ())):
        yield f"  {line}"


def some(items: Sequence[str], most: int) -> list[str]:
    return list(items) if len(items) <= most else [*items[: most - 1], f"and {len(items) - most + 1} more"]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]

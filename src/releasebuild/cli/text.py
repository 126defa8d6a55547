"""Text for people: messages as lines, and nothing that a terminal or a CI runner would obey."""

import re
from collections.abc import Iterator

from releasebuild.api.errors import Message

_UNPRINTABLE = "[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
# GitHub's runner takes a line that starts with `::`, or holds `##[`, for a command.
_RUNNER_COMMAND = re.compile(r"^\s*:(?=:)|##\[")


def printable(text: str) -> str:
    """One line, with control characters and the stray bytes of a name that is not UTF-8 shown as escapes."""
    if not text.isprintable():  # the pattern is slow to compile
        text = re.sub(_UNPRINTABLE, _escape, text)
    return _RUNNER_COMMAND.sub(lambda match: f"{match[0][:-1]}\\x{ord(match[0][-1]):02x}", text)


def _escape(match: re.Match[str]) -> str:
    if "\udc80" <= match[0] <= "\udcff":
        return f"\\x{ord(match[0]) - 0xDC00:02x}"
    return match[0].encode("unicode_escape").decode()


def message_lines(label: str, message: Message, step: str | None = None) -> Iterator[str]:
    """`error: step: file: what is wrong`, then the rest indented, so that no text can pose as a line of ours."""
    if message.traceback:
        yield from message.traceback.rstrip("\n").split("\n")
    first, *rest = message.lines()
    yield ": ".join(filter(None, (label, step, first)))
    yield from (f"  {line}" for line in rest)

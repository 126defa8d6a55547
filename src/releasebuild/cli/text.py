"""Messages as lines."""

from collections.abc import Iterator

from releasebuild.api.errors import Message


def message_lines(label: str, message: Message, step: str | None = None) -> Iterator[str]:
    """`error: step: file: what is wrong`, then the rest indented, so that no text can pose as a line of ours."""
    if message.traceback:
        yield from message.traceback.rstrip("\n").split("\n")
    first, *rest = message.lines()
    yield ": ".join(filter(None, (label, step, first)))
    yield from (f"  {line}" for line in rest)

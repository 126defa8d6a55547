"""The error that readers raise for a bad file."""

from typing import NamedTuple

COPY_AGAIN = "copy or download it again"
"""The hint for a file that is truncated or corrupt."""


class FormatError(ValueError):
    """What is wrong with a file's content, and optionally what to do. The caller knows, and adds, the file's name."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.hint = hint


class LimitError(FormatError):
    """The file may be sound, but reading it would take more than a stated limit allows."""


class Flaw(NamedTuple):
    """Something odd that a reader can get past. It is JSON data."""

    rule: str
    """The name of the rule that reports it."""
    message: str
    hint: str | None = None

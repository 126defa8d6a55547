"""The YAML block at the top of a model or dataset card."""

import re

_BLOCK = re.compile(r"\s*---[ \t]*\n(.*?\n)(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL)
# The value is the rest of the line and any indented lines or list items below it.
_LICENCE = re.compile(r"""^["']?licen[cs]es?["']?[ \t]*:(.*(?:\n[ \t-].*)*)""", re.IGNORECASE | re.MULTILINE)
_COMMENT = re.compile(r"(?:^|\s)#.*")


def states_licence(text: str) -> bool:
    """Whether the text starts with front matter whose `license` has a value."""
    block = _BLOCK.match(text)
    field = _LICENCE.search(block[1]) if block else None
    return field is not None and _COMMENT.sub("", field[1]).strip(" \t\n-[]\"'").lower() not in ("", "~", "null")

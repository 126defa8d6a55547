"""The YAML block at the top of a model or dataset card."""

import re
from typing import Any

from releasebuild.formats.errors import FormatError

MAX_SIZE = 4 * 1024**2
"""How much of a card is searched for it."""

_BLOCK = re.compile(r"\s*---\n(.*?)\n---[ \t]*(?:\n|\Z)", re.DOTALL)
# What a writer takes for front matter: also after a comment or a title, between sloppy lines, or never closed.
_MEANT_BLOCK = re.compile(
    r"\s*(?:(?:<!--(?:(?!-->).)*-->|#[^\n]*\n)\s*)?-{3,}[ \t]*\n(.*?)(?:\n *(?:-{3,}|\.\.\.)[ \t]*(?:\n|\Z)|\n\n|\Z)",
    re.DOTALL,
)
_LICENCE_KEY = re.compile(r"licen[cs]es?", re.IGNORECASE)


def read_front_matter(text: str) -> dict[str, Any]:
    """The fields as the Hub reads them: none, unless the text starts with a block between two lines of `---`."""
    return _fields(_BLOCK.match(text.replace("\r", "\n")))


def states_licence(text: str) -> bool:
    """Whether the writer gave a licence in front matter, even if in a way that the Hub does not read."""
    text = text.replace("\r", "\n")
    for block in filter(None, (_BLOCK.match(text), _MEANT_BLOCK.match(text))):
        try:
            fields = _fields(block)
        except FormatError:
            return block.re is _BLOCK and "\nlicense:" in block[0]
        if any(_LICENCE_KEY.fullmatch(str(key)) and value and value != [None] for key, value in fields.items()):
            return True
    return False


def _fields(block: re.Match[str] | None) -> dict[str, Any]:
    if block is None:
        return {}
    from releasebuild.formats.text.yaml_document import parse_yaml  # slow, and most workers never need it

    try:
        fields = parse_yaml(block[1], first_line=block.string.count("\n", 0, block.start(1)) + 1)
    except FormatError as error:
        raise FormatError(f"its front matter {error}", "put a value in quotes if it has a colon or a bracket") from None
    if not isinstance(fields, dict | None):
        raise FormatError("its front matter is not a YAML table of keys and values", "write lines like license: mit")
    return fields or {}

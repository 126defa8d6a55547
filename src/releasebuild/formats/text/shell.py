"""Lines for a POSIX shell, in which every value that is filled in stays text."""

import re
import shlex
from collections.abc import Mapping, Sequence

# Backslash escapes and the shell's own ${NAME} are matched so that they are passed over.
_TOKEN = re.compile(r"""\\.|\$?\$\{[\w.-]+\}|['"]|\{(?P<field>\w+)\}""", re.DOTALL)


def fields(template: str) -> list[str]:
    """The names of the template's `{fields}`."""
    return [token["field"] for token in _TOKEN.finditer(template) if token["field"]]


def fill(template: str, values: Mapping[str, str | Sequence[str]]) -> str:
    """Replace each known `{field}` with its word or words, quoted, also where the template has quotes around it.

    A key spelled `${name}` is replaced where it stands so, and then `$${name}` is the shell's own.
    """
    open_quote = ""

    def replace(token: re.Match[str]) -> str:
        nonlocal open_quote
        text = token[0]
        if text.startswith("$$") and text[1:] in values:
            return text[1:]
        if (value := values.get(token["field"] or text)) is not None:
            words = [value] if isinstance(value, str) else value
            if template[: token.start()].rstrip("'\"")[-1:].isspace():
                words = [as_operand(word) for word in words]
            quoted = shlex.join(words)
            return quoted if [quoted] == words else open_quote + quoted + open_quote
        # Between single quotes, a backslash escapes nothing.
        if text == open_quote or (open_quote, text) == ("'", "\\'"):
            open_quote = ""
        elif not open_quote and text in ("'", '"'):
            open_quote = text
        return text

    return _TOKEN.sub(replace, template)


def as_operand(path: str) -> str:
    """The path, spelled so that no program takes it for an option."""
    return f"./{path}" if path.startswith("-") else path

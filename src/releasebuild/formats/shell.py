"""Lines for a POSIX shell, in which every value that is filled in stays text."""

import re
import shlex
from collections.abc import Mapping

# A backslash escape and the shell's own ${NAME} are matched only so that they are passed over.
_TOKEN = re.compile(r"""\\[^']|\$\{\w+\}|['"]|\\'|\{(?P<field>\w+)\}""", re.DOTALL)


def fields(template: str) -> list[str]:
    """The names of the template's `{fields}`."""
    return [token["field"] for token in _TOKEN.finditer(template) if token["field"]]


def fill(template: str, values: Mapping[str, str]) -> str:
    """Replace each `{field}` with its value, quoted, also where the template has quotes of its own around it."""
    open_quote = ""

    def replace(token: re.Match[str]) -> str:
        nonlocal open_quote
        text = token[0]
        if token["field"]:
            value = values[token["field"]]
            if value.startswith("-") and template[: token.start()].rstrip("'\"")[-1:].isspace():
                value = f"./{value}"  # a word that starts with a dash would be taken for an option
            quoted = shlex.quote(value)
            return value if quoted == value else open_quote + quoted + open_quote
        if open_quote and (text == open_quote or (open_quote, text) == ("'", "\\'")):
            open_quote = ""
        elif not open_quote and text in ("'", '"'):
            open_quote = text
        return text

    return _TOKEN.sub(replace, template)

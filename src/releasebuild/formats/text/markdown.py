"""Text that stays text in Markdown."""

import re

# An underscore inside a word is no emphasis, and is common enough in names to be worth leaving readable.
_MARKUP = re.compile(r"[\\`*\[\]#|~$!]|(?<![^\W_])_|_(?![^\W_])")
_JOINERS = "\u200c\u200d"
"""They do not show, but Persian and Indic words and some emoji are spelt with them."""
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def escape(text: str) -> str:
    """One line, fit for a heading, a table's cell, or the middle of a sentence."""
    one_line = " ".join("".join(c if c.isprintable() or c in _JOINERS else " " for c in text).split())
    return _MARKUP.sub(r"\\\g<0>", one_line).translate(_ENTITIES)

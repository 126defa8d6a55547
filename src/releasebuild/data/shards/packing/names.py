"""Compares the names that people type with those of samples."""

import posixpath
import re
import unicodedata
from collections.abc import Sequence

from releasebuild.api.wording import counted, listing

WITH_FOLDER = "write the name with its folder"
EXTENSION = re.compile(r"\.[0-9]*[a-z][a-z0-9]*$", re.IGNORECASE)


def portable(name: str) -> str:
    """The same text on every system: macOS may store accents apart, and a name need not be UTF-8."""
    text = name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    return unicodedata.normalize("NFC", text.replace("\\x", "_x"))


def normalised(text: str) -> str:
    path = text.strip().replace("\\", "/")
    return posixpath.normpath(path if path.isascii() else portable(path))


def folded(text: str) -> str:
    """Without letter case, and what a page or a mail adds unseen: other kinds of space, and marks of no width."""
    if not text.isascii():
        text = "".join(c for c in unicodedata.normalize("NFKC", text) if unicodedata.category(c) != "Cf")
    return " ".join(text.casefold().split())


def tails(path: str) -> list[str]:
    """The path from each of its folders on, longest first, without the whole."""
    return [path[at + 1 :] for at, character in enumerate(path) if character == "/"]


def wildcard_pattern(path: str) -> re.Pattern[str]:
    return re.compile("(?:^|/)" + ".*".join(map(re.escape, re.split(r"\*+", path))) + "$")


def ambiguous(name: str, found: Sequence[str]) -> str:
    return f"names {name}, which fits {counted(len(found), 'sample')}: {listing(found, 3)}"

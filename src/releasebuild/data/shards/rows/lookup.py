"""Finds the rows that the entries of `remove` name, without holding the keys of all rows."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote_plus

from releasebuild.data.shards.packing.names import EXTENSION, folded, normalised, tails, wildcard_pattern
from releasebuild.formats.text.rows import Entry, as_id

DIGEST_DIGITS = 16
"""So much of a digest is enough to name a row."""
DIGEST_TEXT = re.compile(r"\b[0-9a-f]{16,32}\b")

_WORD = re.compile(r"[^\W_]+")


@dataclass(eq=False, slots=True)
class KeyedRow:
    number: int
    spelled: str
    """Its key."""
    digest: str
    group: str | None


class Mentions:
    """Tells quickly which rows the list cannot mean, in any spelling. Only the others are kept for `RowLookup`."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        text = folded("\n".join(entry.readings[0] for entry in entries))
        self._words = {*_words(text), *_words(unquote_plus(text))}
        self.digests = {found[:DIGEST_DIGITS] for found in DIGEST_TEXT.findall(text)}
        self._patterns = [pattern for entry in entries for each in entry.readings if (pattern := _pattern(each))]

    def may_mean(self, name: str) -> bool:
        if self._patterns and any(pattern.search(name) for pattern in self._patterns):
            return True
        ending = name.replace("\\", "/").rstrip("/").rpartition("/")[2]
        return any(self._words.issuperset(_words(each)) for each in {ending, _unescaped(ending)})


class RowLookup:
    """A row goes by its whole key, or by its digest. A key is no path, so its end alone removes nothing."""

    def __init__(self, rows: Sequence[KeyedRow]) -> None:
        self.samples = rows
        self._by_name: dict[str, list[KeyedRow]] = defaultdict(list)
        self._by_digest: dict[str, list[KeyedRow]] = defaultdict(list)
        self._by_tail: dict[str, list[KeyedRow]] = defaultdict(list)
        for row in rows:
            self._by_name[folded(row.spelled)].append(row)
            self._by_digest[row.digest[:DIGEST_DIGITS]].append(row)
            for tail in tails(path := _bare(row.spelled)):
                self._by_tail[tail].append(row)
            self._by_tail[f"/{path}"].append(row)

    def matches(self, text: str) -> list[list[KeyedRow]]:
        """All rows with one key are one match. What `folded` hides counts only where it tells keys apart."""
        by_key = defaultdict(list)
        for row in self._by_name.get(name := folded(text), ()):
            by_key[row.spelled].append(row)
        if by_key:
            return [by_key[text]] if text in by_key else list(by_key.values())
        rows = [row for row in self._by_digest.get(name[:DIGEST_DIGITS], ()) if row.digest.startswith(name)]
        return [rows] if rows and name else []

    def resembling(self, text: str) -> list[KeyedRow]:
        paths = dict.fromkeys([path := _bare(text), EXTENSION.sub("", path)])
        names = [path, *(f"/{whole}" for each in paths for whole in (each, *tails(each)))]
        return [row for name in names for row in self._by_tail.get(name, ())]

    def covered_by(self, text: str) -> KeyedRow | None:
        pattern = _pattern(text)
        return next((row for row in self.samples if pattern.search(row.spelled)), None) if pattern else None


def _bare(name: str) -> str:
    """Without a URL's scheme and escapes."""
    return folded(normalised(re.sub(r"^\w+://(www\.)?", "", _unescaped(name))))


def _unescaped(name: str) -> str:
    return unquote_plus(name) if "%" in name else name


def _words(text: str) -> list[str]:
    return [word.lstrip("0") for word in _WORD.findall(folded(as_id(text)))]


def _pattern(text: str) -> re.Pattern[str] | None:
    if text.startswith("#") or not ("*" in text or text.endswith("/")):
        return None
    return wildcard_pattern(text if "*" in text else f"{text}*")

"""Looks for credentials in many texts, such as an archive's members or a table's cells."""

import codecs
from collections.abc import Iterable, Iterator
from itertools import chain

from releasebuild.formats.text.credentials import find_credentials

HEAD_SIZE = 8192
MOST_SECRETS = 10
"""Of one file."""
_BATCH_SIZE = 1024**2
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def is_text(head: bytes) -> bool:
    return head.startswith(_UTF16_MARKS) or head.find(b"\0", 0, HEAD_SIZE) < 0


def as_utf8(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The text with no byte order mark."""
    first = next(rest := iter(chunks), b"")
    if first.startswith(_UTF16_MARKS):
        return (text.encode() for text in codecs.iterdecode(chain([first], rest), "utf-16", "replace"))
    return chain([first.removeprefix(codecs.BOM_UTF8)], rest)


class SecretSearch:
    """A `place` is the words that follow the kind of secret in a message, such as ` in a.txt`."""

    def __init__(self) -> None:
        self._found: list[str] = []
        self._waiting: list[tuple[str, bytes]] = []
        self._size = 0

    def add(self, place: str, chunks: Iterable[bytes]) -> None:
        self._found += (f"{kind}{place} on line {line}" for kind, line in find_credentials(as_utf8(chunks)))
        del self._found[MOST_SECRETS:]

    def add_short(self, place: str, data: bytes) -> None:
        """A search has a fixed cost, so short texts are searched together, and one by one only if that finds any."""
        self._waiting.append((place, b"".join(as_utf8([data])) if data.startswith(_UTF16_MARKS) else data))
        self._size += len(data) + len(place)
        if self._size > _BATCH_SIZE:
            self.results()

    def add_cells(self, place: str, column: str, cells: list[str], rows: Iterable[int]) -> None:
        if len(self._found) < MOST_SECRETS and find_credentials(["\n".join(cells).encode()]):
            for row, cell in zip(rows, cells, strict=True):
                for kind, _ in find_credentials([cell.encode()]):
                    self._found.append(f"{kind}{place} in row {row} of column {column}")
            del self._found[MOST_SECRETS:]

    def results(self) -> list[str]:
        waiting, self._waiting, self._size = self._waiting, [], 0
        if waiting and len(self._found) < MOST_SECRETS and find_credentials([b"\n".join(data for _, data in waiting)]):
            for place, data in waiting:
                self.add(place, [data])
        return self._found

"""The digests that are known, each for as long as its file's stamp holds."""

from __future__ import annotations

import os
from collections.abc import Mapping
from itertools import chain

from releasebuild.engine.cache import Cache
from releasebuild.engine.stamps import Stamp

_KIND = "digests"
_PAGE_FILES = 50_000
_STAMP = "%d %d %d %d "  # three times as fast as an f-string, once for each file of a build


class DigestTable:
    """The cache holds them in pages, since a row for each file takes ten times as long to load.

    What is learnt is a new page, which overrides the older ones.
    """

    def __init__(self, cache: Cache, *, distrust: bool) -> None:
        self._cache = cache
        pages = cache.all(_KIND)
        self._pages = list(pages)
        fields = chain.from_iterable(page.split("\0") for page in (() if distrust else pages.values()))
        self._rows = dict(zip(fields, fields, strict=True))
        self._asked: set[str] = set()

    def known(self, path: str, stamp: Stamp) -> str | None:
        self._asked.add(path)
        row = self._rows.get(path, "")
        return row[-64:] if row[:-64] == _STAMP % stamp else None

    def remember(self, stamps: Mapping[str, Stamp], digests: Mapping[str, str]) -> None:
        rows = {path: _STAMP % stamps[path] + digest for path, digest in digests.items()}
        self._asked.update(rows)
        self._rows.update(rows)
        self._store(list(rows.items()))

    def forget_unused(self) -> None:
        """After a whole build, merge the pages, without the files that it never met."""
        fewest_pages = -(-len(self._rows) // _PAGE_FILES)
        if len(self._pages) > fewest_pages or not self._asked.issuperset(self._rows):
            old, self._pages = self._pages, []
            self._store([(path, row) for path, row in self._rows.copy().items() if path in self._asked])
            self._cache.delete(_KIND, old)

    def _store(self, rows: list[tuple[str, str]]) -> None:
        pages = {
            os.urandom(8).hex(): "\0".join(chain.from_iterable(rows[start : start + _PAGE_FILES]))
            for start in range(0, len(rows), _PAGE_FILES)
        }
        self._pages += pages
        self._cache.put(_KIND, pages)

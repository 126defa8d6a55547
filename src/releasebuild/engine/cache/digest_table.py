"""The digests that are known, each for as long as its file's stamp holds."""

import os
import struct
import threading
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from releasebuild.engine.cache.store import Cache
from releasebuild.engine.files.stamps import Stamp

_KIND = "digests"
_PAGE_FILES = 50_000
_FEWEST_PAGE_FILES = 250
"""Pages that are this full on average load as fast as merged ones."""
_STAMP = struct.Struct("<QqqQ")
_UNKNOWN = (), ""

StampedDigest = tuple[tuple[int, ...], str]
"""A stamp, and the digest that the file had then."""
Row = tuple[str, StampedDigest]


class DigestTable:
    """The cache holds them in pages, since a row for each file takes several times as long to load.

    What is learnt is a new page, which overrides the older ones.
    """

    def __init__(self, cache: Cache, *, distrust: bool) -> None:
        self._cache = cache
        self._distrust = distrust
        self._loading = threading.Lock()
        self._rows: dict[str, StampedDigest] | None = None
        self._pages: list[str] = []
        self._stored = 0
        """How many rows the pages hold, with those that later ones override."""
        self._unused: set[str] = set()
        """The paths that earlier builds left, and that this one has not asked about."""
        self._kept: list[Iterable[str]] = []

    def known(self, path: str, stamp: Stamp) -> str | None:
        hashed_at, digest = (self._rows or self._load()).get(path, _UNKNOWN)
        self._unused.discard(path)
        return digest if hashed_at == stamp else stamp.locked_digest

    def known_among(self, files: Mapping[str, Stamp]) -> dict[str, str]:
        rows = self._using(files) if files else {}
        return {
            path: digest
            for path, stamp in files.items()
            if (digest := row[1] if (row := rows.get(path, _UNKNOWN))[0] == stamp else stamp.locked_digest)
        }

    def unknown(self, files: Mapping[str, Stamp]) -> dict[str, Stamp]:
        known = self.known_among(files)
        return {path: stamp for path, stamp in files.items() if path not in known}

    def remember(self, stamps: Mapping[str, Stamp], digests: Mapping[str, str]) -> None:
        rows = [(path, (stamps[path], digest)) for path, digest in digests.items() if not stamps[path].locked_digest]
        self._using(digests).update(rows)
        self._store(rows)

    def keep(self, paths: Iterable[str]) -> None:
        """These files are still in use, though nothing may ask for their digests."""
        self._kept.append(paths)

    def forget_unused(self) -> None:
        """After a whole build, merge pages that are many or hold dead rows, as of files that it never met."""
        if self._rows is None:
            return
        for paths in self._kept if self._unused else ():
            self._unused.difference_update(paths)
        scattered = len(self._pages) > 1 + len(self._rows) // _FEWEST_PAGE_FILES
        if scattered or self._stored > len(self._rows) or self._unused:
            old, self._pages, self._stored = self._pages, [], 0
            self._store([(path, row) for path, row in self._rows.copy().items() if path not in self._unused])
            self._cache.delete(_KIND, old)

    def _using(self, paths: Iterable[str]) -> dict[str, StampedDigest]:
        rows = self._load()
        if self._unused:
            self._unused.difference_update(paths)
        return rows

    def _load(self) -> dict[str, StampedDigest]:
        with self._loading:
            if self._rows is None:
                pages = self._cache.all(_KIND)
                self._pages += pages
                self._stored += sum(page.count("\0") for page in pages.values()) // 2
                rows = {} if self._distrust else dict(chain.from_iterable(map(_read_page, pages.values())))
                self._unused, self._rows = set(rows), rows
            return self._rows

    def _store(self, rows: Sequence[Row]) -> None:
        starts = range(0, len(rows), _PAGE_FILES)
        pages = {os.urandom(8).hex(): _page(rows[start : start + _PAGE_FILES]) for start in starts}
        with self._loading:
            self._pages += pages
            self._stored += len(rows)
        self._cache.put(_KIND, pages)


def _page(rows: Iterable[Row]) -> str:
    """Each path and its digest, and then all the stamps, with NUL between them."""
    fields, stamps = [], bytearray()
    for path, (stamp, digest) in rows:
        try:
            stamps += _STAMP.pack(*stamp)
        except struct.error:  # a file dated beyond 2262 is hashed in every build
            continue
        fields += [path, digest]
    return "\0".join([*fields, stamps.hex()])


def _read_page(page: str) -> Iterable[Row]:
    *fields, stamps = page.split("\0")
    return zip(fields[::2], zip(_STAMP.iter_unpack(bytes.fromhex(stamps)), fields[1::2], strict=True), strict=True)

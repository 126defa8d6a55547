"""The digests of a build, computed once however many steps ask."""

import os
import struct
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain

from releasebuild.api.errors import StepError
from releasebuild.engine.cache.store import Cache
from releasebuild.engine.executors.workers import Workers
from releasebuild.engine.files.hashing import hash_stamped
from releasebuild.engine.files.stamps import Stamp, Stamps, settle, stamp_at
from releasebuild.engine.report.events import SILENT, Meter, Stopped
from releasebuild.engine.report.results import OutputFile
from releasebuild.threads import POLL_SECONDS

_KIND = "digests"
_PAGE_FILES = 50_000
_FEWEST_PAGE_FILES = 250
"""Pages that are this full on average load as fast as merged ones."""
_STAMP = struct.Struct("<QqqQ")
_UNKNOWN = (), ""
_BATCH_FILES = 1024
_BATCH_BYTES = 8_000_000
# Threads that open small files spend their time on passing the GIL around. So many are worth starting processes.
_MANY_FILES = 4000

StampedDigest = tuple[tuple[int, ...], str]
"""A stamp, and the digest that the file had then."""
Row = tuple[str, StampedDigest]


class DigestTable:
    """The digests that are known, each for as long as its file's stamp holds.

    The cache holds them in pages, since a row for each file takes several times as long to load. What is learnt
    is a new page, which overrides the older ones.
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

    def known_among(self, files: Stamps) -> dict[str, str]:
        rows = self._using(files) if files else {}
        return {
            path: digest
            for path, stamp in files.items()
            if (digest := row[1] if (row := rows.get(path, _UNKNOWN))[0] == stamp else stamp.locked_digest)
        }

    def unknown(self, files: Stamps) -> dict[str, Stamp]:
        known = self.known_among(files)
        return {path: stamp for path, stamp in files.items() if path not in known}

    def remember(self, stamps: Stamps, digests: Mapping[str, str]) -> None:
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


@dataclass
class _Pending:
    """Work that will give some digests."""

    done: threading.Event = field(default_factory=threading.Event)
    errors: dict[str, Exception] = field(default_factory=dict)


class Digests(DigestTable):
    """Computes those that are not known."""

    def __init__(self, locate: Callable[[str], str], cache: Cache, workers: Workers, *, rehash: bool = False) -> None:
        super().__init__(cache, distrust=rehash)
        self._locate = locate
        self._workers = workers
        self._pending: dict[tuple[str, Stamp], _Pending] = {}
        self._mutex = threading.Lock()
        self._pool = workers.pool()
        self._closed = False

    def start(self, files: Stamps, meter: Meter) -> None:
        """Hash, in the background, those that are neither known nor under way."""
        files = self.unknown(files)
        settle(files.values(), meter.advance)
        for batch in _batches(files):
            pending = _Pending()
            if batch := self._reserve(batch, pending):
                meter.extend(sum(stamp.size for stamp in batch.values()))
                self._pool.submit(self._hash, batch, pending, meter, len(files) >= _MANY_FILES)

    def get(self, path: str, stamp: Stamp, meter: Meter) -> str:
        while (digest := self.known(path, stamp)) is None:
            if (pending := self._pending.get((path, stamp))) is None:
                meter.advance()
                self.start({path: stamp}, meter)
                continue
            while not pending.done.wait(POLL_SECONDS):
                meter.advance()
                self._pool.grow()
            if path in pending.errors:
                raise pending.errors[path]
        return digest

    def get_all(self, files: Stamps, meter: Meter) -> dict[str, str]:
        if len(known := self.known_among(files)) == len(files):
            return known
        self.start(files, meter)
        return {path: self.known(path, stamp) or self.get(path, stamp, meter) for path, stamp in files.items()}

    def damage(self, files: Sequence[OutputFile], meter: Meter = SILENT) -> dict[str, str]:
        """By path, `is missing` or `changed` for each file that has none of the digests recorded for it."""
        locations = {file.path: self._locate(file.path) for file in files}
        stamps = {path: stamp for path, location in locations.items() if (stamp := stamp_at(location))}
        candidates = {
            file.path: stamp
            for file in files
            if (stamp := stamps.get(file.path)) and stamp.size == file.size
            if self.known(file.path, stamp) or os.path.isfile(locations[file.path])
        }
        digests = self.get_all(candidates, meter)
        intact = {file.path for file in files if digests.get(file.path) == file.sha256}
        return {path: "changed" if path in stamps else "is missing" for path in locations if path not in intact}

    @contextmanager
    def claim(self, files: Stamps) -> Iterator[Stamps]:
        """Undertake to `remember` those that are neither known nor under way. Others who want them wait meanwhile."""
        pending = _Pending()
        claimed = self._reserve(files, pending)
        try:
            yield claimed
        finally:
            self._release(claimed, pending)

    def require_unchanged(self, files: Stamps) -> None:
        """An absent file may have arrived since, with its locked digest."""
        for path, stamp in files.items():
            if (now := stamp_at(self._locate(path))) != stamp:
                locked = stamp.locked_digest
                if locked is None or (now is not None and self.get(path, now, SILENT) != locked):
                    raise changed(path)

    def close(self) -> None:
        self._closed = True
        self._pool.close(wait=False)

    def _reserve(self, files: Stamps, pending: _Pending) -> Stamps:
        with self._mutex:
            return {
                path: stamp
                for path, stamp in self.unknown(files).items()
                if self._pending.setdefault((path, stamp), pending) is pending
            }

    def _release(self, files: Stamps, pending: _Pending) -> None:
        with self._mutex:
            for key in files.items():
                del self._pending[key]
        pending.done.set()

    def _hash(self, batch: Stamps, pending: _Pending, meter: Meter, isolate: bool) -> None:
        def progress(count: int) -> None:
            if self._closed:
                raise Stopped
            meter.advance(count)

        try:
            progress(0)
            locations = [self._locate(path) for path in batch]
            results = self._workers.run(hash_stamped, locations, progress, reads=batch, isolate=isolate)
            digests = {}
            for (path, stamp), location, result in zip(batch.items(), locations, results, strict=True):
                # Another machine's mount gives other stamps.
                if (isinstance(result, OSError) or result[1] != stamp) and stamp_at(location) != stamp:
                    pending.errors[path] = changed(path)
                elif isinstance(result, OSError):
                    pending.errors[path] = result
                else:
                    digests[path] = result[0]
            self.remember(batch, digests)
        except Stopped:
            pass  # the step that asked has ended; another that waits will start over
        except Exception as error:
            pending.errors.update(dict.fromkeys(batch, error))
        finally:
            self._release(batch, pending)


def changed(path: str) -> StepError:
    hint = "build again when nothing writes to it. If the step writes it, remove it from the inputs and the arguments"
    return StepError("changed during the build", file=path, hint=hint)


def _batches(files: Stamps) -> Iterable[Stamps]:
    """Small files travel together, since handing one over costs more than hashing it."""
    batch: dict[str, Stamp] = {}
    size = 0
    for path, stamp in files.items():
        if batch and (len(batch) == _BATCH_FILES or size + stamp.size > _BATCH_BYTES):
            yield batch
            batch, size = {}, 0
        batch[path] = stamp
        size += stamp.size
    if batch:
        yield batch

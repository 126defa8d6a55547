"""Finding a file by its digest in releases that are published already, for `--from`."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress

from releasebuild.api.errors import Message, ReleaseError
from releasebuild.api.pins import without_secrets
from releasebuild.api.store import AlteredError, Checksum, Progress, Repository, StoredFile
from releasebuild.plugins.code import Code
from releasebuild.stores import errors_about, open_store
from releasebuild.stores.folder import FolderStore
from releasebuild.stores.release import PublishedRelease, read_release, split_list_name
from releasebuild.stores.transfer import digest_of, no_progress

_Index = tuple[str, PublishedRelease, dict[Checksum, str]]
"""A release's title, the release, and its names by digest."""


class PublishedFiles:
    """`places` are URLs, each with a tag or None. A release is only opened when the earlier ones do not suffice."""

    def __init__(self, places: Sequence[tuple[str, str | None]], local_plugins: Iterable[Code]) -> None:
        self._places, self._local_plugins = places, local_plugins
        self._indexes: dict[tuple[str, str | None], _Index | None] = {}
        self._opening = threading.Lock()
        self._writing: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._stores = ExitStack()
        self.problems: list[Message] = []
        """Why some of the releases could not be read. That matters only if a file is not found."""

    def find(self, sha256: str) -> Iterator[tuple[StoredFile, int | None]]:
        """The files that are listed with this digest, each with its size now: -1 if gone, or None if unknown."""
        for title, release, names in self._opened():
            if name := names.get(Checksum(sha256)):
                size = None if release.sizes is None else release.sizes.get(name, -1)
                yield StoredFile(release.store, name, title), size

    def fetch(self, sha256: str, location: str, progress: Progress, name: str | None = None) -> bool:
        """Put the file with this digest at `location`, whole and verified. False if no release has it.

        `name` helps to find a file that no list covers, such as a signature.
        """
        folder, base = os.path.split(location)
        target = FolderStore(folder or os.curdir)

        def download(original: StoredFile) -> bool:
            with errors_about(original.url), suppress(FileNotFoundError):
                return bool(target.download(original, base, Checksum(sha256), progress, replace=True))
            return False

        with self._writing[location]:
            if digest_of(target, base, no_progress) == sha256:
                return True
            for original, _ in self.find(sha256):
                if not download(original):
                    raise AlteredError(original)
                return True
            return name is not None and any(map(download, self._unlisted(os.path.basename(name))))

    def close(self) -> None:
        self._stores.close()

    def _unlisted(self, name: str) -> Iterator[StoredFile]:
        for title, release, _ in self._opened():
            if name not in release.checksums and (release.sizes is None or name in release.sizes):
                yield StoredFile(release.store, name, title)

    def _opened(self) -> Iterator[_Index]:
        for place in self._places:
            with self._opening:
                if place not in self._indexes:
                    self._indexes[place] = self._open(*place)
            if index := self._indexes[place]:
                yield index

    def _open(self, url: str, tag: str | None) -> _Index | None:
        url, list_name = split_list_name(url)
        title = without_secrets(url)
        try:
            store = self._stores.enter_context(open_store(url, lambda: self._local_plugins))
            if tag and isinstance(store, Repository):
                store, title = store.at(tag), f"{title} at {tag}"
            with errors_about(title):
                release = read_release(store, title, list_name)
        except ReleaseError as error:
            self.problems += error.messages
            return None
        names = {checksum: name for name, checksum in release.checksums.items()}
        if release.data is not None:
            names[Checksum.of(release.data)] = release.listing
        return title, release, names

"""A release's files by name, with a way to get the bytes of each, wherever the release is."""

from __future__ import annotations

import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from tempfile import TemporaryDirectory

from releasebuild.api.errors import StepError
from releasebuild.api.files import InputFile
from releasebuild.api.pins import without_secrets
from releasebuild.api.store import StoreError
from releasebuild.diff.records import File, Listing, ReleaseRecord, is_revision, list_folders, read_record
from releasebuild.engine.files.hashing import hash_file
from releasebuild.engine.lock.history import file_at
from releasebuild.engine.lock.record import Lock
from releasebuild.plugins.code import Code
from releasebuild.spec.model import SpecFile
from releasebuild.stores.folder import FolderStore
from releasebuild.stores.release import PublishedRelease, open_release
from releasebuild.stores.transfer import no_progress, stream


class AbsentError(StepError):
    """The bytes of a file cannot be had."""


@dataclass(frozen=True)
class Contents:
    label: str
    files: Listing
    places: Callable[[str, File], Iterable[str]] = lambda name, file: ()
    """Where on this disk a file may be."""
    fetch: Callable[[str, File], str | None] = lambda name, file: None
    """Makes a temporary copy of a file that is elsewhere, and gives its path."""
    is_verified: bool = False
    """Whether the files on this disk are known to have their digests."""
    _found: dict[str, str] = field(default_factory=dict, init=False)

    @classmethod
    def of_files(cls, label: str, locations: Mapping[str, str]) -> Contents:
        """Files that no list covers. They are hashed now."""
        files = {name: File(hash_file(location), os.path.getsize(location)) for name, location in locations.items()}
        return cls(label, files, lambda name, _: [locations[name]], is_verified=True)

    def input(self, name: str) -> InputFile:
        file = self.files[name]
        fitting = (place for place in self._sized(name) if self.is_verified or hash_file(place) == file.sha256)
        if (location := self._found.get(name) or next(fitting, None) or self.fetch(name, file)) is None:
            hint = "give the folder or the URL of that release"
            raise AbsentError(f"is not on this machine as {self.label} has it", file=name, hint=hint)
        self._found[name] = location
        return InputFile(name, name, os.path.abspath(location), os.path.getsize(location), False)

    @contextmanager
    def borrowed(self, name: str) -> Iterator[InputFile]:
        """A temporary copy is deleted afterwards, so that one shard at a time takes room."""
        yield self.input(name)
        if (location := self._found.pop(name)) not in self._sized(name):
            os.unlink(location)

    def read(self, name: str) -> bytes:
        return self.input(name).path.read_bytes()

    def nearby(self, name: str) -> str | None:
        """A file on this disk that has the right name and size. It is not read."""
        return next(self._sized(name), None)

    def _sized(self, name: str) -> Iterator[str]:
        file = self.files[name]
        return (at for at in self.places(name, file) if os.path.isfile(at) and file.size in (None, os.path.getsize(at)))


def open_side(
    text: str, spec: SpecFile, plugins: Callable[[], Iterable[Code]], stack: ExitStack
) -> tuple[ReleaseRecord, Contents]:
    """A URL, a lock, a git revision, a checksum list, or a folder that has one. Its `files` are still to be chosen."""
    scratch = cache(lambda: stack.enter_context(TemporaryDirectory(prefix="releasebuild-")))
    if "://" in text:
        release = stack.enter_context(open_release(text, None, plugins))
        files = {name: File(sum_.digest, (release.sizes or {}).get(name)) for name, sum_ in release.checksums.items()}
        return files, Contents(without_secrets(text), {}, fetch=partial(_download, release, scratch))
    record, revision = read_record(text, spec), text if is_revision(text, spec) else None
    folder = spec.root if revision else text if os.path.isdir(text) else os.path.dirname(text)
    if not isinstance(record, Lock):
        return record, Contents(text, {}, lambda name, _: [os.path.join(folder, name)])
    locked = _LockedFiles(record, folder, revision, scratch)
    return record, Contents(os.path.basename(text) if text == spec.lock else text, {}, locked.places, locked.from_git)


def _download(release: PublishedRelease, scratch: Callable[[], str], name: str, file: File) -> str:
    folder, source = FolderStore(scratch()), partial(stream, release.store, name, no_progress)
    try:
        if folder.receive(name, release.checksums[name], source, no_progress, True):
            return folder.locate(name)
    except FileNotFoundError:
        raise StepError(f"is missing, though {release.listing} lists it", file=name) from None
    except StoreError as error:
        raise StepError(str(error), file=name, hint=error.hint) from None
    raise StepError(f"does not match {release.listing}, so it was changed after it was published", file=name)


class _LockedFiles:
    """A later build overwrites the outputs. But an output may be a copy of a source that is still here, or in git."""

    def __init__(self, lock: Lock, root: str, revision: str | None, scratch: Callable[[], str]) -> None:
        self._root, self._revision, self._scratch = root, revision, scratch
        self._list_folders = list_folders(lock)
        self._paths: defaultdict[str | None, list[str]] = defaultdict(list)
        for record in lock.steps.values():
            for output in record.outputs:
                self._paths[output.sha256].append(output.path)
            for source in record.fingerprint.files if record.fingerprint else ():
                self._paths[source.sha256].append(source.path)

    def places(self, name: str, file: File) -> list[str]:
        listed = (posixpath.join(folder, name) for folder in self._list_folders)
        return [os.path.join(self._root, path) for path in dict.fromkeys([*self._paths[file.sha256], *listed])]

    def from_git(self, name: str, file: File) -> str | None:
        for place in self.places(name, file):
            if self._revision and (data := file_at(self._revision, self._root, place)) is not None:
                with open(copy := os.path.join(self._scratch(), file.sha256), "wb") as target:
                    target.write(data)
                if hash_file(copy) == file.sha256:
                    return copy
        return None

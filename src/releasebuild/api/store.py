"""Where a release is published and fetched from: the interface behind the `releasebuild_store` hook."""

from __future__ import annotations

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, cast

from releasebuild.api.errors import Message, ReleaseError

CHUNK_SIZE = 1 << 19

Progress = Callable[[int], None]
"""Takes a number of bytes done. Raises once the work is no longer wanted."""


class StoreError(ReleaseError):
    """Fails the transfer with one line. With `retry_after`, the call is repeated after at least so many seconds."""

    def __init__(self, message: str, *, hint: str | None = None, retry_after: float | None = None) -> None:
        super().__init__(Message(message, hint=hint))
        self.hint = hint
        self.retry_after = retry_after


class DeniedError(StoreError):
    """Access is denied. Many servers answer so for a file that is not there, too."""


class ConflictError(StoreError):
    """Someone else is writing to the same place."""

    def __init__(self, message: str) -> None:
        super().__init__(message, hint="someone else may be publishing there: when they have finished, publish again")


class Checksum(NamedTuple):
    """The digest, in hex, of `prefix` and then a file's bytes. Only git's blob ids have a prefix."""

    digest: str
    algorithm: str = "sha256"
    prefix: bytes = b""

    @classmethod
    def of(cls, data: bytes) -> Checksum:
        return cls(hashlib.sha256(data).hexdigest())

    @property
    def is_sha256(self) -> bool:
        return self == Checksum(self.digest)

    def start(self) -> hashlib._Hash:
        """A digest that has been given the prefix."""
        digest: Any = hashlib.new(self.algorithm, self.prefix, usedforsecurity=False)  # its type varies with typeshed
        return cast("hashlib._Hash", digest)

    def compute(self, chunks: Iterable[bytes]) -> str:
        """The digest of these bytes, taken in the same way."""
        digest = self.start()
        for chunk in chunks:
            digest.update(chunk)
        return digest.hexdigest()

    def matches(self, chunks: Iterable[bytes]) -> bool:
        return self.compute(chunks) == self.digest


class LockedFile(NamedTuple):
    """A file to publish, or the part of one that starts at `offset`, with the size and digest that it must have."""

    name: str
    """Its name in the release, with `/` between folders."""
    location: str
    size: int
    sha256: str
    offset: int = 0

    @property
    def is_absent(self) -> bool:
        return not os.path.exists(self.location)

    def chunks(self, progress: Progress | None = None, *, verify: bool = True) -> Iterator[bytes]:
        """Its bytes. If they are not the locked ones it raises before the last chunk, so no upload of them ends.

        Leave out the hashing, with `verify=False`, only where something else compares them with `sha256`.
        """
        digest, left = hashlib.sha256(), self.size
        try:
            with open(self.location, "rb", buffering=0) as file:
                file.seek(self.offset)
                while True:
                    chunk = file.read(min(left, CHUNK_SIZE))
                    left -= len(chunk)
                    if verify:
                        digest.update(chunk)
                    if (left and not chunk) or (verify and not left and digest.hexdigest() != self.sha256):
                        raise self.changed()
                    if progress:
                        progress(len(chunk))
                    yield chunk
                    if not left:
                        return
        except OSError as error:  # which a client would take for the network's, and a caller for the store's
            raise ReleaseError(Message(f"cannot be read: {error.strerror}", self.location)) from None

    def changed(self) -> ReleaseError:
        hint = "leave the release alone while it is published; build, and publish again"
        return ReleaseError(Message("no longer has the bytes that were locked", self.location, hint=hint))


class FileState(NamedTuple):
    """What a store says about a file at one time. It goes into the lock, so it is the same on every machine."""

    size: int | None = None
    sha256: str | None = None
    etag: str | None = None
    """Any text that changes when the bytes do."""
    version: str | None = None
    """By which the store can give these bytes after the file has changed."""


class StoredFile(NamedTuple):
    """A file in a store, from which another store may copy it."""

    store: Store
    name: str
    url: str = ""
    """The store's, for messages."""
    state: FileState | None = None
    """An earlier state of the file, if that is what is meant."""


class AlteredError(ReleaseError):
    """A stored file no longer has the bytes that its list names."""

    def __init__(self, file: StoredFile) -> None:
        hint = "restore that release, or take the file from another one"
        super().__init__(Message(f"{file.name} was changed or deleted after it was published", file.url, hint=hint))


class Store(ABC):
    """The files below one URL. Methods are called from several threads at once, and raise `StoreError`.

    A store that can only be read needs `read` alone. One that can be written adds `files`, `write` and `delete`. The
    rest spare reading the files back.
    """

    @abstractmethod
    def read(self, name: str, offset: int = 0) -> Iterator[bytes]:
        """A file's bytes from `offset` on. Raises FileNotFoundError if there is none."""

    def files(self) -> Mapping[str, int] | None:
        """The size of every file, at any depth, or None if the store cannot list them."""
        return None

    def write(self, file: LockedFile, progress: Progress, *, replace: bool) -> None:
        """Store the file whole or not at all. Without `replace`, raise FileExistsError if the name is taken."""
        raise StoreError("can only be read")

    def delete(self, name: str) -> None:
        """Remove a file, if it is there."""
        raise StoreError("can only be read")

    def checks(self, file: LockedFile) -> bool:
        """Whether the server is known to refuse this file's upload if its bytes do not have their checksum."""
        return False

    def keeps_fragments(self, file: LockedFile) -> bool:
        """Whether an upload that is cut off may leave its first bytes under the file's name."""
        return False

    def checksum(self, name: str) -> Checksum | None:
        """What the server has on record for a file."""
        return None

    def holds(self, file: LockedFile) -> bool | None:
        """Whether the server's record of this name is that of this file, or None if it has none to go by."""
        recorded = self.checksum(file.name)
        if recorded is None:
            return None
        if recorded.is_sha256:
            return recorded.digest == file.sha256
        return None if file.is_absent else recorded.matches(file.chunks())

    def describe(self, name: str) -> FileState:
        """The file as it is now."""
        recorded = self.checksum(name)
        return FileState(sha256=recorded.digest if recorded and recorded.is_sha256 else None)

    def read_state(self, name: str, offset: int, state: FileState) -> Iterator[bytes]:
        """Like `read`, for the bytes that were described. Raises FileNotFoundError if they are known to be gone."""
        return self.read(name, offset)

    def version_of(self, name: str) -> str | None:
        """A text that changes with the file's bytes, as of the last `files` or `write`. It makes no request."""
        return None

    def can_copy(self, original: StoredFile) -> bool:
        """Whether the file can get here without passing through this machine's network."""
        return False

    def copy_from(self, original: StoredFile, file: LockedFile, progress: Progress, *, replace: bool) -> bool:
        """Like `write`, with the original's bytes. False if the server refuses to copy."""
        return False

    def check_files(self, files: Sequence[LockedFile]) -> list[str]:
        """Before any upload, raise if the server would refuse these files. Returns its warnings."""
        return []

    def lock_for_writing(self) -> AbstractContextManager[bool]:
        """Keep other publishers out, or raise ConflictError. Gives False if the store has no lock that a kill frees."""
        return nullcontext(False)

    def canonical_address(self) -> str | None:
        """The same text for every spelling of this place. It ends in `/`. For a local folder it is the real path."""
        return None

    def finish_writing(self) -> None:  # noqa: B027 (most have nothing to do)
        """Called when a whole release has been written."""

    def close(self) -> None:  # noqa: B027 (most have nothing to release)
        """Called once, at the end."""


class Change(NamedTuple):
    """One part of a commit. With no file, it deletes the name."""

    name: str
    file: LockedFile | None = None
    original: StoredFile | None = None


class Repository(Store):
    """A store with commits and tags, seen at one commit. Each file has a checksum on record."""

    @abstractmethod
    def at(self, revision: str | None) -> Repository:
        """The same repository at a branch, tag or commit as it is now."""

    @abstractmethod
    def commit_id(self) -> str | None:
        """None if there is no such repository or revision."""

    @abstractmethod
    def create(self, *, private: bool) -> Repository:
        """Make the missing repository or branch, with no files, and return its state."""

    @abstractmethod
    def commit(self, changes: Sequence[Change], message: str, progress: Progress) -> tuple[Repository, bool]:
        """Change the branch all at once, unless it has moved. Returns its new state, and whether it had moved."""

    @abstractmethod
    def tag(self, name: str, *, move: bool) -> None: ...

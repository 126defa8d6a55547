"""Reads the record of a release: a lock, a checksum list, or the lock of a git revision."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from releasebuild.api.errors import InvalidError, Message, ReleaseError, blame
from releasebuild.engine.lock.fingerprint import Fingerprint
from releasebuild.engine.lock.history import UnknownRevisionError, lock_at
from releasebuild.engine.lock.reader import parse_lock
from releasebuild.engine.lock.record import Lock
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings import checksums
from releasebuild.spec.model import SpecFile

# White space and byte order marks, in UTF-8 and UTF-16.
BLANK = b" \t\r\n\0\xef\xbb\xbf\xff\xfe"


class File(NamedTuple):
    sha256: str
    size: int | None
    """None for a file in a checksum list that does not lie beside it."""


Listing: TypeAlias = Mapping[str, File]
ReleaseRecord: TypeAlias = "Lock | Listing"


def is_revision(text: str, spec: SpecFile) -> bool:
    """A file of that name comes before a revision. A folder does not, since `v1.0` may well be both."""
    if not os.path.isdir(text):
        return text != spec.lock and not os.path.exists(text)
    try:
        lock_at(text, spec.lock)
    except UnknownRevisionError:
        return False
    return True


def read_record(text: str, spec: SpecFile) -> ReleaseRecord:
    if not is_revision(text, spec):
        if path := list_in(text) if os.path.isdir(text) else text:
            return read_file(path)
        hint = "a folder is compared with another by its checkpoints, and with a lock or a list by its own list"
        raise InvalidError(Message("has no SHA256SUMS", text, hint=hint))
    try:
        lock = lock_at(text, spec.lock)
    except UnknownRevisionError as error:
        hint = f"name a lock, a checksum file, a revision, a folder or a checkpoint\n{error.messages[0].hint}"
        raise InvalidError(Message("is neither a file nor a git revision", text, hint=hint)) from None
    if lock is None:
        raise ReleaseError(Message(f"the revision {text} has no {os.path.basename(spec.lock)}"))
    return lock


def list_folders(lock: Lock) -> dict[str, Fingerprint]:
    """The folders for which a `sha256sums` step has written a list, each with that step's fingerprint."""
    prints = (record.fingerprint for record in lock.steps.values() if record.fingerprint)
    return {os.path.dirname(each.output or "") or ".": each for each in prints if each.uses == "sha256sums"}


def list_in(folder: str) -> str | None:
    name = checksums.find_list(os.listdir(folder))
    return name and os.path.join(folder, name)


def read_file(path: str) -> ReleaseRecord:
    with open(path, "rb") as file, blame(path, FormatError):
        head = file.read(64)
        if head.lstrip(BLANK).startswith(b"{"):
            return parse_lock(head + file.read(), path)
        # A pipe, as from <(git show ...), has no size to check and cannot be opened again.
        digests = checksums.load(path) if file.seekable() else checksums.parse(head + file.read())
    return {name: File(digest, _size(os.path.join(os.path.dirname(path), name))) for name, digest in digests.items()}


def _size(path: str) -> int | None:
    return os.path.getsize(path) if os.path.isfile(path) else None

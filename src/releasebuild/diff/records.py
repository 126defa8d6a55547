"""Reads the record of a release: a lock, a checksum list, or the lock of a git revision."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TypeAlias

from releasebuild.api.errors import InvalidError, Message, ReleaseError, blame
from releasebuild.engine.lock.history import UnknownRevisionError, lock_at
from releasebuild.engine.lock.reader import parse_lock
from releasebuild.engine.lock.record import Lock
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings import checksums
from releasebuild.spec.model import SpecFile

Digests: TypeAlias = Mapping[str, str]
"""SHA-256 by path."""
ReleaseRecord: TypeAlias = "Lock | Digests"

# White space and byte order marks, in UTF-8 and UTF-16.
_BLANK = b" \t\r\n\0\xef\xbb\xbf\xff\xfe"


def read_record(text: str, spec: SpecFile) -> ReleaseRecord:
    """A file of that name comes before a revision. A folder does not, since `v1.0` may well be both."""
    if os.path.exists(text) and not os.path.isdir(text):
        return read_file(text)
    try:
        lock = lock_at(text, spec.lock)
    except UnknownRevisionError as error:
        hint = f"name a lock, a checksum file or a revision\n{error.messages[0].hint}"
        raise InvalidError(Message("is neither a file nor a git revision", text, hint=hint)) from None
    if lock is None:
        raise ReleaseError(Message(f"the revision {text} has no {os.path.basename(spec.lock)}"))
    return lock


def read_file(path: str) -> ReleaseRecord:
    with open(path, "rb") as file, blame(path, FormatError):
        head = file.read(64)
        if head.lstrip(_BLANK).startswith(b"{"):
            return parse_lock(head + file.read(), path)
        # A pipe, as from <(git show ...), has no size to check and cannot be opened again.
        return checksums.load(path) if file.seekable() else checksums.parse(head + file.read())

"""Downloading the files of a snapshot, and telling how a source differs from one."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from releasebuild.api.store import Checksum, FileState, Progress, Store, StoredFile, StoreError
from releasebuild.stores.folder import FolderStore
from releasebuild.stores.release import included
from releasebuild.stores.snapshot import Snapshot
from releasebuild.stores.transfer import retrying, stream

UPDATE_HINT = "to take what the source has now, run: releasebuild build --update"


def download(store: Store, name: str, state: FileState, scratch: str, progress: Progress) -> tuple[str, str]:
    """The file's path below `scratch`, and its SHA-256. What an earlier run got of the same bytes is not got again."""
    identity = state.etag or state.sha256 or os.urandom(8).hex()
    folder = FolderStore(os.path.join(scratch, hashlib.sha256(os.fsencode(f"{name}\0{identity}")).hexdigest()[:16]))
    base = name.rpartition("/")[2]
    expected = Checksum(state.sha256 or "")
    digest = digest_of(folder, base, progress)
    if digest is None or expected.digest not in ("", digest):
        try:
            digest = folder.download(StoredFile(store, name, state=state), base, expected, progress, replace=True)
        except FileNotFoundError:
            raise StoreError(f"no longer has {name} as it was pinned", hint=UPDATE_HINT) from None
    path = os.path.join(folder.root, base)
    # A repository knows a small file by git's id, which is no SHA-256.
    recorded = store.checksum(name) if digest and not state.sha256 and store.as_repository() else None
    if digest and state.size in (None, os.path.getsize(path)) and (not recorded or recorded.matches(folder.read(base))):
        return path, digest
    folder.delete(base)
    raise StoreError(
        f"{name} does not have the bytes that the lock, the source's list or sha256 names", hint=UPDATE_HINT
    )


def digest_of(store: Store, name: str, progress: Progress) -> str | None:
    with suppress(FileNotFoundError):
        return Checksum("").compute(stream(store, name, progress))
    return None


def differences(
    store: Store, now: Snapshot, pinned: Snapshot, include: Sequence[str], progress: Progress
) -> Iterator[str]:
    """Of the included files."""

    def is_same(name: str) -> bool:
        old, new = pinned.files[name], now.files[name]
        is_listed = new.etag is not None  # a web server's mark also changes when a file is only touched
        with suppress(FileNotFoundError):
            if not new.sha256 and not (is_listed and new.etag == old.etag):
                new = retrying(partial(store.describe, name), progress)
            if old.sha256 and new.sha256:
                return old.sha256 == new.sha256
            if old.etag and new.etag and (old.etag == new.etag or is_listed):
                return old.etag == new.etag
            if None not in (old.size, new.size) and old.size != new.size:
                return False
            return digest_of(store, name, progress) == old.sha256
        return False

    for name in sorted(included({*pinned.files, *now.files}, include)):
        if name not in now.files:
            yield f"{name} was removed at the source"
        elif name not in pinned.files:
            yield f"{name} was added at the source"
        elif not is_same(name):
            yield f"{name} changed at the source"

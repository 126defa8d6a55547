"""What the step `download` reads: one file, a folder or a commit, as it is now or as it was pinned."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from releasebuild.api.errors import blame
from releasebuild.api.pins import Remote, without_secrets
from releasebuild.api.store import Checksum, DeniedError, FileState, Progress, Repository, Store, StoredFile, StoreError
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings import checksums
from releasebuild.formats.listings.names import inner_name, refuse_clashes
from releasebuild.stores import errors_about, split_url
from releasebuild.stores.folder import FolderStore
from releasebuild.stores.release import NEW_LIST, OLD_LIST, list_files, parse_list, read_recorded, split_list_name
from releasebuild.stores.transfer import digest_of, in_parallel, retrying


@dataclass
class Source:
    store: Store
    files: dict[str, FileState]
    is_one_file: bool
    commit: str | None

    def as_pin(self) -> dict[str, Any]:
        files = {name: _given(self.files[name]._asdict()) for name in sorted(self.files)}
        return _given({"commit": self.commit, "one_file": self.is_one_file or None, "files": files})

    def describe(self, names: Iterable[str], progress: Progress) -> None:
        """Add what only a request for each file tells, such as its version, unless it has changed since the listing."""

        def complete(name: str, progress: Progress) -> None:
            listed = self.files[name]
            with suppress(FileNotFoundError):  # which the download reports
                now = retrying(partial(self.store.describe, name), progress)
                if listed.etag in (None, now.etag):
                    self.files[name] = now._replace(**_given(listed._asdict()))

        in_parallel(complete, {name: 0 for name in names if not _is_only_in_list(self.files[name])}, progress)

    def has_changed(self, name: str, old: FileState, progress: Progress) -> bool:
        """It reads the file only if nothing else tells. A file may have been edited though the list is the same."""
        listed = self.files[name]
        if listed.sha256 and old.sha256 and listed.sha256 != old.sha256:
            return True
        if (listed.etag and listed.etag == old.etag) or (_is_only_in_list(listed) and not old.etag):
            return False
        with suppress(FileNotFoundError):
            now = retrying(partial(self.store.describe, name), progress)
            if old.sha256 and now.sha256:
                return old.sha256 != now.sha256
            # A web server's ETag also changes when a file is only touched. A bucket's does not.
            if old.etag and now.etag and (old.etag == now.etag or (listed.etag and not listed.sha256)):
                return old.etag != now.etag
            is_resized = None not in (old.size, now.size) and old.size != now.size
            return is_resized or digest_of(self.store, name, progress) != (old.sha256 or listed.sha256)
        return True

    def follow(self, pinned: Mapping[str, FileState], changed: Collection[str]) -> None:
        """Take over from an earlier pin, so that `--update` downloads only what has changed."""
        for name in sorted(pinned.keys() & self.files.keys()):
            old, new = pinned[name], self.files[name]
            if name in changed and new.sha256 and new.sha256 == old.sha256:  # nobody could download the new pin
                hint = f'build without --update to keep the pinned bytes, or add "!/{name}" to include'
                raise StoreError(f"{name} was changed there, and no longer matches the source's list", hint=hint)
            if new.etag and (new.etag, new.size) == (old.etag, old.size):
                self.files[name] = new._replace(sha256=new.sha256 or old.sha256)

    def download(self, name: str, sha256: str | None, scratch: str, progress: Progress) -> tuple[str, str]:
        """The file's path below `scratch`, and its SHA-256. It carries on from an earlier run for the same bytes."""
        state = self.files[name]._replace(sha256=sha256)
        identity = state.etag or sha256 or os.urandom(8).hex()
        key = hashlib.sha256(os.fsencode(f"{name}\0{identity}")).hexdigest()[:16]
        folder, base = FolderStore(os.path.join(scratch, key)), name.rpartition("/")[2]
        path, digest = os.path.join(folder.root, base), digest_of(folder, base, progress)
        hint = "to take what the source has now, run: releasebuild build --update"
        hint += "" if self.is_one_file else f'\nto leave the file out, add "!/{name}" to include'
        if digest is None or sha256 not in (None, digest):
            original = StoredFile(self.store, name, state=state)
            try:
                digest = folder.download(original, base, Checksum(sha256 or ""), progress, replace=True)
            except FileNotFoundError:
                message = f"no longer has {name} as it was pinned, or that is no regular file"
                raise StoreError(message, hint=hint) from None
        if digest and state.size in (None, os.path.getsize(path)):
            # A repository knows a small file by git's id, which is no SHA-256.
            recorded = self.store.checksum(name) if self.commit and not sha256 else None
            if not recorded or recorded.matches(folder.read(base)):
                return path, digest
        folder.delete(base)
        raise StoreError(f"{name} does not have the bytes that the lock, the source's list or sha256 names", hint=hint)


def pinned_files(pin: Any) -> dict[str, FileState]:
    return {inner_name(name): FileState(**state) for name, state in pin["files"].items()}


@contextmanager
def open_source(remote: Remote, pin: Any = None) -> Iterator[Source]:
    """The source as it was pinned or, without a pin, as it is now."""
    url, list_name = split_list_name(remote.options["url"])
    title = without_secrets(url)
    with ExitStack() as stack:

        def open_store(address: str) -> Store:
            store = stack.enter_context(remote.open_store(address))
            stack.enter_context(errors_about(title))
            return store

        if pin:
            is_one_file, commit = pin.get("one_file", False), pin.get("commit")
            store = open_store(split_url(url)[0] if is_one_file else url)
            store = store.at(commit) if isinstance(store, Repository) else store
            source = Source(store, pinned_files(pin), is_one_file, commit)
        else:
            with blame(title, FormatError):
                source = _current(url, list_name, open_store)
        yield source


def _current(url: str, list_name: str | None, open_store: Callable[[str], Store]) -> Source:
    store, sizes = open_store(url), None
    with suppress(NotADirectoryError):
        sizes = list_files(store)
    parent, name = split_url(url)
    if name and not sizes and not list_name and _is_file(above := open_store(parent), name, store, sizes is None):
        store, files, is_one_file = above, {name: FileState()}, True
    else:
        files, is_one_file = _files(store, sizes, list_name), False
    return Source(store, files, is_one_file, store.commit_id() if isinstance(store, Repository) else None)


def _is_file(parent: Store, name: str, as_folder: Store, may_be_page: bool) -> bool:
    """A web server may show a folder as a page, or deny that page."""
    try:
        start = retrying(lambda: next(iter(parent.read(name)), b"")).lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    except FileNotFoundError:
        return False
    except DeniedError:
        with suppress(DeniedError):
            if read_recorded(as_folder, checksums.NAME):
                return False
        raise
    is_page = may_be_page and start.startswith((b"<!doctype html", b"<html"))
    return name.lower().endswith((".html", ".htm")) or not is_page


def _files(store: Store, sizes: Mapping[str, int] | None, list_name: str | None) -> dict[str, FileState]:
    is_local = isinstance(store, FolderStore)  # its versions are inodes, which differ between machines
    files = {
        name: FileState(size, etag=None if is_local else store.version_of(name)) for name, size in (sizes or {}).items()
    }
    list_name = list_name or checksums.find_list(files) or checksums.NAME
    data = read_recorded(store, list_name) if sizes is None or list_name in sizes else None
    if data is not None:
        digests = parse_list(store, list_name, data) | {list_name: Checksum.of(data)}
        files |= {name: files.get(name, FileState())._replace(sha256=one.digest) for name, one in digests.items()}
    elif files.keys() & {NEW_LIST, OLD_LIST}:
        raise StoreError("holds a release that is not finished", hint="build again when it has been published")
    elif not files.keys() - {".gitattributes"}:
        hint = f"a folder that cannot be listed, as on a web server, needs a {checksums.NAME}"
        raise StoreError("has no files, or there is no such file", hint=hint if sizes is None else None)
    files = {inner_name(name): state for name, state in files.items() if name not in (NEW_LIST, OLD_LIST)}
    refuse_clashes(files.keys())
    return files


def _is_only_in_list(state: FileState) -> bool:
    """As on a web server, which cannot list its files. There the list says all that is needed."""
    return state.size is None and state.sha256 is not None


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}

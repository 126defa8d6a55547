"""What the source of a download holds at one time: one file, a folder, or a commit. It needs no list."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from releasebuild.api.errors import blame
from releasebuild.api.pins import without_secrets
from releasebuild.api.store import Checksum, DeniedError, FileState, Progress, Store, StoreError
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings import checksums
from releasebuild.formats.listings.names import inner_name, refuse_clashes
from releasebuild.stores import errors_about, require_existing, split_url
from releasebuild.stores.release import NEW_LIST, OLD_LIST, parse_list, read_recorded, split_list_name
from releasebuild.stores.transfer import in_parallel, retrying

Opener = Callable[[str], AbstractContextManager[Store]]


@dataclass
class Snapshot:
    files: dict[str, FileState]
    is_one_file: bool = False
    commit: str | None = None

    @classmethod
    def from_json(cls, value: Any) -> Snapshot:
        files = {inner_name(name): FileState(**state) for name, state in value["files"].items()}
        return cls(files, value.get("one_file", False), value.get("commit"))

    def as_json(self) -> dict[str, Any]:
        files = {name: _given(self.files[name]._asdict()) for name in sorted(self.files)}
        return _given({"commit": self.commit, "one_file": self.is_one_file or None, "files": files})

    def describe(self, store: Store, names: Iterable[str], progress: Progress) -> None:
        """Add what only a request for each file tells, such as its version, unless it has changed since the listing."""

        def complete(name: str, progress: Progress) -> None:
            listed = self.files[name]
            with suppress(FileNotFoundError):  # which the download reports
                now = retrying(partial(store.describe, name), progress)
                if listed.etag in (None, now.etag):
                    self.files[name] = now._replace(**_given(listed._asdict()))

        # Where there is a list and no listing, as on a web server, the list says all that is needed.
        in_parallel(
            complete, [n for n in names if self.files[n].size is not None or not self.files[n].sha256], progress
        )


@contextmanager
def open_snapshot(url: str, open_store: Opener, pinned: Snapshot | None = None) -> Iterator[tuple[Store, Snapshot]]:
    """The source as it is now, or as it was pinned."""
    url, list_name = split_list_name(url)
    parent, name = split_url(url)
    if not (pinned and pinned.is_one_file):
        with open_store(url) as store:
            if pinned:
                yield _at_commit(store, pinned), pinned
                return
            require_existing(store)
            sizes = None
            with suppress(DeniedError, NotADirectoryError):
                sizes = retrying(store.files)
            if sizes or list_name or not name or not _is_file(parent, name, open_store):
                with blame(without_secrets(url), FormatError):
                    files = _files(store, sizes, list_name)
                yield store, Snapshot(files, commit=_commit_id(store))
                return
    with open_store(parent) as store, errors_about(without_secrets(url)):
        yield _at_commit(store, pinned), pinned or Snapshot({name: FileState()}, True, _commit_id(store))


def _is_file(parent: str, name: str, open_store: Opener) -> bool:
    """A web server may show a folder as a page."""
    with open_store(parent) as store, suppress(FileNotFoundError, DeniedError):
        start = retrying(lambda: next(iter(store.read(name)), b"")).lstrip(b"\xef\xbb\xbf \t\r\n").lower()
        return name.lower().endswith((".html", ".htm")) or not start.startswith((b"<!doctype html", b"<html"))
    return False


def _files(store: Store, sizes: Mapping[str, int] | None, list_name: str | None) -> dict[str, FileState]:
    # A folder's versions are inodes, which differ between machines.
    is_local = (store.canonical_address() or "").startswith("/")
    etag_of = (lambda _: None) if is_local else store.version_of
    files = {name: FileState(size, etag=etag_of(name)) for name, size in (sizes or {}).items()}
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


def _at_commit(store: Store, pinned: Snapshot | None) -> Store:
    repository = store.as_repository()
    return repository.at(pinned.commit) if repository and pinned else store


def _commit_id(store: Store) -> str | None:
    repository = store.as_repository()
    return repository.commit_id() if repository else None


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}

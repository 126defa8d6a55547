"""`hf://[datasets/]owner/name[@revision][/folder]`: a repository on the Hugging Face Hub, seen at one commit."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, constants, errors, hf_hub_url, utils
from huggingface_hub.hf_api import RepoFile

from releasebuild.api.errors import ReleaseError
from releasebuild.api.store import Checksum, LockedFile, Progress, Repository, Store, StoreError
from releasebuild.stores.http import TIMEOUT, HttpClient, refusal, unreachable
from releasebuild.stores.transfer import retrying

_URL = re.compile(
    r"(?i:hf)://(?:(?P<kind>dataset|model|space)s/)?(?P<repo>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(?P<folder>.*))?"
)
_LOGIN_HINT = "log in with `hf auth login`, or set HF_TOKEN"
# The Hub limits requests, so files are announced in batches. The bar moves after each.
_BATCH_FILES = 256
_BATCH_BYTES = 1 << 30


class _MissingError(StoreError):
    """There is no such repository, revision or folder, or none that these credentials may see."""


class _MovedError(StoreError):
    """The branch is no longer at the commit that was compared with."""


class _Address(NamedTuple):
    kind: str
    repo: str
    revision: str | None
    prefix: str


class HubStore(Repository):
    def __init__(self, address: _Address, client: HttpClient) -> None:
        self._address = address
        self._client = client
        self._api = HfApi()

    def at(self, revision: str | None) -> HubStore:
        return HubStore(self._address._replace(revision=revision), self._client)

    def commit_id(self) -> str | None:
        return self._commit

    def files(self) -> dict[str, int]:
        return {name: file.size for name, file in self._tree.items()}

    def read(self, name: str, offset: int = 0) -> Iterator[bytes]:
        if name not in self._tree:
            raise FileNotFoundError(name)
        kind, repo, _, prefix = self._address
        url = hf_hub_url(repo, prefix + name, repo_type=kind, revision=self._commit)
        return self._client.get(url, self._headers, name, offset)

    def checksum(self, name: str) -> Checksum | None:
        if (file := self._tree.get(name)) is None:
            raise FileNotFoundError(name)
        if file.lfs:
            return Checksum(file.lfs.sha256)
        return Checksum(file.blob_id, "sha1" if len(file.blob_id) == 40 else "sha256", b"blob %d\0" % file.size)

    def checks(self, file: LockedFile) -> bool:
        """git computes a small file's id, and the client a large one's digest from what it uploads."""
        return True

    def commit(
        self, files: Sequence[LockedFile], deletions: Sequence[str], message: str, progress: Progress, *, private: bool
    ) -> HubStore:
        _, _, branch, prefix = self._address
        parent = self._commit
        if parent is None:
            if branch:
                raise StoreError(f"there is no revision {branch} or no such repository")
            self._call("create_repo", private=private, exist_ok=True)
            parent = self.at(None)._commit
        additions = [addition for batch in _batches(files) for addition in self._upload(batch, progress)]
        operations = [*additions, *(CommitOperationDelete(prefix + name, is_folder=False) for name in deletions)]
        try:
            info = self._call(
                "create_commit", operations=operations, commit_message=message, revision=branch, parent_commit=parent
            )
        except _MovedError:  # perhaps by this very commit, whose answer was lost. The caller compares the files.
            return self.at(branch)
        return self.at(info.oid)

    def tag(self, name: str, *, move: bool) -> None:
        if move:
            with suppress(_MissingError):
                self._call("delete_tag", tag=name)
        self._call("create_tag", tag=name, revision=self._commit, exist_ok=True)

    def close(self) -> None:
        self._client.close()

    @cached_property
    def _headers(self) -> dict[str, str]:
        return utils.build_hf_headers(library_name="releasebuild")

    @cached_property
    def _commit(self) -> str | None:
        with suppress(_MissingError):
            return str(self._call("repo_info", revision=self._address.revision, timeout=TIMEOUT).sha)
        return None

    @cached_property
    def _tree(self) -> dict[str, RepoFile]:
        kind, repo, _, prefix = self._address

        def listed() -> dict[str, RepoFile]:
            with suppress(_MissingError), _translated():
                entries = self._api.list_repo_tree(
                    repo, prefix[:-1] or None, recursive=True, revision=self._commit, repo_type=kind
                )
                return {entry.path.removeprefix(prefix): entry for entry in entries if isinstance(entry, RepoFile)}
            return {}

        return retrying(listed) if self._commit else {}

    def _upload(self, files: Sequence[LockedFile], progress: Progress) -> list[CommitOperationAdd]:
        """Upload the large files. The small ones travel in the commit."""
        stamps = [_stamp(file) for file in files]
        with _translated():
            additions = [CommitOperationAdd(self._address.prefix + file.name, file.location) for file in files]
        with _without_bars():
            self._call("preupload_lfs_files", additions=additions, revision=self._address.revision)
        for file, stamp, addition in zip(files, stamps, additions, strict=True):
            if getattr(addition, "_should_ignore", False):  # the commit would leave it out, in silence
                raise StoreError(f"the repository's .gitignore matches {file.name}", hint="change that file on the Hub")
            if addition.path_or_fileobj:  # the client empties it once the file is uploaded
                addition.path_or_fileobj = b"".join(file.chunks())
            elif addition.upload_info.sha256.hex() != file.sha256 or _stamp(file) != stamp:
                raise file.changed()
            progress(file.size)
        return additions

    def _call(self, method: str, **fields: Any) -> Any:
        def call() -> Any:
            with _translated():
                return getattr(self._api, method)(self._address.repo, repo_type=self._address.kind, **fields)

        return retrying(call)


def open_url(url: str) -> Store:
    parts = _URL.fullmatch(url)
    if parts is None or parts["repo"].partition("/")[0] in ("datasets", "models", "spaces"):
        raise StoreError("is not of the form hf://OWNER/NAME or hf://datasets/OWNER/NAME")
    prefix = "".join(f"{folder}/" for folder in (parts["folder"] or "").split("/") if folder)
    revision = parts["revision"] and unquote(parts["revision"])
    return HubStore(_Address(parts["kind"] or "model", parts["repo"], revision, prefix), HttpClient())


def _stamp(file: LockedFile) -> tuple[int, ...]:
    status = os.stat(file.location)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _batches(files: Sequence[LockedFile]) -> Iterator[Sequence[LockedFile]]:
    start = size = 0
    for end, file in enumerate(files, 1):
        size += file.size
        if end == len(files) or end - start == _BATCH_FILES or size >= _BATCH_BYTES:
            yield files[start:end]
            start, size = end, 0


@contextmanager
def _without_bars() -> Iterator[None]:
    """The client's own would cut through ours, and through a log."""
    were_shown = not utils.are_progress_bars_disabled() and constants.HF_HUB_DISABLE_PROGRESS_BARS is None
    if were_shown:
        utils.disable_progress_bars()
    try:
        yield
    finally:
        if were_shown:
            utils.enable_progress_bars()


@contextmanager
def _translated() -> Iterator[None]:
    """The client raises the errors of whichever HTTP library its version uses, and of Xet, some of them wrapped."""
    try:
        yield
    except ReleaseError:
        raise
    except Exception as outer:
        error = outer.__cause__ if type(outer) is RuntimeError and outer.__cause__ else outer
        if isinstance(error, errors.HfHubHTTPError):
            raise _refusal(error) from None
        if any(kind.__name__ == "TransportError" for kind in type(error).__mro__):
            raise unreachable(error) from None
        raise StoreError(" ".join(str(error).split())) from None


def _refusal(error: errors.HfHubHTTPError) -> Exception:
    status = error.response.status_code
    message = f"{error.server_message or 'the Hub refuses'} (HTTP {status})"
    missing = (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.EntryNotFoundError)
    if isinstance(error, missing) and not isinstance(error, errors.GatedRepoError):
        return _MissingError(message, hint=_LOGIN_HINT)
    if status in (401, 403):
        return StoreError(message, hint=f"{_LOGIN_HINT}, with a token that is allowed to do this")
    return _MovedError(message) if status in (409, 412) else refusal(status, error.response.headers, message)

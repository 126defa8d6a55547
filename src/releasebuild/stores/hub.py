"""A repository on the Hugging Face Hub, seen at one commit."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any
from urllib.parse import quote

import huggingface_hub as hf
from huggingface_hub import constants, errors, utils
from huggingface_hub.hf_api import RepoFile

from releasebuild.api.errors import ReleaseError
from releasebuild.api.store import (
    Change,
    Checksum,
    ConflictError,
    FileState,
    LockedFile,
    Progress,
    Repository,
    StoredFile,
    StoreError,
)
from releasebuild.formats.text.hub_url import HubUrl
from releasebuild.stores.http import TIMEOUT, HttpStore, refusal, unreachable
from releasebuild.stores.transfer import no_progress, retrying

_LOGIN_HINT = "log in with `hf auth login`, or set HF_TOKEN"
# The Hub limits requests, so files are announced in batches. The bar moves after each.
_BATCH_FILES = 256
_BATCH_BYTES = 1 << 30


class _MissingError(StoreError):
    """There is no such repository, revision or folder, or none that these credentials may see."""


class _MovedError(StoreError):
    """The branch is no longer at the commit that was compared with."""


class _Api(hf.HfApi):
    def _validate_yaml(self, *_: Any, **__: Any) -> None:
        """`check_files` has done it, before the uploads and with retries."""


class HubStore(Repository):
    def __init__(self, address: HubUrl, web: HttpStore, trees: dict[str, dict[str, RepoFile]]) -> None:
        """The states of one repository share the connections for downloads, and the listing of each commit."""
        self._address, self._web, self._trees = address, web, trees
        self._api = _Api()

    def at(self, revision: str | None) -> HubStore:
        return HubStore(self._address._replace(revision=revision), self._web, self._trees)

    def canonical_address(self) -> str:
        return f"hf://{self._address.repository}@{quote(self._address.branch, safe='')}/{self._address.prefix}"

    def commit_id(self) -> str | None:
        return self._commit

    def files(self) -> dict[str, int]:
        return {name: file.size for name, file in self._tree.items()}

    def read(self, name: str, offset: int = 0) -> Iterator[bytes]:
        kind, repo, _, prefix = self._address
        folder = f"{constants.REPO_TYPES_URL_PREFIXES.get(kind, '')}{repo}/resolve/{self._commit}/{prefix}"
        return self._web.read_state(name, offset, self.describe(name)._replace(etag=None), folder)

    def checksum(self, name: str) -> Checksum:
        if (file := self._tree.get(name)) is None:
            raise FileNotFoundError(name)
        if file.lfs:
            return Checksum(file.lfs.sha256)
        return Checksum(file.blob_id, "sha1" if len(file.blob_id) == 40 else "sha256", b"blob %d\0" % file.size)

    def describe(self, name: str) -> FileState:
        checksum = self.checksum(name)
        return FileState(self._tree[name].size, checksum.digest if checksum.is_sha256 else None, checksum.digest)

    def version_of(self, name: str) -> str | None:
        return self.checksum(name).digest if name in self._tree else None

    def checks(self, file: LockedFile) -> bool:
        """git computes a small file's id, and the client a large one's digest from what it uploads."""
        return True

    def can_copy(self, original: StoredFile) -> bool:
        """Only a large file is stored by its digest. Between repositories it takes Xet, and a recent client."""
        source = original.store
        if not isinstance(source, HubStore) or not (file := source._tree.get(original.name)) or not file.lfs:
            return False
        is_ours = source._address.repository == self._address.repository
        return is_ours or bool(hasattr(hf.CommitOperationCopy, "src_repo_id") and file.xet_hash)

    def check_files(self, files: Sequence[LockedFile]) -> list[str]:
        card = next((file for file in files if self._address.prefix + file.name == "README.md"), None)
        if card is None or card.is_absent:
            return []
        question = {"content": b"".join(card.chunks()).decode(errors="replace"), "repoType": self._address.kind}

        def validate() -> list[str]:
            with _translated():
                url = f"{self._api.endpoint}/api/validate-yaml"
                response = utils.get_session().post(url, json=question, headers=_headers())
                if response.status_code == 400 and (faults := response.json().get("errors")):
                    reasons = "; ".join(str(fault.get("message")) for fault in faults)
                    raise StoreError(f"the Hub refuses README.md: {reasons}", hint="correct the card's front matter")
                utils.hf_raise_for_status(response)
                return [f"README.md: {warning.get('message')}" for warning in response.json().get("warnings", ())]

        return retrying(validate)

    def create(self, *, private: bool) -> HubStore:
        branch = self._address.branch
        if re.fullmatch("refs/.*|[0-9a-f]{40}", branch):
            raise StoreError(f"there is no revision {branch}, or no such repository")
        if branch == "main" or self.at(None)._commit is None:
            self._call("create_repo", private=private, exist_ok=True)
        if branch == "main":
            return self.at(self._address.revision)
        # The Hub makes no empty branch. A repository's first commit has only .gitattributes, unless git pushed it.
        first = None
        with suppress(_MissingError):
            first = self._call("list_repo_commits")[-1].commit_id
        with suppress(_MovedError):  # it is there by now
            self._call("create_branch", branch=branch, revision=first)
        root = HubStore(self._address._replace(prefix=""), self._web, {})
        if root._commit != (first or self.at(None)._commit):
            raise ConflictError(f"someone else has just made the branch {branch}")
        if inherited := [Change(name) for name in root._tree if name != ".gitattributes"]:
            root, has_moved = root.commit(inherited, "Start without the files of main", no_progress)
            if has_moved and root._tree.keys() - {".gitattributes"}:
                raise ConflictError(f"someone else has just changed the branch {branch}")
        return self._after(root._commit)

    def commit(self, changes: Sequence[Change], message: str, progress: Progress) -> tuple[HubStore, bool]:
        _, _, branch, prefix = self._address
        deletions = [hf.CommitOperationDelete(prefix + name, is_folder=False) for name, file, _ in changes if not file]
        files = [file for _, file, original in changes if file and not original]
        copies = [self._copy(original, name) for name, _, original in changes if original]
        progress(sum(file.size for _, file, original in changes if file and original))
        operations = [*deletions, *copies, *(one for batch in _batches(files) for one in self._upload(batch, progress))]
        fields = {"commit_message": message, "revision": branch, "parent_commit": self._commit}
        try:
            return self._after(self._call("create_commit", operations=operations, **fields).oid), False
        except _MovedError:  # perhaps by this very commit, whose answer was lost. The caller compares the files.
            return self.at(branch), True

    def tag(self, name: str, *, move: bool) -> None:
        if move:
            with suppress(_MissingError):
                self._call("delete_tag", tag=name)
        self._call("create_tag", tag=name, revision=self._commit, exist_ok=True)

    def close(self) -> None:
        self._web.close()

    @cached_property
    def _commit(self) -> str | None:
        with suppress(_MissingError):
            return str(self._call("repo_info", revision=self._address.revision, timeout=TIMEOUT).sha)
        return None

    def _after(self, commit: str | None) -> HubStore:
        """The same branch, at a commit that is known."""
        state = self.at(self._address.revision)
        state._commit = commit
        return state

    @property
    def _tree(self) -> dict[str, RepoFile]:
        kind, repo, _, prefix = self._address

        def listed() -> dict[str, RepoFile]:
            with suppress(_MissingError), _translated():
                entries = self._api.list_repo_tree(
                    repo, prefix[:-1] or None, recursive=True, revision=self._commit, repo_type=kind
                )
                return {entry.path.removeprefix(prefix): entry for entry in entries if isinstance(entry, RepoFile)}
            return {}

        if self._commit and self._commit not in self._trees:
            self._trees[self._commit] = retrying(listed)
        return self._trees.get(self._commit or "", {})

    def _copy(self, original: StoredFile, name: str) -> hf.CommitOperationCopy:
        assert isinstance(original.store, HubStore)
        source = original.store._address
        is_ours = source.repository == self._address.repository
        other: dict[str, Any] = {} if is_ours else {"src_repo_id": source.repo, "src_repo_type": source.kind}
        paths = source.prefix + original.name, self._address.prefix + name
        with _translated():
            return hf.CommitOperationCopy(*paths, src_revision=original.store._commit, **other)

    def _upload(self, files: Sequence[LockedFile], progress: Progress) -> list[hf.CommitOperationAdd]:
        """Upload the large files. The small ones travel in the commit."""
        stamps = [_stamp(file) for file in files]
        with _translated():
            additions = [hf.CommitOperationAdd(self._address.prefix + file.name, file.location) for file in files]
        with _without_bars():
            self._call("preupload_lfs_files", additions=additions, revision=self._address.revision)
        for file, stamp, addition in zip(files, stamps, additions, strict=True):
            if getattr(addition, "_should_ignore", False):  # the commit would leave it out, in silence
                raise StoreError(f"the repository's .gitignore matches {file.name}", hint="change that file on the Hub")
            if addition.path_or_fileobj:  # the client empties it once the file is uploaded
                addition.path_or_fileobj = b"".join(file.chunks())
            elif addition.upload_info.sha256.hex() != file.sha256 or _stamp(file) != stamp:
                raise file.changed()
            addition._remote_oid = None  # or the client may skip the commit, and with it the check of the parent
            progress(file.size)
        return additions

    def _call(self, method: str, **fields: Any) -> Any:
        def call() -> Any:
            with _translated():
                return getattr(self._api, method)(self._address.repo, repo_type=self._address.kind, **fields)

        return retrying(call)


def open_url(url: str) -> HubStore:
    if (address := HubUrl.parse(url)) is None:
        raise StoreError("is not of the form hf://OWNER/NAME or hf://datasets/OWNER/NAME")
    return HubStore(address, HttpStore(constants.ENDPOINT, _headers()), {})


def _headers() -> dict[str, str]:
    with _translated():
        return utils.build_hf_headers(library_name="releasebuild")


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


def _limit_waiting(request: Any) -> None:
    """Most of the client's requests would wait for ever."""
    request.extensions["timeout"] = {kind: limit or TIMEOUT for kind, limit in request.extensions["timeout"].items()}


@contextmanager
def _translated() -> Iterator[None]:
    """The client raises the errors of whichever HTTP library its version uses, and of Xet, some of them wrapped."""
    try:
        if _limit_waiting not in (hooks := utils.get_session().event_hooks["request"]):
            hooks.append(_limit_waiting)
        yield
    except ReleaseError:
        raise
    except Exception as outer:
        error = outer.__cause__ if type(outer) is RuntimeError and outer.__cause__ else outer
        if isinstance(error, errors.HfHubHTTPError):
            raise _refusal(error) from None
        if any(kind.__name__ == "TransportError" for kind in type(error).__mro__):
            raise unreachable(error) from None
        if isinstance(error, json.JSONDecodeError):
            raise StoreError("the server's answer is not that of the Hub", retry_after=0) from None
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

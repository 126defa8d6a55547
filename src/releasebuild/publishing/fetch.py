"""Downloading a release, so that a file has its name only once it is verified, and the list comes last."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from releasebuild.api.errors import Message, ReleaseError
from releasebuild.api.store import Checksum, DeniedError, Progress, StoredFile, StoreError
from releasebuild.api.wording import listing
from releasebuild.conventions.precedence import shadowing
from releasebuild.formats.errors import FormatError
from releasebuild.formats.impostors import HEAD_SIZE, reject_placeholder_file
from releasebuild.formats.listings import checksums
from releasebuild.formats.listings.names import folders_of
from releasebuild.publishing.transfer import Transfer
from releasebuild.stores.folder import FolderStore
from releasebuild.stores.release import OLD_LIST, PublishedRelease, included, read_recorded
from releasebuild.stores.transfer import digest_of, no_progress


class Fetched(NamedTuple):
    downloaded: Sequence[str]
    kept: Sequence[str]
    errors: Sequence[Message]
    stale: Sequence[str]
    """The files that remain of the release whose list was replaced."""


def fetch(
    source: PublishedRelease, folder: str, include: Sequence[str], transfer: Transfer, *, force: bool, dry_run: bool
) -> Fetched:
    target = FolderStore(folder)
    wanted = _select(source, include)
    small = _signatures_and_list(source, transfer)
    expected = {**wanted, **{name: Checksum.of(data) for name, data in small.items()}}
    _refuse_aliases(target, expected)
    _refuse_obstacles(target, expected)
    kept, other = _compare(target, expected, transfer)
    if other and not force:
        hint = "fetch into another folder, or replace what differs with --force"
        raise ReleaseError(Message(f"holds other bytes as {listing(sorted(other))}", folder, hint=hint))
    present = target.files()
    for name, ours in shadowing(wanted, present.keys() - source.checksums.keys()).items():
        message = f"is not part of the release, and a loader would take it for {ours}"
        raise ReleaseError(Message(message, os.path.join(folder, name), hint="delete it, or use another folder"))
    if dry_run:
        return Fetched(sorted(expected.keys() - kept), sorted(kept), [], [])
    if source.listing in other:  # it is kept aside, so that a run that carries on can still tell what is stale
        os.replace(target.locate(source.listing), target.locate(OLD_LIST))
    stale = (_superseded(target, source) & present.keys()) - expected.keys()
    if stale:
        stale -= target.aliases([*expected, *stale]).keys()

    def download(name: str, progress: Progress) -> Message | None:
        try:
            if target.download(StoredFile(source.store, name), name, wanted[name], progress, replace=name in other):
                transfer.note(f"downloaded {name}", detail=True)
                return None
        except FileNotFoundError:
            return Message(f"missing, though {source.listing} lists it", name)
        return Message(f"changed: it does not match {source.listing}", name)

    results = transfer.each("downloading", download, source.sizes_of(sorted(wanted.keys() - kept)))
    downloaded, failures = [name for name in results if not results[name]], list(filter(None, results.values()))
    if not failures:
        for name in (name for name in small if name not in kept):
            target.receive(name, expected[name], partial(_from_offset, small[name]), no_progress, name in other)
            downloaded.append(name)
        target.delete(OLD_LIST)
        if not include:
            target.finish_writing()
    return Fetched(sorted(downloaded), sorted(kept), failures, sorted(stale))


def _refuse_aliases(target: FolderStore, names: Iterable[str]) -> None:
    if aliases := target.aliases(names):
        pairs = listing([f"{first} and {name}" for name, first in aliases.items()])
        hint = (
            "its volume ignores the difference between the names, or a link joins their folders\n"
            "fetch into another place, or leave one of each pair out: --include '!/NAME'"
        )
        raise ReleaseError(Message(f"would make one file of {pairs}", target.root, hint=hint))


def _refuse_obstacles(target: FolderStore, names: Collection[str]) -> None:
    """Even `--force` deletes nothing but a file of the same name."""
    folders = folders_of(names)
    for name in sorted([*folders, *names]):
        path, needs_folder = os.path.join(target.root, name), name in folders
        if os.path.lexists(path) and os.path.isdir(path) != needs_folder and (needs_folder or not os.path.islink(path)):
            found, needed = ("file", "folder") if needs_folder else ("folder", "file")
            hint = "delete it, or fetch into another folder"
            raise ReleaseError(Message(f"is a {found}, where the release has a {needed}", path, hint=hint))


def _superseded(target: FolderStore, source: PublishedRelease) -> set[str]:
    """If a list has been replaced: its signatures, and what it names that the source lacks or has with other bytes."""
    names: set[str] = set()
    with suppress(FormatError, FileNotFoundError):
        data = b"".join(target.read(OLD_LIST))
        names.update(checksums.signature_names(source.listing))
        old = checksums.parse(data)
        names.update(name for name in old if source.checksums.get(name) != Checksum(old[name]))
    return names


def _select(source: PublishedRelease, include: Sequence[str]) -> dict[str, Checksum]:
    taken = included([*source.checksums, source.listing, *checksums.signature_names(source.listing)], include)
    wanted = {name: checksum for name, checksum in source.checksums.items() if name in taken}
    if not wanted:
        raise StoreError("has no file that --include leaves")
    if OLD_LIST in wanted:
        raise StoreError(f"lists {OLD_LIST}, a name that releasebuild uses", hint="--include can leave it out")
    return wanted


def _signatures_and_list(source: PublishedRelease, transfer: Transfer) -> dict[str, bytes]:
    """The signatures that there are, and last the list."""
    if source.data is None:
        return {}

    def read(name: str, _: Progress) -> bytes | None:
        if name in (source.sizes or ()):
            return read_recorded(source.store, name)
        with suppress(DeniedError, FormatError):  # other ways in which a web server says that it has no such file
            data = read_recorded(source.store, name)
            reject_placeholder_file((data or b"")[:HEAD_SIZE])
            return data
        return None

    names = [name for name in checksums.signature_names(source.listing) if name not in source.checksums]
    found = transfer.each("downloading", read, dict.fromkeys(names, 0)).items()
    return {**{name: data for name, data in found if data is not None}, source.listing: source.data}


def _compare(target: FolderStore, expected: Mapping[str, Checksum], transfer: Transfer) -> tuple[set[str], set[str]]:
    """The names under which the folder has the right bytes already, and those under which it has something else."""
    sizes = {name: os.lstat(path).st_size for name in expected if os.path.lexists(path := target.locate(name))}
    digests = transfer.each("comparing", lambda name, bar: digest_of(target, name, bar, expected[name]), sizes)
    right = {name for name, digest in digests.items() if digest == expected[name].digest}
    return right, sizes.keys() - right


def _from_offset(data: bytes, offset: int) -> list[bytes]:
    return [data[offset:]]

"""What a destination holds, compared with the release, and whether it may be changed."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

from releasebuild.api.store import Checksum, LockedFile, Store, StoreError
from releasebuild.api.wording import listing
from releasebuild.conventions.precedence import shadowing
from releasebuild.engine.report.events import Progress
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings import checksums
from releasebuild.publishing.release import LockedRelease
from releasebuild.publishing.transfer import Transfer
from releasebuild.stores.release import OLD_LIST, read_confirmed
from releasebuild.stores.transfer import retrying, stream

Proof = Literal["checksum", "read-back"]

REPLACE_HINT = "a published release does not change: raise the version, or overwrite it with --replace"


class PublishOptions(NamedTuple):
    dry_run: bool
    read_back: bool
    replace: bool


class UploadPlan(NamedTuple):
    """What it takes to make a destination hold the release."""

    send: Sequence[LockedFile]
    """With the list last, if it is among them."""
    kept: Mapping[str, Proof]
    present: Collection[str]
    superseded: Mapping[str, str] | None
    """The entries of another release's list, if one is there."""
    obsolete: Sequence[str]
    unlisted: Sequence[str]


class Outcome(NamedTuple):
    plan: UploadPlan
    proofs: Collection[Proof]


@dataclass(frozen=True)
class Destination:
    store: Store
    release: LockedRelease
    transfer: Transfer
    options: PublishOptions

    def plan(self, *, supersede: bool = False) -> UploadPlan:
        """Raises unless that is allowed. `supersede` lets another list give way without `--replace`."""
        sizes = self.sizes()
        own = self.release.listing
        current = read_confirmed(self.store, own.name, Checksum(own.sha256))
        is_ours = current is not None and Checksum(own.sha256).matches([current])
        retired = read_confirmed(self.store, OLD_LIST) if OLD_LIST in sizes else None
        others = [] if is_ours else [data for data in (current, retired) if data is not None]
        if others and not (self.options.replace or supersede):
            raise StoreError(f"holds another release, with a different {own.name}", hint=REPLACE_HINT)
        superseded = _entries(others) if others else None
        unknown = sizes.keys() - self.release.names - {OLD_LIST}
        obsolete = sorted(unknown & (superseded or {}).keys())
        unlisted = sorted(unknown.difference(obsolete))
        self.refuse_shadows(unlisted)
        kept = self.proven(self.release.files, sizes)
        send = [file for file in self.release.files if file.name not in kept]
        if not (is_ours or others or self.options.replace):
            self._refuse_other_bytes([file for file in send if file.name in sizes], sizes)
        return UploadPlan(send, kept, sizes.keys(), superseded, obsolete, unlisted)

    def sizes(self) -> Mapping[str, int]:
        sizes = retrying(self.store.files)
        if sizes is None:
            raise StoreError("can only be read", hint="publish to the bucket or the folder that the server shows")
        return sizes

    def proven(self, files: Iterable[LockedFile], sizes: Mapping[str, int]) -> dict[str, Proof]:
        """The files that are provably there."""
        likely = [file for file in files if sizes.get(file.name) == file.size]
        proofs = self.transfer.each("comparing", self.prove, likely, sum(file.size for file in likely))
        return {file.name: proof for file, proof in zip(likely, proofs, strict=True) if proof}

    def has_release(self) -> bool:
        """Whether a download would be the release."""
        sizes, names = self.sizes(), self.release.names
        return self.proven(self.release.files, sizes).keys() == names and not shadowing(names, sizes.keys() - names)

    def prove(self, file: LockedFile, progress: Progress) -> Proof | None:
        """What shows that the store has these very bytes, or None if it has not."""
        with suppress(FileNotFoundError):
            recorded = None if self.options.read_back else retrying(lambda: self.store.holds(file), progress)
            # To learn whether a server checks takes a write, so a dry run takes its word.
            if recorded is not None and (self.options.dry_run or self.store.checks(file)):
                progress(file.size)
                return "checksum" if recorded else None
            if Checksum(file.sha256).matches(stream(self.store, file.name, progress)):
                return "read-back"
        return None

    def refuse_shadows(self, unlisted: Iterable[str]) -> None:
        for name, ours in shadowing(self.release.names, unlisted).items():
            message = f"holds {name}, which no list names, and which a loader would take for {ours}"
            raise StoreError(message, hint="delete it there")

    def _refuse_other_bytes(self, files: Sequence[LockedFile], sizes: Mapping[str, int]) -> None:
        """The first bytes of our own file are not that, where a server keeps them when an upload is cut off."""

        def is_ours(file: LockedFile, progress: Progress) -> bool:
            if sizes[file.name] >= file.size or self.options.dry_run or not self.store.keeps_fragments(file):
                return False
            start = Checksum("").compute(file._replace(size=sizes[file.name]).chunks(verify=False))
            with suppress(FileNotFoundError):
                return Checksum(start).matches(stream(self.store, file.name, progress))
            return True

        verdicts = zip(files, self.transfer.each("comparing", is_ours, files), strict=True)
        if other := [file.name for file, verdict in verdicts if not verdict]:
            raise StoreError(f"has no {checksums.NAME}, but holds other bytes as {listing(other)}", hint=REPLACE_HINT)


def _entries(lists: Iterable[bytes]) -> dict[str, str]:
    entries: dict[str, str] = {}
    for data in lists:
        with suppress(FormatError):  # what cannot be read names no file to delete
            entries |= checksums.parse(data)
    return entries

"""What a destination holds, compared with the release, and whether it may be changed."""

import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from releasebuild.api.store import Checksum, LockedFile, Progress, Repository, Store, StoredFile, StoreError
from releasebuild.api.wording import listing
from releasebuild.conventions.precedence import shadowing
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings import checksums
from releasebuild.publishing.release import LockedRelease
from releasebuild.publishing.supply import Supply
from releasebuild.publishing.targets import OpenTarget
from releasebuild.publishing.transfer import Transfer
from releasebuild.stores.folder import writing
from releasebuild.stores.release import NEW_LIST, OLD_LIST, read_confirmed
from releasebuild.stores.transfer import digest_of, retrying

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
    """The entries of other releases' lists, if any are there."""
    obsolete: Sequence[str]
    unlisted: Sequence[str]
    edited: Sequence[str]
    """Files that someone changed there, and that are overwritten or deleted."""
    is_claimed_by_other: bool
    originals: dict[str, StoredFile]
    """The files to send whose bytes come from an earlier release."""


class Outcome(NamedTuple):
    plan: UploadPlan
    proofs: Collection[Proof]
    commit_id: str | None = None
    """The state of the branch that holds the release, in a repository."""


@dataclass(frozen=True)
class Destination:
    target: OpenTarget
    store: Store
    """The target's own, or another revision of it."""
    release: LockedRelease
    transfer: Transfer
    options: PublishOptions
    supply: Supply
    proofs: dict[object, Proof | None] = field(default_factory=dict)
    """What is known of each version of a file, so that another look at the store reads only what has changed."""

    def plan(self, *, supersede: bool = False, earlier: UploadPlan | None = None) -> UploadPlan:
        """Raises unless that is allowed. `supersede` lets another list give way without `--replace`."""
        sizes = self.sizes()
        own, may_replace = Checksum(self.release.listing.sha256), self.options.replace or supersede
        names = [checksums.NAME, *({NEW_LIST, OLD_LIST} & sizes.keys())]
        lists = {name: data for name in names if (data := read_confirmed(self.store, name, own)) is not None}
        foreign = {name: data for name, data in lists.items() if not own.matches([data])}
        is_ours = checksums.NAME in lists.keys() - foreign.keys()
        others = [] if is_ours else [list_entries(foreign[name]) for name in sorted(foreign)]
        if others and not may_replace:
            is_whole = checksums.NAME in foreign
            state = "another release, with a different" if is_whole else "an unfinished release, with no"
            raise StoreError(f"holds {state} {checksums.NAME}", hint=REPLACE_HINT)
        others += [earlier.superseded] if earlier and earlier.superseded and not is_ours else []
        superseded = {name: digest for entries in others for name, digest in entries.items()} if others else None
        unknown = sizes.keys() - self.release.names - {NEW_LIST, OLD_LIST}
        obsolete = sorted(unknown & (superseded or {}).keys())
        unlisted = sorted(unknown.difference(obsolete))
        self.refuse_shadows(unlisted)
        # A list that has become ours since it was read must not count, as the plan is to delete the one that was read.
        kept = self.proven(self.release.files if is_ours else self.release.contents, sizes)
        send = [file for file in self.release.files if file.name not in kept]
        if send and NEW_LIST in foreign and not may_replace:
            raise StoreError("is being replaced with another release", hint=REPLACE_HINT)
        changed = [file for file in send if file.name in sizes and file is not self.release.listing]
        edited: Sequence[str] = ()
        if is_ours:
            edited = self._check_repairs([file.name for file in changed])
        elif others and isinstance(self.store, Repository):
            edited = self._check_edits([*(file.name for file in changed), *obsolete], others, sizes)
        elif not (others or self.options.replace):
            self._refuse_other_bytes(changed, sizes)
        originals = earlier.originals if earlier and send == earlier.send else self._originals(send)
        is_claimed = NEW_LIST in foreign
        return UploadPlan(send, kept, sizes.keys(), superseded, obsolete, unlisted, edited, is_claimed, originals)

    def sizes(self) -> Mapping[str, int]:
        sizes = retrying(self.store.files)
        if sizes is None:
            raise StoreError("can only be read", hint="publish to the bucket or the folder that the server shows")
        return sizes

    def proven(self, files: Iterable[LockedFile], sizes: Mapping[str, int]) -> dict[str, Proof]:
        """The files that are provably there."""
        keys = {file: self._key(file) for file in files if sizes.get(file.name) == file.size}
        new = {file: file.size for file in keys if keys[file] not in self.proofs or file is self.release.listing}
        for file, proof in self.transfer.each("comparing", self.prove, new).items():
            self.proofs[keys[file]] = proof
        return {file.name: proof for file in keys if (proof := self.proofs[keys[file]])}

    def note_written(self, file: LockedFile, proof: Proof) -> None:
        self.proofs[self._key(file)] = proof

    def differs(self, digests: Mapping[str, str], sizes: Mapping[str, int]) -> set[str]:
        """The names that do not have these digests."""
        files = [LockedFile(name, "", sizes[name], digest) for name, digest in digests.items() if name in sizes]
        return digests.keys() - self.proven(files, sizes).keys()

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
            if digest_of(self.store, file.name, progress) == file.sha256:
                return "read-back"
        return None

    def refuse_shadows(self, unlisted: Iterable[str]) -> None:
        for name, ours in shadowing(self.release.names, unlisted).items():
            message = f"holds {name}, which no list names, and which a loader would take for {ours}"
            raise StoreError(message, hint="delete it there")

    def _originals(self, send: Sequence[LockedFile]) -> dict[str, StoredFile]:
        """Raises if some file can be had from nowhere. The list is always sent from here, as a copy may overwrite."""
        files = {file: 0 for file in send if file is not self.release.listing}
        found = self.transfer.each("comparing", lambda file, bar: self.supply.original(file, self.store, bar), files)
        originals = {file.name: original for file, original in found.items() if original}
        if lacking := [file.name for file in files if file.name not in originals and file.is_absent]:
            raise self.supply.unavailable(lacking)
        return originals

    def _key(self, file: LockedFile) -> object:
        return file.name, file.sha256, self.store.version_of(file.name), self.options.read_back

    def _check_repairs(self, names: Sequence[str]) -> Sequence[str]:
        """A file that differs from our own list is damaged, unless it is a card: people edit those."""
        if not self.options.replace:
            if unlisted := [name for name in names if name in self.release.unlisted]:
                message = f"holds this release with other bytes as {listing(unlisted)}, which the list does not cover"
                raise StoreError(message, hint=REPLACE_HINT)
            _refuse_edits([name for name in names if name.rpartition("/")[2].lower() == "readme.md"])
        return names

    def _check_edits(self, names: list[str], lists: Sequence[Mapping[str, str]], sizes: Mapping[str, int]) -> list[str]:
        """Those of the names whose bytes are not what an earlier release published."""
        edited = set(names).difference(checksums.signature_names(checksums.NAME))
        for entries in lists:
            listed = {name: entries[name] for name in edited & entries.keys()}
            edited -= listed.keys() - self.differs(listed, sizes)
        if not self.options.replace:  # no list says what bytes a file outside the lists was published with
            _refuse_edits(sorted(edited - set(self.release.unlisted).difference(*lists)))
        return sorted(edited)

    def _refuse_other_bytes(self, files: Sequence[LockedFile], sizes: Mapping[str, int]) -> None:
        """The first bytes of our own file are not that, where a server keeps them when an upload is cut off."""

        def is_ours(file: LockedFile, progress: Progress) -> bool:
            if sizes[file.name] >= file.size or self.options.dry_run or not self.store.keeps_fragments(file):
                return False
            start = Checksum("").compute(file._replace(size=sizes[file.name]).chunks(verify=False))
            return digest_of(self.store, file.name, progress) in (start, None)

        verdicts = self.transfer.each("comparing", is_ours, dict.fromkeys(files, 0)).items()
        if other := [file.name for file, verdict in verdicts if not verdict]:
            raise StoreError(f"has no {checksums.NAME}, but holds other bytes as {listing(other)}", hint=REPLACE_HINT)


@contextmanager
def old_list(plan: UploadPlan) -> Iterator[LockedFile]:
    """A copy of the lists that are replaced. With it, the run after a kill still knows which files are obsolete."""
    data = checksums.render(plan.superseded or {})
    with tempfile.NamedTemporaryFile() as copy:
        with writing(copy.name):
            copy.write(data)
            copy.flush()
        yield LockedFile(OLD_LIST, copy.name, len(data), Checksum.of(data).digest)


def _refuse_edits(names: Sequence[str]) -> None:
    if names:
        hint = "to keep the change, copy it into your sources and build again. Then publish with --replace."
        raise StoreError(f"someone has edited {listing(names)} there since the last release", hint=hint)


def list_entries(data: bytes) -> Mapping[str, str]:
    with suppress(FormatError):  # what cannot be read names no file
        return checksums.parse(data)
    return {}

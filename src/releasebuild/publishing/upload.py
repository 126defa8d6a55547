"""Publishing file by file, so that a list never lies beside anything but its whole release.

A folder is locked. A bucket has no lock that a kill would free, so publishers take turns in this way:

- One that only adds files writes each on condition that its name is free. It needs no right to delete.
- One that overwrites or deletes first stores its list as `NEW_LIST`: its claim. A later claim replaces it. It checks
  the claim before each change, and its list is a copy of the claim, on condition that the claim is still its own.
- A request may still arrive after the turn has passed. So the loser takes down a list that it may have made untrue.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from itertools import count

from releasebuild.api.store import (
    AlteredError,
    Checksum,
    ConflictError,
    DeniedError,
    LockedFile,
    Progress,
    StoredFile,
    StoreError,
)
from releasebuild.api.wording import listing
from releasebuild.formats.listings import checksums
from releasebuild.publishing.destination import Destination, Outcome, Proof, UploadPlan, list_entries, old_list
from releasebuild.stores.release import NEW_LIST, OLD_LIST, read_confirmed
from releasebuild.stores.transfer import no_progress, retrying

_ROUNDS = 3
"""How often the holder of the claim starts again, when the last requests of a loser get in its way."""


def upload(destination: Destination) -> Outcome:
    if destination.options.dry_run:
        return Outcome(destination.plan(), ())
    with destination.store.lock_for_writing() as is_locked:
        plan = destination.plan()
        proofs = _Upload(destination, plan, is_locked=is_locked).run(plan)
        destination.store.finish_writing()
    return Outcome(plan, proofs)


class _Upload:
    def __init__(self, destination: Destination, plan: UploadPlan, *, is_locked: bool) -> None:
        self._destination, self._store, self._list = destination, destination.store, destination.release.listing
        self._claim = self._list._replace(name=NEW_LIST)
        replace = destination.options.replace
        overwrites = any(replace or file.name in plan.present for file in plan.send)
        inherits_claim = NEW_LIST in plan.present and (replace or not plan.is_claimed_by_other)
        self._has_claim = inherits_claim or (overwrites and not is_locked)
        self._changed: set[str] = set()

    def run(self, plan: UploadPlan) -> Collection[Proof]:
        attempt = 1
        while True:
            try:
                if self._has_claim:
                    if not self._is_claim_ours():
                        self._send(self._claim, no_progress, replace=attempt == 1 and NEW_LIST in plan.present)
                    plan = self._plan_again(plan)
                return self._carry_out(plan)
            except ConflictError:
                with suppress(StoreError):
                    self._withdraw_untrue_list()
                if attempt == _ROUNDS or not self._may_start_again():
                    raise
                attempt += 1

    def _plan_again(self, plan: UploadPlan) -> UploadPlan:
        """All that was seen before the claim may have changed. A claim that is not used must not stop others."""
        try:
            return self._destination.plan(earlier=plan)
        except StoreError:
            with suppress(StoreError):
                if not (self._changed or NEW_LIST in plan.present) and self._is_claim_ours():
                    self._store.delete(NEW_LIST)
            raise

    def _carry_out(self, plan: UploadPlan) -> Collection[Proof]:
        proofs: Collection[Proof] = plan.kept.values()
        if plan.superseded:
            with old_list(plan) as copy:
                self._send_all([copy], plan)
        if plan.superseded is not None:
            self._delete_all([checksums.NAME] if checksums.NAME in plan.present else [])
            self._delete_all(plan.obsolete)
        if plan.send:
            self._send_all([file for file in plan.send if file != self._list], plan)
            if checksums.NAME not in self._confirm(self._destination.release.contents):
                self._send_list()
            proofs = self._confirm(self._destination.release.files).values()
        if self._has_claim or not plan.is_claimed_by_other:
            hidden = [OLD_LIST] if plan.superseded or OLD_LIST in plan.present else []
            for name in hidden + [NEW_LIST] * self._has_claim:
                with suppress(ConflictError, DeniedError):  # the release is whole without this
                    retrying(partial(self._store.delete, name))
        return proofs

    def _confirm(self, files: Sequence[LockedFile]) -> dict[str, Proof]:
        """Raise unless these files are there, and neither the list nor the claim of another release."""
        sizes = self._destination.sizes()
        if NEW_LIST in sizes and not self._is_claim_ours():
            raise _lost_turn()
        proofs = self._destination.proven({*files, self._list}, sizes)
        if wrong := sorted(({file.name for file in files} | sizes.keys() & {checksums.NAME}) - proofs.keys()):
            raise ConflictError(f"does not show what was sent as {listing(wrong)}")
        self._destination.refuse_shadows(sizes.keys() - self._destination.release.names)
        return proofs

    def _send_list(self) -> None:
        self._require_turn()
        self._changed.add(checksums.NAME)
        claim = StoredFile(self._store, NEW_LIST) if self._has_claim and self._store.checks(self._list) else None
        try:
            self._send(self._list, no_progress, original=claim)
        except AlteredError:
            raise _lost_turn() from None

    def _send_all(self, files: Sequence[LockedFile], plan: UploadPlan) -> None:
        def send(file: LockedFile, progress: Progress) -> None:
            self._require_turn()
            self._changed.add(file.name)
            original = plan.originals.get(file.name)
            is_copy = self._send(file, progress, replace=file.name in plan.present, original=original)
            if not (is_copy or file.is_absent):  # the server would not copy it
                plan.originals.pop(file.name, None)

        self._destination.transfer.each("uploading", send, {file: file.size for file in files})

    def _send(
        self, file: LockedFile, progress: Progress, *, replace: bool = False, original: StoredFile | None = None
    ) -> bool:
        """Returns whether the store copied it."""
        attempts, is_copy = count(), False
        prove = partial(self._destination.prove, file, lambda _: progress(0))

        def attempt() -> Proof:
            nonlocal is_copy
            if next(attempts) and (proof := prove()):  # only the answer was lost
                return proof
            try:
                if original and self._store.can_copy(original):
                    is_copy = True  # also if the answer is lost
                    is_copy = self._store.copy_from(original, file, progress, replace=replace)
                if not is_copy:
                    on_disk = self._destination.supply.on_disk(file, lambda _: progress(0))
                    self._store.write(on_disk, progress, replace=replace)
            except FileExistsError:
                if proof := prove():
                    return proof
                raise ConflictError(f"someone else has just written {file.name}") from None
            if not is_copy and self._store.checks(file) and not self._destination.options.read_back:
                return "checksum"
            if proof := prove():
                return proof
            self._require_turn()
            self._store.delete(file.name)
            if original and is_copy:
                raise AlteredError(original)
            raise StoreError(f"{file.name} reads back with other bytes than were sent", retry_after=0)

        self._destination.note_written(file, retrying(attempt, progress))
        self._destination.transfer.note(f"{'copied' if is_copy else 'sent'} {file.name}", detail=True)
        return is_copy

    def _delete_all(self, names: Sequence[str]) -> None:
        def delete(name: str, progress: Progress) -> None:
            self._require_turn()
            self._changed.update({name} - {checksums.NAME})
            retrying(partial(self._store.delete, name), progress)

        self._destination.transfer.each("deleting", delete, dict.fromkeys(names, 0))

    def _is_claim_ours(self) -> bool:
        return self._destination.prove(self._claim, no_progress) is not None

    def _require_turn(self) -> None:
        """Only by the server's record, as reading the claim for each file would take too long."""
        with suppress(FileNotFoundError):
            if not self._has_claim or retrying(partial(self._store.holds, self._claim)) is not False:
                return
        raise _lost_turn()

    def _may_start_again(self) -> bool:
        """Also if nobody is at work and there is no list, as happens when a late request deletes one of them."""
        if not self._has_claim:
            return False
        is_abandoned = not self._destination.sizes().keys() & {NEW_LIST, checksums.NAME}
        return self._is_claim_ours() or is_abandoned

    def _withdraw_untrue_list(self) -> None:
        if not self._changed:
            return
        sizes = self._destination.sizes()
        if (data := read_confirmed(self._store, checksums.NAME)) is None:
            return
        is_just_written = checksums.NAME in self._changed and Checksum.of(data).digest == self._list.sha256
        listed = {name: digest for name, digest in list_entries(data).items() if name in self._changed}
        if is_just_written or self._destination.differs(listed, sizes):
            retrying(partial(self._store.delete, checksums.NAME))


def _lost_turn() -> ConflictError:
    return ConflictError("another publisher has taken over")

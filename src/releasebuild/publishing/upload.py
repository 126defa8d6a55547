"""Publishing file by file, in an order that never leaves a list beside anything but its whole release."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from functools import partial
from itertools import count

from releasebuild.api.store import Checksum, LockedFile, StoreError
from releasebuild.api.wording import listing
from releasebuild.engine.report.events import Progress
from releasebuild.formats.listings import checksums
from releasebuild.publishing.destination import Destination, Outcome, Proof, UploadPlan
from releasebuild.stores.release import OLD_LIST
from releasebuild.stores.transfer import retrying


def upload(destination: Destination) -> Outcome:
    plan = destination.plan()
    if destination.options.dry_run:
        return Outcome(plan, ())
    own = destination.release.listing
    if plan.superseded is not None:
        _take_down_old_release(destination, plan)
    # The largest go first, so that none is left alone at the end.
    contents = sorted((file for file in plan.send if file is not own), key=lambda file: -file.size)
    proofs = _send_all(destination, contents, plan)
    if plan.send:
        _confirm(destination)
    proofs += _send_all(destination, [own] if own in plan.send else [], plan)
    if plan.superseded or OLD_LIST in plan.present:
        _delete_all(destination, [OLD_LIST])
    destination.store.finish_writing()
    return Outcome(plan, [*proofs, *plan.kept.values()])


def _take_down_old_release(destination: Destination, plan: UploadPlan) -> None:
    """Take down the old list and its obsolete files. A hidden copy lets a killed run find those again."""
    if plan.superseded:
        data = checksums.render(plan.superseded)
        with tempfile.NamedTemporaryFile() as copy:
            copy.write(data)
            copy.flush()
            retired = LockedFile(OLD_LIST, copy.name, len(data), Checksum.of(data).digest)
            _send_all(destination, [retired], plan)
    _delete_all(destination, [checksums.NAME])
    _delete_all(destination, plan.obsolete)


def _confirm(destination: Destination) -> None:
    """Raise unless every file is there under its own name, and no other release's list has come meanwhile."""
    sizes = destination.sizes()
    if absent := [file.name for file in destination.release.contents if sizes.get(file.name) != file.size]:
        hint = "the server may not keep such names, or someone else is writing there"
        raise StoreError(f"does not show what was sent as {listing(absent)}", hint=hint)
    destination.refuse_shadows(sizes.keys() - destination.release.names)
    own = destination.release.listing
    if own.name in sizes and not destination.proven([own], sizes):
        raise _conflict(own)


def _send_all(destination: Destination, files: Sequence[LockedFile], plan: UploadPlan) -> list[Proof]:
    def send(file: LockedFile, progress: Progress) -> Proof:
        replace = file.name in plan.present and file.name != checksums.NAME
        attempts = count()
        proof = retrying(lambda: _send(destination, file, progress, replace, next(attempts)), progress)
        destination.transfer.note(f"sent {file.name}", detail=True)
        return proof

    return destination.transfer.each("uploading", send, files, sum(file.size for file in files))


def _send(destination: Destination, file: LockedFile, progress: Progress, replace: bool, attempt: int) -> Proof:
    store = destination.store
    prove = partial(destination.prove, file, lambda _: progress(0))
    if attempt and (proof := prove()):  # only the answer was lost
        return proof
    try:
        store.write(file, progress, replace=replace)
    except FileExistsError:
        if proof := prove():
            return proof
        raise _conflict(file) from None
    if store.checks(file) and not destination.options.read_back:
        return "checksum"
    if proof := prove():
        return proof
    store.delete(file.name)
    raise StoreError(f"{file.name} reads back with other bytes than were sent", retry_after=0)


def _delete_all(destination: Destination, names: Sequence[str]) -> None:
    def delete(name: str, progress: Progress) -> None:
        retrying(partial(destination.store.delete, name), progress)

    destination.transfer.each("deleting", delete, names)


def _conflict(file: LockedFile) -> StoreError:
    hint = "another publisher is writing there: when it has ended, publish again"
    return StoreError(f"{file.name} has just appeared, with other bytes", hint=hint)

"""Publishing to a store that has commits and tags: one commit, compared afterwards, and then the tag."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace

from releasebuild.api.store import Change, ConflictError, LockedFile, Progress, Repository, StoreError
from releasebuild.api.wording import listing
from releasebuild.formats.listings import checksums
from releasebuild.publishing.destination import REPLACE_HINT, Destination, Outcome, Proof, UploadPlan, old_list
from releasebuild.spec.model import Target
from releasebuild.stores.release import NEW_LIST, OLD_LIST

MOST_CHANGES = 1000
"""The Hub gives up on a much larger commit."""


def commit(destination: Destination, branch: Repository, target: Target, tag: str | None) -> Outcome:
    """Make the branch hold the release. The tag is only consulted."""
    options = destination.options
    # A commit names a large file by its digest, so to send it again would not mend what a reading found.
    quick = _by_record(destination, branch)
    tagged = branch.at(tag) if tag else None
    is_taken = tagged is not None and tagged.commit_id() is not None
    is_released = tagged is not None and is_taken and replace(quick, store=tagged).has_release()
    if is_taken and not is_released and not options.replace:
        raise StoreError(f"its tag {tag} holds other files", hint=REPLACE_HINT)
    if tagged and is_released and not quick.proven([destination.release.listing], quick.sizes()):
        plan = replace(quick, store=tagged).plan()  # the branch has moved on to another release, and stays there
        return Outcome(plan, _compare(destination, tagged, destination.release.files))
    plan = quick.plan(supersede=tag is not None and not is_taken)
    if options.dry_run:
        return Outcome(plan, ())
    if branch.commit_id() is None:
        branch = branch.create(private=target.private)
        plan = replace(quick, store=branch).plan()
    message = target.message or (f"Release {tag}" if tag else "Release")
    [branch] = destination.transfer.each(
        "uploading",
        lambda start, progress: _commit_all(quick, start, plan, message, progress),
        [branch],
        sum(file.size for file in plan.send),
    )
    return Outcome(plan, _compare(destination, branch, destination.release.files, plan.obsolete), branch.commit_id())


def make_tag(tag: str, commit_id: str, folders: Sequence[Destination], *, move: bool) -> None:
    """Tag a commit that holds each of these releases, which lie in one repository."""
    repositories = [(one, repository) for one in folders if (repository := one.store.as_repository())]
    if all(is_released(one, tag) for one in folders):
        return
    for one, repository in repositories:
        _compare(_by_record(one, repository), repository.at(commit_id), one.release.files)
    repositories[0][1].at(commit_id).tag(tag, move=move)
    for one, repository in repositories:  # another publisher may have taken the name
        _compare(_by_record(one, repository), repository.at(tag), one.release.files)


def is_released(destination: Destination, revision: str) -> bool:
    repository = destination.store.as_repository()
    return repository is not None and _by_record(destination, repository.at(revision)).has_release()


def _by_record(destination: Destination, state: Repository) -> Destination:
    return replace(destination, store=state, options=destination.options._replace(read_back=False))


def _commit_all(
    quick: Destination, branch: Repository, plan: UploadPlan, message: str, progress: Progress
) -> Repository:
    """Where one commit cannot take it all, the first takes the old list down, and the last brings the new one."""

    def addition(file: LockedFile) -> Change:
        if (original := plan.originals.get(file.name)) and branch.can_copy(original):
            return Change(file.name, file, original)
        return Change(file.name, quick.supply.on_disk(file, lambda _: progress(0)))

    own = quick.release.listing
    changes = [*map(Change, plan.obsolete), *map(addition, plan.send)]
    hidden = {NEW_LIST, OLD_LIST}.intersection(plan.present)
    with ExitStack() as stack:
        if len(changes) + len(hidden) > MOST_CHANGES and own in plan.send:
            marks = [own._replace(name=NEW_LIST), *([stack.enter_context(old_list(plan))] if plan.superseded else [])]
            changes[:0] = [*map(Change, {own.name}.intersection(plan.present)), *(Change(m.name, m) for m in marks)]
            hidden.update(mark.name for mark in marks)
        changes += map(Change, sorted(hidden))
        for start in range(0, len(changes), MOST_CHANGES):
            end = start + MOST_CHANGES
            branch, had_moved = branch.commit(changes[start:end], message, progress)
            if had_moved and end < len(changes):  # only a commit of our own, whose answer was lost, lets us go on
                done = {change.name: change.file for change in changes[:end]}
                _compare(quick, branch, [file for file in done.values() if file], [n for n in done if not done[n]])
    return branch


def _compare(
    destination: Destination, state: Repository, files: Sequence[LockedFile], deleted: Collection[str] = ()
) -> list[Proof]:
    destination = replace(destination, store=state)
    sizes = destination.sizes()
    proofs = destination.proven(files, sizes)
    if wrong := sorted(({file.name for file in files} - proofs.keys()) | (sizes.keys() & deleted)):
        raise ConflictError(f"differs from the release in {listing(wrong)}")
    if checksums.NAME in proofs:
        destination.refuse_shadows(sizes.keys() - proofs.keys())
    return list(proofs.values())

"""Publishing to a store that has commits and tags: one commit, compared afterwards, and then the tag."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from releasebuild.api.errors import Message
from releasebuild.api.store import Change, ConflictError, LockedFile, Progress, Repository, StoreError
from releasebuild.api.wording import listing
from releasebuild.formats.listings import checksums
from releasebuild.publishing.destination import REPLACE_HINT, Destination, Outcome, Proof, UploadPlan, old_list
from releasebuild.stores.release import NEW_LIST, OLD_LIST

MOST_CHANGES = 1000
"""The Hub gives up on a much larger commit."""


def commit(destination: Destination, branch: Repository) -> Outcome:
    """Make the branch hold the release. The tag is only consulted."""
    target, tag = destination.target.spec, destination.target.tag
    quick, tagged = _by_record(destination, branch), branch.at(tag)
    is_taken = bool(tag and tagged.commit_id())
    if is_taken and _by_record(destination, tagged).has_release():
        if not quick.proven([destination.release.listing], quick.sizes()):  # the branch has moved on, and stays there
            return Outcome(_by_record(destination, tagged).plan(), _compare(replace(destination, store=tagged)))
    elif is_taken and not destination.options.replace:
        raise StoreError(f"its tag {tag} holds other files", hint=REPLACE_HINT)
    plan = quick.plan(supersede=tag is not None and not is_taken)
    if destination.options.dry_run:
        return Outcome(plan, ())
    if branch.commit_id() is None:
        branch = branch.create(private=target.private)
        plan = _by_record(destination, branch).plan()
    commit_all = partial(_commit_all, quick, plan, target.message or (f"Release {tag}" if tag else "Release"))
    branch = destination.transfer.each("uploading", commit_all, {branch: sum(file.size for file in plan.send)})[branch]
    return Outcome(plan, _compare(replace(destination, store=branch), deleted=plan.obsolete), branch.commit_id())


class Tags:
    """Makes each tag after the last of the chosen targets that share it."""

    def __init__(self, chosen: Sequence[str], destinations: Mapping[str, Destination]) -> None:
        self._destinations, self._chosen = destinations, set(chosen)
        self._last = {destinations[name].target.shared_tag: name for name in chosen}
        self._heads: dict[object, str | None] = {}
        self._groups: defaultdict[object, dict[str, Destination]] = defaultdict(dict)
        for name, destination in destinations.items():
            self._groups[destination.target.shared_tag][name] = destination

    def after(self, name: str, commit_id: str | None) -> list[Message]:
        """Returns a warning if the tag must wait for a target that was not chosen."""
        _, title, store, tag, key = self._destinations[name].target
        head = self._heads[key] = commit_id or self._heads.get(key)
        if not (isinstance(store, Repository) and tag and head and self._last[key] == name):
            return []
        group = self._groups[key]
        if waiting := [one for one in sorted(group.keys() - self._chosen) if not _at(group[one], head).has_release()]:
            return [Message(f"gets the tag {tag} only when these targets are published too: {listing(waiting)}", title)]
        if not all(_at(one, tag).has_release() for one in group.values()):
            for one in group.values():
                _compare(_at(one, head))
            store.at(head).tag(tag, move=group[name].options.replace)
            for one in group.values():  # another publisher may have taken the name
                _compare(_at(one, tag))
        return []


def _at(destination: Destination, revision: str) -> Destination:
    assert isinstance(destination.store, Repository)
    return _by_record(destination, destination.store.at(revision))


def _by_record(destination: Destination, state: Repository) -> Destination:
    """Reads nothing back. A commit names a large file by its digest, so to send it again would mend nothing."""
    return replace(destination, store=state, options=destination.options._replace(read_back=False))


def _commit_all(
    quick: Destination, plan: UploadPlan, message: str, branch: Repository, progress: Progress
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
                deleted = [name for name, file in done.items() if not file]
                _compare(replace(quick, store=branch), list(filter(None, done.values())), deleted)
    return branch


def _compare(
    destination: Destination, files: Sequence[LockedFile] | None = None, deleted: Collection[str] = ()
) -> list[Proof]:
    """Raise unless the store has these files, or the whole release."""
    files = destination.release.files if files is None else files
    sizes = destination.sizes()
    proofs = destination.proven(files, sizes)
    if wrong := sorted(({file.name for file in files} - proofs.keys()) | (sizes.keys() & deleted)):
        raise ConflictError(f"differs from the release in {listing(wrong)}")
    if checksums.NAME in proofs:
        destination.refuse_shadows(sizes.keys() - proofs.keys())
    return list(proofs.values())

"""Publishing to a store that has commits and tags: one commit, compared afterwards, and then the tag."""

from __future__ import annotations

from dataclasses import replace

from releasebuild.api.store import Repository, StoreError
from releasebuild.api.wording import listing
from releasebuild.publishing.destination import REPLACE_HINT, Destination, Outcome, Proof, UploadPlan


def commit(destination: Destination, branch: Repository, tag: str | None, *, private: bool) -> Outcome:
    options = destination.options
    # A commit names a large file by its digest, so to send it again would not mend what a reading found.
    quick = replace(destination, options=options._replace(read_back=False))
    tagged = branch.at(tag) if tag else None
    is_taken = tagged is not None and tagged.commit_id() is not None
    is_released = tagged is not None and is_taken and replace(quick, store=tagged).has_release()
    if is_taken and not is_released and not options.replace:
        raise StoreError(f"its tag {tag} holds other files", hint=REPLACE_HINT)
    if tagged and is_released and not quick.proven([destination.release.listing], quick.sizes()):
        plan = replace(quick, store=tagged).plan()  # the branch has moved on to another release, and stays there
        return Outcome(plan, _compare(destination, tagged, plan))
    plan = quick.plan(supersede=tag is not None and not is_taken)
    if options.dry_run:
        return Outcome(plan, ())
    if plan.send or plan.obsolete:
        message = f"Release {tag}" if tag else "Release"
        [branch] = destination.transfer.each(
            "uploading",
            lambda store, progress: store.commit(plan.send, plan.obsolete, message, progress, private=private),
            [branch],
            sum(file.size for file in plan.send),
        )
    proofs = _compare(destination, branch, plan)
    if tag and not is_released:
        branch.tag(tag, move=is_taken)
        _compare(quick, branch.at(tag), plan)  # another publisher may have taken the name
    return Outcome(plan, proofs)


def _compare(destination: Destination, state: Repository, plan: UploadPlan) -> list[Proof]:
    destination = replace(destination, store=state)
    sizes = destination.sizes()
    held = destination.proven(destination.release.files, sizes)
    if wrong := sorted((destination.release.names - held.keys()) | (sizes.keys() & plan.obsolete)):
        hint = "someone else may have committed or tagged meanwhile: publish again"
        raise StoreError(f"differs from the release in {listing(wrong)}", hint=hint)
    destination.refuse_shadows(sizes.keys() - held.keys())
    return list(held.values())

"""`releasebuild publish` and `rb.publish`: the gate, and then each target in turn."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from releasebuild.api.errors import InvalidError, Message, ReleaseError
from releasebuild.api.store import Repository
from releasebuild.api.wording import counted, listing
from releasebuild.engine.check import check_spec
from releasebuild.engine.lock.reader import read_lock
from releasebuild.engine.report.events import Reporter
from releasebuild.engine.report.results import Result, Status, StepResult, message_as_json
from releasebuild.formats.listings import checksums
from releasebuild.publishing.commit import Tags, commit
from releasebuild.publishing.destination import Destination, Outcome, Proof, PublishOptions, UploadPlan
from releasebuild.publishing.release import LockedReleases
from releasebuild.publishing.supply import Supply
from releasebuild.publishing.targets import open_targets
from releasebuild.publishing.transfer import Transfer
from releasebuild.publishing.upload import upload
from releasebuild.spec.load import DEFAULT_SPEC, load_spec
from releasebuild.spec.model import Spec
from releasebuild.spec.published import published_places
from releasebuild.stores import errors_about


@dataclass(frozen=True)
class TargetResult:
    """What was done at one destination, or in a dry run would be."""

    to: str
    proof: Proof | None
    """`checksum` if the server checked every file, and None in a dry run."""
    uploaded: tuple[str, ...]
    kept: tuple[str, ...]
    deleted: tuple[str, ...]
    left_out: tuple[str, ...]
    """Files in the folder that are not part of the release."""
    bytes: int
    """The size of what is uploaded."""
    copied: tuple[str, ...] = ()
    """Files that came from an earlier release, and not from this disk."""

    def as_json(self) -> dict[str, Any]:
        return {name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()}


@dataclass(frozen=True)
class PublishResult:
    """`result["status"]` reads its JSON form."""

    status: Status
    errors: tuple[Message, ...] = ()
    warnings: tuple[Message, ...] = ()
    targets: Mapping[str, TargetResult] = field(default_factory=dict)
    """Those that succeeded."""
    steps: Mapping[str, StepResult] = field(default_factory=dict)
    """Those that are not up to date."""

    def as_json(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "errors": list(map(message_as_json, self.errors)),
            "warnings": list(map(message_as_json, self.warnings)),
            "targets": {name: target.as_json() for name, target in self.targets.items()},
            "steps": {name: step.as_json() for name, step in self.steps.items()},
        }

    def __getitem__(self, key: str) -> Any:
        return self.as_json()[key]


def publish(
    spec_path: str | os.PathLike[str] = DEFAULT_SPEC,
    targets: Sequence[str] = (),
    *,
    vars: Mapping[str, str] | None = None,
    dry_run: bool = False,
    read_back: bool = False,
    replace: bool = False,
    allow_missing: bool = False,
    from_: Sequence[str] = (),
    jobs: int | None = None,
    reporter: Reporter | None = None,
) -> PublishResult:
    """Send the locked release to these targets, or to all. The keywords are the command's flags."""
    reporter = reporter or Reporter()
    done: dict[str, TargetResult] = {}
    warnings: list[Message] = []
    try:
        spec = load_spec(spec_path, vars)
        chosen = _choose(spec, [targets] if isinstance(targets, str) else list(targets))
        earlier = published_places(spec, from_, vars)
        checked = check_spec(spec, allow_missing=allow_missing or bool(earlier), jobs=jobs, reporter=reporter)
        if checked.status != "ok":
            refusal = Message("nothing is sent, as the release is not up to date", hint="build it first")
            stale = {name: step for name, step in checked.steps.items() if step.status != "up-to-date"}
            return PublishResult("out-of-date", (*checked.errors, refusal), steps=stale)
        with ExitStack() as stack:
            lock = read_lock(spec.file.lock)
            supply = stack.enter_context(Supply(spec, lock, earlier))
            releases = LockedReleases(spec, checked.steps, supply)
            options = PublishOptions(dry_run, read_back, replace)
            destinations = {
                name: Destination(to, to.store, releases.of(to.spec), Transfer(name, reporter, jobs), options, supply)
                for name, to in open_targets(spec, lock, chosen, stack).items()
            }
            done.update(_publish_all(chosen, destinations, warnings))
            warnings += supply.problems
    except (ReleaseError, OSError) as error:
        failure = Result.of_error(error)
        return PublishResult(failure.status, failure.errors, tuple(warnings), done)
    return PublishResult("ok", (), tuple(warnings), done)


def _choose(spec: Spec, words: Sequence[str]) -> list[str]:
    if not spec.targets:
        example = '  [publish.bucket]\n  folder = "dist/model"\n  to = "s3://BUCKET/${name}/${version}"'
        hint = f"add a table such as:\n{example}"
        raise InvalidError(Message("has no target to publish to", spec.file.shown, hint=hint))
    return spec.select_targets(words)


def _publish_all(
    chosen: Sequence[str], destinations: Mapping[str, Destination], warnings: list[Message]
) -> Iterator[tuple[str, TargetResult]]:
    for destination in map(destinations.__getitem__, chosen):
        with errors_about(title := destination.target.title):
            warnings += (Message(text, title) for text in destination.store.check_files(destination.release.files))
    tags = Tags(chosen, destinations)
    for name in chosen:
        destination = destinations[name]
        if left_out := destination.release.left_out:
            destination.transfer.note(f"left out, as the list does not name them: {listing(left_out, 20)}")
        with errors_about(destination.target.title):
            store = destination.store
            outcome = commit(destination, store) if isinstance(store, Repository) else upload(destination)
            warnings += tags.after(name, outcome.commit_id)
        warnings += _warnings(destination, outcome.plan, destinations.values())
        yield name, _summary(destination, outcome)


def _warnings(destination: Destination, plan: UploadPlan, others: Iterable[Destination]) -> Iterator[Message]:
    one, release = destination.target, destination.release
    if plan.edited:
        yield Message(f"had other bytes as {listing(plan.edited)}, which this release overwrites", one.title)
    if unfetched := [name for name in release.unlisted if name not in checksums.signature_names(checksums.NAME)]:
        hint = f"add them to the inputs of the step that writes {checksums.NAME}"
        message = f"fetch will not get {listing(unfetched)}, which {checksums.NAME} does not list"
        yield Message(message, one.title, hint=hint)
    if unlisted := [name for name in plan.unlisted if not name.startswith(".")]:
        address = one.store.canonical_address() or ""
        addresses = (other.store.canonical_address() or "" for other in others)
        nested = tuple(other for other in addresses if other != address and other.startswith(address))
        if unlisted := [name for name in unlisted if not (address + name).startswith(nested)]:
            yield Message(f"also holds {counted(len(unlisted), 'file')} of no release: {listing(unlisted)}", one.title)


def _summary(destination: Destination, outcome: Outcome) -> TargetResult:
    plan = outcome.plan
    uploaded = [file for file in plan.send if file.name not in plan.originals]
    return TargetResult(
        to=destination.target.title,
        proof=None if destination.options.dry_run else "read-back" if "read-back" in outcome.proofs else "checksum",
        uploaded=tuple(sorted(file.name for file in uploaded)),
        kept=tuple(sorted(plan.kept)),
        deleted=tuple(plan.obsolete),
        left_out=tuple(destination.release.left_out),
        bytes=sum(file.size for file in uploaded),
        copied=tuple(sorted(plan.originals)),
    )

"""`releasebuild publish` and `rb.publish`: the gate, and then each target in turn."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from releasebuild.api.errors import InvalidError, Message, ReleaseError
from releasebuild.api.store import StoreError
from releasebuild.api.wording import counted, listing
from releasebuild.engine.check import check_spec
from releasebuild.engine.report.events import Reporter
from releasebuild.engine.report.results import Result, Status, StepResult, message_as_json
from releasebuild.publishing.commit import commit
from releasebuild.publishing.destination import Destination, Outcome, Proof, PublishOptions
from releasebuild.publishing.release import LockedRelease, release_of
from releasebuild.publishing.transfer import Transfer
from releasebuild.publishing.upload import upload
from releasebuild.spec.load import DEFAULT_SPEC, load_spec
from releasebuild.spec.model import Spec, Target
from releasebuild.stores import open_store, shown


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
        checked = check_spec(spec, jobs=jobs, reporter=reporter)
        if checked.status != "ok":
            refusal = Message("nothing is sent, as the release is not up to date", hint="build it first")
            stale = {name: step for name, step in checked.steps.items() if step.status != "up-to-date"}
            return PublishResult("out-of-date", (*checked.errors, refusal), steps=stale)
        for target, release in [(target, release_of(spec, target, checked.steps)) for target in chosen]:
            transfer = Transfer(target.name, reporter, jobs)
            if release.left_out:
                transfer.note(f"left out, as the list does not name them: {listing(release.left_out, 20)}")
            outcome = _send(spec, target, release, transfer, PublishOptions(dry_run, read_back, replace))
            done[target.name] = _summary(_title(spec, target), release, outcome, dry_run=dry_run)
            if unlisted := [name for name in outcome.plan.unlisted if not name.startswith(".")]:
                message = f"also holds {counted(len(unlisted), 'file')} of no release: {listing(unlisted)}"
                warnings.append(Message(message, _title(spec, target)))
    except (ReleaseError, OSError) as error:
        failure = Result.of_error(error)
        return PublishResult(failure.status, failure.errors, tuple(warnings), done)
    return PublishResult("ok", (), tuple(warnings), done)


def _choose(spec: Spec, words: Sequence[str]) -> list[Target]:
    if not spec.targets:
        hint = (
            'add a table such as:\n  [publish.bucket]\n  folder = "dist/model"\n  to = "s3://BUCKET/${name}/${version}"'
        )
        raise InvalidError(Message("has no target to publish to", spec.file.shown, hint=hint))
    return [spec.targets[name] for name in spec.select_targets(words)]


def _send(spec: Spec, target: Target, release: LockedRelease, transfer: Transfer, options: PublishOptions) -> Outcome:
    url = target.to if "://" in target.to else spec.file.locate(target.to)
    with open_store(url, lambda: spec.local_plugins, _title(spec, target)) as store:
        _require_outside(store.canonical_address(), os.path.realpath(spec.file.locate(target.folder)), spec)
        destination = Destination(store, release, transfer, options)
        if repository := store.as_repository():
            tag = target.tag or (spec.release.version and f"v{spec.release.version}")
            return commit(destination, repository, tag, private=target.private)
        if target.tag:
            message = f"publish.{target.name}.tag is set, but {_title(spec, target)} has no tags"
            raise InvalidError(Message(message, spec.file.shown, target.line, "remove tag, or put it into `to`"))
        return upload(destination)


def _require_outside(destination: str | None, folder: str, spec: Spec) -> None:
    """The next release would take in a copy that lies in its folder. The spec's own holds more than the release."""
    if destination == f"{folder}/":
        raise StoreError("is the folder that is to be sent", hint="publish to another place")
    if destination and destination.startswith(f"{folder}/") and folder != spec.file.root:
        raise StoreError("lies inside the folder that is to be sent", hint="publish to a place outside it")


def _title(spec: Spec, target: Target) -> str:
    """The destination as `fetch` would take it in the spec's folder."""
    return spec.file.locate(target.to) if target.to.startswith("${") else shown(target.to)


def _summary(to: str, release: LockedRelease, outcome: Outcome, *, dry_run: bool) -> TargetResult:
    plan = outcome.plan
    return TargetResult(
        to=to,
        proof=None if dry_run else "read-back" if "read-back" in outcome.proofs else "checksum",
        uploaded=tuple(sorted(file.name for file in plan.send)),
        kept=tuple(sorted(plan.kept)),
        deleted=tuple(plan.obsolete),
        left_out=tuple(release.left_out),
        bytes=sum(file.size for file in plan.send),
    )

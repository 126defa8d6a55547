"""Which files a target sends, with the digests that the lock vouches for."""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from releasebuild.api.errors import InvalidError, Message, ReleaseError, blame
from releasebuild.api.store import LockedFile
from releasebuild.api.wording import listing
from releasebuild.engine.files.walk import files_below
from releasebuild.engine.plan.order import Graph
from releasebuild.engine.report.results import StepResult
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings import checksums
from releasebuild.spec.model import Spec, Target


class LockedRelease(NamedTuple):
    contents: Sequence[LockedFile]
    """What the list names, and what later steps wrote beside it."""
    listing: LockedFile
    left_out: Sequence[str]

    @property
    def files(self) -> list[LockedFile]:
        return [*self.contents, self.listing]

    @property
    def names(self) -> set[str]:
        return {file.name for file in self.files}


def release_of(spec: Spec, target: Target, steps: Mapping[str, StepResult]) -> LockedRelease:
    """`steps` are the results of a check that passed."""
    for key, value in (("name", spec.release.name), ("version", spec.release.version)):
        if value == "":  # as an unset variable in CI gives. The release would land one folder up, or have no tag.
            hint = f"build and publish with a {key}, or take it out of [release]"
            raise InvalidError(Message(f"release.{key} is empty, so nothing is sent", spec.file.shown, hint=hint))
    folder = spec.file.locate(target.folder)
    beside = _outputs_in(spec, folder, steps)
    if checksums.NAME not in beside:
        message = f"publish.{target.name}: no step writes {os.path.join(target.folder, checksums.NAME)}"
        hint = 'add a step with uses = "sha256sums": its list says what is published'
        raise ReleaseError(Message(message, spec.file.shown, target.line, hint))
    writer, own = beside.pop(checksums.NAME)
    with blame(os.path.join(target.folder, own.name), FormatError):
        digests = checksums.parse(b"".join(own.chunks()))
    digests.pop(own.name, None)
    files = {name: _listed(folder, name, digest) for name, digest in digests.items()}
    graph = Graph.of(spec)
    later = {step for step in {step for step, _ in beside.values()} if writer in graph.ancestors(step)}
    files = {name: file for name, (step, file) in beside.items() if step in later} | files
    left_out = [name for name in files_below(folder) if name not in files and name != own.name]
    release = LockedRelease([files[name] for name in sorted(files)], own, left_out)
    if checksums.MODEL_SIGNATURE in files:
        _require_signed(release, files[checksums.MODEL_SIGNATURE], target.folder)
    return release


def _outputs_in(spec: Spec, folder: str, steps: Mapping[str, StepResult]) -> dict[str, tuple[str, LockedFile]]:
    """The outputs directly in a folder, each with its step."""
    outputs = [(step, *os.path.split(file.path), file) for step, result in steps.items() for file in result.outputs]
    real = os.path.realpath(folder)
    spellings = {
        parent for parent in {output[1] for output in outputs} if os.path.realpath(spec.file.locate(parent)) == real
    }
    return {
        name: (step, LockedFile(name, os.path.join(folder, name), file.size, file.sha256))
        for step, parent, name, file in outputs
        if parent in spellings
    }


def _listed(folder: str, name: str, digest: str) -> LockedFile:
    location = os.path.join(folder, name)
    return LockedFile(name, location, os.path.getsize(location), digest)


def _require_signed(release: LockedRelease, signature: LockedFile, folder: str) -> None:
    """`model_signing verify` rejects a download with one file more or less than the signature covers."""
    try:
        envelope = json.loads(b"".join(signature.chunks()))["dsseEnvelope"]
        predicate = json.loads(base64.b64decode(envelope["payload"]))["predicate"]
        scheme = predicate["serialization"]
        if (scheme["method"], scheme["hash_type"]) != ("files", "sha256"):
            return
        signed = {(resource["name"], resource["digest"]) for resource in predicate["resources"]}
        ignored = tuple(f"{path}/" for path in (signature.name, *scheme.get("ignore_paths", ())))
    except (ValueError, LookupError, TypeError):  # a signature of some other kind
        return
    sent = {(file.name, file.sha256) for file in release.files}
    if names := sorted({name for name, _ in signed ^ sent if not f"{name}/".startswith(ignored)}):
        message = f"would be rejected, as what it signs and what is published differ in {listing(names)}"
        hint = f"sign {checksums.NAME} and whatever later steps write beside it, and nothing that is left out"
        raise ReleaseError(Message(message, os.path.join(folder, signature.name), hint=hint))

"""Which files a target sends, with the digests that the lock vouches for."""

import base64
import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from releasebuild.api.errors import InvalidError, Message, ReleaseError, blame
from releasebuild.api.store import LockedFile
from releasebuild.api.wording import listing
from releasebuild.engine.files.walk import files_below
from releasebuild.engine.plan.order import Graph
from releasebuild.engine.report.results import OutputFile, StepResult
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings import checksums
from releasebuild.publishing.supply import Supply
from releasebuild.spec.model import Spec, Target
from releasebuild.stores.transfer import no_progress


class LockedRelease(NamedTuple):
    contents: Sequence[LockedFile]
    """What the list names, and what later steps wrote beside it."""
    listing: LockedFile
    unlisted: Sequence[str]
    """The names among the contents that the list does not have."""
    left_out: Sequence[str]

    @property
    def files(self) -> list[LockedFile]:
        return [*self.contents, self.listing]

    @property
    def names(self) -> set[str]:
        return {file.name for file in self.files}


class LockedReleases:
    """Finds the release of each target. `steps` are the results of a check that passed."""

    def __init__(self, spec: Spec, steps: Mapping[str, StepResult], supply: Supply) -> None:
        for key, value in (("name", spec.release.name), ("version", spec.release.version)):
            if value == "":  # as an unset variable in CI gives. The release would land one folder up, or have no tag.
                hint = f"build and publish with a {key}, or take it out of [release]"
                raise InvalidError(Message(f"release.{key} is empty, so nothing is sent", spec.file.shown, hint=hint))
        self._spec, self._graph, self._supply = spec, Graph.of(spec), supply
        self._outputs: defaultdict[str, dict[str, tuple[str, OutputFile]]] = defaultdict(dict)
        real = cache(os.path.realpath)
        for step, result in steps.items():
            for file in result.outputs:
                folder, name = os.path.split(spec.file.locate(file.path))
                self._outputs[real(folder)][name] = step, file

    def of(self, target: Target) -> LockedRelease:
        folder = self._spec.file.locate(target.folder)
        beside = {
            name: (step, LockedFile(name, os.path.join(folder, name), file.size, file.sha256))
            for name, (step, file) in self._outputs[os.path.realpath(folder)].items()
        }
        if checksums.NAME not in beside:
            message = f"publish.{target.name}: no step writes {os.path.join(target.folder, checksums.NAME)}"
            hint = 'add a step with uses = "sha256sums": its list says what is published'
            raise ReleaseError(Message(message, self._spec.file.shown, target.line, hint))
        writer, own = beside.pop(checksums.NAME)
        own = self._supply.on_disk(own, no_progress)
        with blame(os.path.join(target.folder, own.name), FormatError):
            digests = checksums.parse(b"".join(own.chunks()))
        digests.pop(own.name, None)
        later = {step for step in {step for step, _ in beside.values()} if writer in self._graph.ancestors(step)}
        files = {
            name: self._supply.on_disk(file, no_progress)
            for name, (step, file) in beside.items()
            if step in later and name not in digests
        }
        unlisted = sorted(files)
        files |= {name: self._listed(folder, name, digest) for name, digest in digests.items()}
        present = files_below(folder) if os.path.isdir(folder) else ()
        left_out = [name for name in present if name not in files and name != own.name]
        release = LockedRelease([files[name] for name in sorted(files)], own, unlisted, left_out)
        if checksums.MODEL_SIGNATURE in files:
            _require_signed(release, self._supply.on_disk(files[checksums.MODEL_SIGNATURE], no_progress), target.folder)
        return release

    def _listed(self, folder: str, name: str, digest: str) -> LockedFile:
        file = LockedFile(name, os.path.join(folder, name), 0, digest)
        return file._replace(size=self._supply.size_of(file) if file.is_absent else os.path.getsize(file.location))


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

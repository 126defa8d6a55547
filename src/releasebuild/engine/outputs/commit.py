"""Gives a step's staged files their final names, so that a kill at any point leaves the lock telling the truth."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from releasebuild import posix
from releasebuild.api.errors import Message, ReleaseError, StepError
from releasebuild.engine.cache.digests import Digests, Files
from releasebuild.engine.files.places import PRIVATE_PREFIX
from releasebuild.engine.files.stamps import Stamp, stamp_at
from releasebuild.engine.lock.ownership import Ownership
from releasebuild.engine.lock.record import Record
from releasebuild.engine.outputs.staging import StagedFile, Staging
from releasebuild.engine.report.events import Meter
from releasebuild.engine.report.failures import ContestedError
from releasebuild.engine.report.results import OutputFile
from releasebuild.spec.model import SpecFile, StepSpec


@dataclass(frozen=True)
class Commit:
    spec: SpecFile
    step: StepSpec
    staging: Staging
    ownership: Ownership
    digests: Digests
    meter: Meter

    def apply(self, files: Sequence[StagedFile], record: Record, inputs: Files, *, force: bool) -> None:
        ownership = self.ownership
        with ownership.mutex:
            self._require_uncontested(record.outputs)
            old = ownership.written_files(self.step)
            new_paths = {output.path for output in record.outputs}
            gone = [file for file in old if file.path not in new_paths]
            obsolete = [file for file in gone if ownership.places.exists(file.path) and not self._is_folder(file.path)]
            moving = [file for file in files if not self.staging.is_in_place(file, self._digest)]
            doomed = {file.path for file in obsolete}
            if objections := self._sources(files, doomed, inputs) or self._objections(moving, obsolete, force):
                raise ReleaseError(*objections)
            self.meter.advance()  # the last moment at which an interruption leaves the old release as it was
            ownership.note_written(self.step, record.outputs)
            if moving or doomed:
                ownership.put(self.step.name, Record("pending", self.step.output, sorted({*old, *record.outputs})))
                self._move(moving, doomed)
            ownership.release(doomed)
            ownership.put(self.step.name, record)

    def _require_uncontested(self, outputs: Iterable[OutputFile]) -> None:
        ownership = self.ownership
        owners = ownership.owners()
        for output in outputs:
            owner = owners.get(ownership.places.key(output.path))
            if owner is not None and owner != self.step.name:
                raise ContestedError(output.path, self.step.name, owner)

    def _modified(self, obsolete: Sequence[OutputFile]) -> list[Message]:
        damaged = self.digests.damage(obsolete, self.meter)
        hint = "delete it or move it away, or pass --force to have it deleted"
        return [
            Message("is no longer an output, but was modified after it was built", path, hint=hint)
            for path in damaged
            if not self._is_as_last_written(path)
        ]

    def _sources(self, files: Iterable[StagedFile], doomed: set[str], inputs: Files) -> list[Message]:
        places = self.ownership.places
        sources = {*inputs.values(), stamp_at(self.spec.location), stamp_at(self.spec.lock)} - {None}
        return [
            Message("is one of the step's sources, which are never replaced", path, hint="choose another output")
            for path in (*(self.staging.path_of(file.name) for file in files), *doomed)
            if stamp_at(places.location(path)) in sources or places.key(path) == self.spec.lock
        ]

    def _objections(self, moving: Iterable[StagedFile], obsolete: Sequence[OutputFile], force: bool) -> list[Message]:
        """Existing files that the commit must not delete, replace or claim."""
        ownership = self.ownership
        objections = [] if force else self._modified(obsolete)
        mine = {file.path for file in ownership.current_files(self.step)}
        leftovers = {(ownership.places.key(old.path), old.sha256) for old in ownership.leftovers()}
        for file in moving:
            path, location = self.staging.path_of(file.name), self.staging.location_of(file.name)
            if self._is_folder(path):
                if not any(gone.path.startswith(f"{path}/") for gone in obsolete):
                    objections.append(Message("is a folder, where the step writes a file", path, hint="move it away"))
            elif os.path.lexists(location) and path not in mine and not force:
                digest = self._digest_at(path)
                ours = (ownership.places.key(path), digest) in leftovers or self._is_as_last_written(path)
                if digest != file.sha256 and not ours:
                    hint = "move it away, or pass --force to replace it"
                    objections.append(Message("exists, and no step wrote it", path, hint=hint))
        return objections

    def _move(self, files: Sequence[StagedFile], doomed: set[str]) -> None:
        places = self.ownership.places
        paths = {self.staging.path_of(file.name): file for file in files}
        # A file that gives way to a folder, or a folder to a file, has to go first.
        needed = {folder for path in paths for folder in self._folders_above(path)}
        blocking = {path for path in doomed if path in needed or not paths.keys().isdisjoint(self._folders_above(path))}
        self._delete(blocking)
        for path, file in paths.items():
            try:
                os.makedirs(os.path.dirname(places.location(path)), exist_ok=True)
                _rename(file.location, places.location(path))
            except OSError as error:
                raise StepError(f"cannot be written: {error.strerror}", file=path) from None
        stamps = {path: Stamp.of(os.stat(places.location(path))) for path in paths}
        self.digests.remember(stamps, {path: file.sha256 for path, file in paths.items()})
        self._delete(doomed - blocking)
        for folder in {
            os.path.dirname(places.location(path)) for path in (*paths, *needed, *doomed, self.staging.output)
        }:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                posix.sync_folder(folder)

    def _delete(self, paths: Iterable[str]) -> None:
        places = self.ownership.places
        for path in sorted(paths):
            os.unlink(places.location(path))
            with contextlib.suppress(OSError):
                for folder in self._folders_above(path):
                    os.rmdir(places.location(folder))

    def _is_folder(self, path: str) -> bool:
        location = self.ownership.places.location(path)
        return os.path.isdir(location) and not os.path.islink(location)

    def _folders_above(self, path: str) -> list[str]:
        """Those inside the output, innermost first. A file output may itself have been a folder."""
        top = self.staging.output if self.staging.is_folder else self.staging.output.rpartition("/")[0]
        folders = []
        while path != top and (path := path.rpartition("/")[0]) not in ("", top):
            folders.append(path)
        return folders

    def _digest(self, path: str, stamp: Stamp) -> str:
        return self.digests.get(path, stamp, self.meter)

    def _digest_at(self, path: str) -> str | None:
        location = self.ownership.places.location(path)
        return self._digest(path, Stamp.of(os.stat(location))) if os.path.isfile(location) else None

    def _is_as_last_written(self, path: str) -> bool:
        written = self.ownership.last_written(path)
        return written is not None and written == self._digest_at(path)


def _rename(source: str, destination: str) -> None:
    try:
        os.replace(source, destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # A folder inside the output is a mount, or a link to another file system.
        temporary = os.path.join(os.path.dirname(destination), f"{PRIVATE_PREFIX}-move.part")
        try:
            shutil.copy2(source, temporary)
            with open(temporary, "rb") as file:
                os.fsync(file.fileno())
            os.replace(temporary, destination)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(temporary)

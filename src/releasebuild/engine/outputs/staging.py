"""The hidden folder in which a step's outputs wait for the commit."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from collections.abc import Callable, Container, Iterable, Iterator
from typing import NamedTuple

from releasebuild.api.executor import WorkerLostError
from releasebuild.engine.cache.store import Cache
from releasebuild.engine.files.places import PRIVATE_PREFIX, Places
from releasebuild.engine.files.stamps import Stamp, is_executable
from releasebuild.engine.lock.record import temporary_lock
from releasebuild.engine.report.events import Stopped
from releasebuild.engine.report.failures import ContestedError
from releasebuild.spec.model import Spec, SpecFile, StepSpec, below

_KIND = "staging"


class StagedFile(NamedTuple):
    name: str
    """Inside a folder output. Empty for a file output."""
    location: str
    """In staging, or already at its destination where an earlier build's file is reused."""
    size: int
    sha256: str
    executable: bool


class Staging(NamedTuple):
    """It lies in the folder where the files land, since a rename cannot leave a file system.

    Its name depends only on the spec and the step, so the next build finds it after a kill, with or without a cache.
    """

    output: str
    destination: str
    is_folder: bool
    location: str

    @classmethod
    def of(cls, step: StepSpec, spec: SpecFile) -> Staging | None:
        if step.output is None:
            return None
        destination = Places(spec.root).location(step.output)
        is_folder = step.step.produces == "folder"
        landing = destination if is_folder else os.path.dirname(destination)
        name = f"{PRIVATE_PREFIX}-staging-{spec.stem}-{step.name}"
        return cls(step.output, destination, is_folder, os.path.join(landing, name))

    def path_of(self, name: str) -> str:
        """An output's final path, as the spec would spell it."""
        return below(self.output, name)

    def location_of(self, name: str) -> str:
        return below(self.destination, name)

    def is_in_place(self, file: StagedFile, digest: Callable[[str, Stamp], str]) -> bool:
        """Whether the file's destination already is exactly that file."""
        try:
            found = os.lstat(self.location_of(file.name))
        except (FileNotFoundError, NotADirectoryError):
            return False
        return (
            stat.S_ISREG(found.st_mode)
            and (found.st_size, is_executable(found)) == (file.size, file.executable)
            and digest(self.path_of(file.name), Stamp.of(found)) == file.sha256
        )

    def missing_folders(self) -> list[str]:
        """The folders above it that writing would create, innermost first."""
        folders = [os.path.dirname(self.location)]
        while not os.path.lexists(folders[-1]):
            folders.append(os.path.dirname(folders[-1]))
        return folders[:-1]

    def sweep(self, keep: Container[str]) -> None:
        """Delete the partial files of a killed build, and keep the finished ones."""
        for folder, _, names in os.walk(self.location):
            for name in names:
                if (location := os.path.join(folder, name)) not in keep:
                    os.unlink(location)


@contextlib.contextmanager
def staged(step: StepSpec, spec: SpecFile, cache: Cache) -> Iterator[Staging | None]:
    """The step's staging folder, which goes afterwards unless the next build can carry on from it."""
    if (staging := Staging.of(step, spec)) is None:
        yield None
        return
    created = staging.missing_folders()
    cache.put(_KIND, {staging.location: ""})
    resumable = False
    try:
        yield staging
    except BaseException as error:
        resumable = isinstance(error, Stopped | WorkerLostError | ContestedError)
        raise
    finally:
        if not resumable:
            discard(staging.location, created)
            cache.delete(_KIND, [staging.location])


def sweep_abandoned(spec: Spec, cache: Cache) -> None:
    """Remove a killed build's half-written lock, and its staging for steps that are gone or write elsewhere."""
    current = {staging.location for step in spec.steps.values() if (staging := Staging.of(step, spec.file))}
    for location in cache.all(_KIND).keys() - current:
        discard(location)
        cache.delete(_KIND, [location])
    if os.path.lexists(temporary_lock(spec.file.lock)):
        os.unlink(temporary_lock(spec.file.lock))


def discard(location: str, created: Iterable[str] = ()) -> None:
    """Remove a staging folder, and those of the folders created for it that are then empty."""
    shutil.rmtree(location, ignore_errors=True)
    for folder in created:
        with contextlib.suppress(OSError):
            os.rmdir(folder)

"""The hidden folder in which a step's outputs wait for the commit."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
from collections.abc import Callable, Container, Iterable, Iterator
from typing import NamedTuple

from releasebuild.api.errors import Message, StepError
from releasebuild.api.executor import WorkerLostError
from releasebuild.engine.files.places import PRIVATE_PREFIX
from releasebuild.engine.files.stamps import Stamp, is_executable
from releasebuild.engine.outputs.rescue import rescue
from releasebuild.engine.plan.state import State
from releasebuild.engine.report.events import Stopped
from releasebuild.engine.report.failures import ContestedError, MisuseError
from releasebuild.spec.model import SpecFile, StepSpec, below

_KIND = "staging"
_SCRATCH = "-partial"


class StagedFile(NamedTuple):
    name: str
    """Inside a folder output. Empty for a file output."""
    location: str
    """In staging, or already at its destination where an earlier build's file is reused. Empty if it is absent."""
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
        destination = spec.locate(step.output)
        is_folder = step.step.produces == "folder"
        landing = destination if is_folder else os.path.dirname(destination)
        # Two specs may write into one folder, and have a step of one name.
        owner = hashlib.sha256(os.fsencode(f"{os.path.relpath(spec.location, landing)}\0{step.name}")).hexdigest()
        name = f"{PRIVATE_PREFIX}-staging-{step.name.partition(':')[0]}-{owner[:12]}"
        return cls(step.output, destination, is_folder, os.path.join(landing, name))

    @property
    def scratch(self) -> str:
        """A pinned step's partial files, which outlive a failure."""
        return self.location + _SCRATCH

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
def staged(staging: Staging, state: State) -> Iterator[None]:
    """The staging folder goes afterwards, unless the next build can carry on from it."""
    created = staging.missing_folders()
    state.cache.put(_KIND, {staging.location: ""})
    resumable = False
    try:
        yield
    except BaseException as error:
        resumable = isinstance(error, Stopped | WorkerLostError | ContestedError)
        raise
    finally:
        if not resumable:
            list(rescue(staging.location, state.spec.file))
            discard(staging.location, created)
            state.cache.delete(_KIND, [staging.location])


def make_scratch(step: StepSpec, state: State) -> str:
    if (staging := Staging.of(step, state.spec.file)) is None:
        raise MisuseError("uses `scratch`, but produces nothing")
    if not os.path.isdir(staging.scratch):
        state.cache.put(_KIND, {staging.scratch: ""})
        os.makedirs(staging.scratch, exist_ok=True)
    return staging.scratch


def recover(state: State, discarding: Iterable[StepSpec] = ()) -> list[Message]:
    """Tidy up after a killed build. Only the staging that a step can carry on from stays. Says what was rescued."""
    spec, cache = state.spec, state.cache
    current = {staging.location for step in spec.steps.values() if (staging := Staging.of(step, spec.file))}
    discarded = [staging for step in discarding if (staging := Staging.of(step, spec.file))]
    unwanted = {location for staging in discarded for location in (staging.location, staging.scratch)}
    unwanted |= {location for location in cache.all(_KIND) if location.removesuffix(_SCRATCH) not in current}
    rescued: list[Message] = []
    for location in filter(os.path.isdir, current | unwanted):
        rescued += rescue(location, spec.file)
        inside = f"{os.path.realpath(location)}/"
        for link in state.resolver.links.values():
            if link.target.startswith(inside):
                hint = "replace the link with a copy of what it leads to"
                raise StepError("leads into a staging folder, which is about to be removed", file=link.path, hint=hint)
    for location in unwanted:
        discard(location)
    cache.delete(_KIND, unwanted)
    if os.path.lexists(state.recorder.file.temporary):
        os.unlink(state.recorder.file.temporary)
    return rescued


def discard(location: str, created: Iterable[str] = ()) -> None:
    """Remove a staging folder, and those of the folders created for it that are then empty."""
    import shutil  # it brings three compression libraries, which a build with nothing to do can do without

    shutil.rmtree(location, ignore_errors=True)
    for folder in created:
        with contextlib.suppress(OSError):
            os.rmdir(folder)

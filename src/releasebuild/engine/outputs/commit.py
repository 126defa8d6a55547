"""Gives a step's staged files their final names, so that a kill at any point leaves the lock telling the truth."""

import contextlib
import errno
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from releasebuild import posix
from releasebuild.api.errors import Message, ReleaseError, StepError
from releasebuild.engine.cache.digests import changed
from releasebuild.engine.files.places import PRIVATE_PREFIX, folders_above
from releasebuild.engine.files.stamps import Stamp, Stamps, stamp_at
from releasebuild.engine.lock.record import Record
from releasebuild.engine.outputs.staging import StagedFile, Staging
from releasebuild.engine.plan.state import State
from releasebuild.engine.report.events import Meter
from releasebuild.engine.report.failures import ContestedError
from releasebuild.engine.report.results import OutputFile
from releasebuild.spec.model import StepSpec


class Commit:
    def __init__(self, state: State, step: StepSpec, staging: Staging, meter: Meter) -> None:
        self.spec, self.ownership, self.recorder = state.spec.file, state.ownership, state.recorder
        self.digests, self.resolver = state.digests, state.resolver
        self.step, self.staging, self.meter, self.force = step, staging, meter, state.flags.force

    def apply(self, new: Mapping[str, StagedFile], record: Record, inputs: Stamps) -> None:
        ownership = self.ownership
        with ownership.mutex:
            old = ownership.written_files(self.step)
            gone = [file for file in old if file.path not in new and self._is_file(file.path)]
            respelled = dict(self._respelled(gone, new))
            obsolete = [file for file in gone if file.path not in respelled]
            unwanted = {file.path for file in obsolete}
            moving = {p: f for p, f in new.items() if f.location and not self.staging.is_in_place(f, self._digest)}
            for path in (path for path, file in moving.items() if file.location == self.staging.location_of(file.name)):
                raise changed(path)
            self._require_uncontested(new)
            if objections := (
                [*self._sources([*new, *unwanted], inputs)]
                or [*self._linked(moving, unwanted)]
                or [*self._modified(obsolete), *self._in_the_way(moving, {*respelled.values()}, unwanted)]
            ):
                raise ReleaseError(*objections)
            self.meter.advance()  # the last moment at which an interruption leaves the old release as it was
            ownership.written.note(record.as_leftovers(self.step.name))
            if moving or gone:
                self.recorder.put(self.step.name, record.unfinished("pending", outputs=sorted({*old, *record.outputs})))
                self._respell(respelled)
                self._move(moving, unwanted)
            ownership.release([file.path for file in gone])
            self.recorder.put(self.step.name, record)

    def _require_uncontested(self, paths: Iterable[str]) -> None:
        for path in paths:
            if (owner := self.ownership.owner(path)) not in (None, self.step.name):
                raise ContestedError(path, self.step.name, str(owner))

    def _respelled(self, gone: Sequence[OutputFile], new: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Old and new paths that are one file, as `readme.md` and `README.md` are on a volume that ignores case."""
        by_stamp = {self._stamp(file.path): file.path for file in gone}
        for path in new if gone else ():
            if (stamp := self._stamp(path)) and stamp in by_stamp and self._are_one(by_stamp[stamp], path):
                yield by_stamp[stamp], path

    def _sources(self, paths: Iterable[str], inputs: Stamps) -> Iterator[Message]:
        sources = {stamp: path for path, stamp in inputs.items()}
        sources |= {stamp: own for own in (self.spec.location, self.spec.lock) if (stamp := stamp_at(own))}
        for path in paths:
            stamp = self._stamp(path)
            is_source = stamp is not None and stamp in sources and self._are_one(sources[stamp], path)
            if is_source or self.ownership.places.key(path) == self.spec.lock:
                yield Message(
                    "is one of the step's sources, which are never replaced", path, hint="choose another output"
                )

    def _linked(self, moving: Iterable[str], unwanted: set[str]) -> Iterator[Message]:
        places = self.ownership.places
        for path in (*sorted(unwanted), *filter(places.exists, moving)):
            link = self.resolver.links.get(places.key(path))
            if link is not None and not (link.follows and (self.force or path not in unwanted)):
                hint = f"replace {link.path} with a copy of it, or remove that link"
                hint += ", or pass --force" if link.follows else ""
                fate = "deleted" if path in unwanted else "replaced"
                yield Message(f"would be {fate}, but {link.path} leads to it", path, hint=hint)

    def _modified(self, obsolete: Sequence[OutputFile]) -> Iterator[Message]:
        hint = "delete it or move it away, or pass --force to have it deleted"
        for path in () if self.force else self.digests.damage(obsolete, self.meter):
            if self._digest_at(path) not in self.ownership.known_digests(path):
                yield Message("is no longer an output, but was modified after it was built", path, hint=hint)

    def _in_the_way(
        self, moving: Mapping[str, StagedFile], respelled: set[str], unwanted: set[str]
    ) -> Iterator[Message]:
        locked = defaultdict(set)
        for old in self.ownership.current_files(self.step):
            locked[old.path].add(old.sha256)
        for path, file in moving.items():
            if self._is_file(path):
                if self.force or path in respelled or (path in locked and self.ownership.written.is_same_place(path)):
                    continue
                if self._digest_at(path) not in {file.sha256, *locked[path], *self.ownership.known_digests(path)}:
                    yield Message(
                        "exists, and no step wrote it", path, hint="move it away, or pass --force to replace it"
                    )
            elif self.ownership.places.exists(path) and not any(gone.startswith(f"{path}/") for gone in unwanted):
                yield Message("is a folder, where the step writes a file", path, hint="move it away")

    def _respell(self, paths: Mapping[str, str]) -> None:
        location = self.ownership.places.location
        for old, new in paths.items():
            for was, now in zip((old, *folders_above(old)), (new, *folders_above(new)), strict=False):
                if was != now and os.path.samestat(os.lstat(location(was)), os.lstat(location(now))):
                    os.rename(location(was), location(now))

    def _move(self, files: Mapping[str, StagedFile], unwanted: set[str]) -> None:
        location = self.ownership.places.location
        # A file that gives way to a folder, or a folder to a file, has to go first.
        needed = {folder for path in files for folder in self._folders_inside(path)}
        blocking = {
            path for path in unwanted if path in needed or not files.keys().isdisjoint(self._folders_inside(path))
        }
        self._delete(blocking)
        for path, file in files.items():
            try:
                os.makedirs(os.path.dirname(location(path)), exist_ok=True)
                move_file(file.location, location(path))
            except OSError as error:
                raise StepError(f"cannot be written: {error.strerror}", file=path) from None
        stamps = {path: Stamp.of(os.stat(location(path))) for path in files}
        self.digests.remember(stamps, {path: file.sha256 for path, file in files.items()})
        self._delete(unwanted - blocking)
        for folder in {os.path.dirname(location(path)) for path in (*files, *needed, *unwanted, self.staging.output)}:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                posix.sync_folder(folder)

    def _delete(self, paths: Iterable[str]) -> None:
        for path in sorted(paths):
            os.unlink(self.ownership.places.location(path))
            with contextlib.suppress(OSError):
                for folder in self._folders_inside(path):
                    os.rmdir(self.ownership.places.location(folder))

    def _folders_inside(self, path: str) -> list[str]:
        """Those above a path and inside the output, innermost first. A file output may itself have been a folder."""
        top = self.staging.output if self.staging.is_folder else self.staging.output.rpartition("/")[0]
        return [folder for folder in folders_above(path) if top == "." or len(folder) > len(top)]

    def _is_file(self, path: str) -> bool:
        """Or a link, to whatever."""
        location = self.ownership.places.location(path)
        return os.path.islink(location) or (os.path.exists(location) and not os.path.isdir(location))

    def _are_one(self, path: str, output: str) -> bool:
        """Whether two paths to one inode need the same entry of a folder, as hard links do not."""
        places = self.ownership.places
        if os.path.islink(places.location(output)):  # the path may lead through it
            return places.key(path) == places.key(output) or os.path.islink(places.location(path))
        return os.path.realpath(places.location(path)).casefold() == places.key(output).casefold() or (
            os.stat(places.location(output)).st_nlink == 1
        )

    def _stamp(self, path: str) -> Stamp | None:
        return stamp_at(self.ownership.places.location(path))

    def _digest(self, path: str, stamp: Stamp) -> str:
        return self.digests.get(path, stamp, self.meter)

    def _digest_at(self, path: str) -> str | None:
        location = self.ownership.places.location(path)
        return self._digest(path, Stamp.of(os.stat(location))) if os.path.isfile(location) else None


def move_file(source: str, destination: str) -> None:
    try:
        os.replace(source, destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # A folder inside the output is a mount, or a link to another file system.
        temporary = os.path.join(os.path.dirname(destination), f"{PRIVATE_PREFIX}-{os.path.basename(source)[:50]}")
        try:
            shutil.copy2(source, temporary)
            with open(temporary, "rb") as file:
                posix.sync(file.fileno())
            os.replace(temporary, destination)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(temporary)

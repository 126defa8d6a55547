"""`ctx.output` and `task.output`: files written into staging, hashed on the way, and synced."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from releasebuild import posix
from releasebuild.api.errors import StepError
from releasebuild.api.files import InputFile, Output, Writer
from releasebuild.api.sizes import format_size
from releasebuild.api.wording import listing
from releasebuild.engine.files.hashing import hash_file, read_chunks
from releasebuild.engine.files.places import PRIVATE_PREFIX
from releasebuild.engine.files.stamps import Stamp, backdate, is_executable
from releasebuild.engine.outputs.absent_input import AbsentInput
from releasebuild.engine.outputs.rescue import note_sources
from releasebuild.engine.outputs.staging import StagedFile, Staging
from releasebuild.engine.report.events import Progress
from releasebuild.engine.report.failures import MisuseError
from releasebuild.spec.model import tidy

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_WRITEBACK_SIZE = 8 << 20


@contextmanager
def _writing(shown: str) -> Iterator[None]:
    """Name the output in an error, rather than a temporary file or none."""
    try:
        yield
    except OSError as error:
        raise StepError(f"cannot be written: {error.strerror}", file=shown) from None


class _Writer(Writer):
    def __init__(self, location: str, shown: str, executable: bool, progress: Progress) -> None:
        self.path = Path(location)
        self.size = 0
        self._shown = shown
        self._handed_over = 0
        self._progress = progress
        self._digest = hashlib.sha256()
        mode = 0o777 if executable else 0o666
        self._file = open(location, "xb", opener=lambda path, flags: os.open(path, flags, mode))  # noqa: SIM115

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size

    def write(self, data: ReadableBuffer, /) -> int:
        self._progress(0)
        with _writing(self._shown):
            count = self._file.write(data)
        self._digest.update(data)
        self.size += count
        if (waiting := self.size - self._handed_over) >= _WRITEBACK_SIZE:
            posix.start_writeback(self._file.fileno(), self._handed_over, waiting)
            self._handed_over = self.size
        return count

    def close(self) -> None:
        if self.closed:
            return
        super().close()
        with _writing(self._shown), self._file:
            self._file.flush()
            if not self._handed_over:  # a larger file's pages would be dropped before it is read back
                posix.start_writeback(self._file.fileno(), 0, 0)
        self.sha256 = self._digest.hexdigest()

    def abandon(self) -> None:
        """Close, whatever is lost."""
        super().close()
        with suppress(OSError):
            self._file.close()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abandon()

    def __del__(self) -> None:
        """A file that never opened has nothing to close, and `StagedOutput` closes the others."""


class _AbsentCopy(Writer):
    def __init__(self, file: AbsentInput) -> None:
        self._file, self.size, self.sha256 = file, file.size, file.sha256
        self.close()

    @property
    def path(self) -> Path:  # type: ignore[override]
        return self._file.path


class StagedOutput(Output):
    """The files of one attempt at a step or a task. A task can run twice at once, so no two attempts share a path."""

    def __init__(
        self,
        staging: Staging | None,
        sources: Sequence[InputFile],
        progress: Progress,
        reusable: Callable[[], int] = int,
    ) -> None:
        self._sources = sources
        self._maybe_staging = staging
        self._progress = progress
        self._reusable = reusable
        self._attempt = os.urandom(8).hex()
        self._writers: dict[str, _Writer] = {}
        self._finished: list[StagedFile] = []
        self._tree: str | None = None
        self.copied: dict[str, str] = {}
        """The digests of the inputs that `copy` has read, by path."""

    @property
    def destination(self) -> Path:
        return Path(self._staging.destination)

    def open(self, name: str | None = None, *, executable: bool = False) -> Writer:
        name = self._checked(name)
        if name in self._writers:
            raise written_twice(self._staging, name)
        shown = self._staging.path_of(name)
        with _writing(shown):
            os.makedirs(self._staging.location, exist_ok=True)
            location = os.path.join(self._staging.location, f"{os.urandom(8).hex()}.part")
            self._writers[name] = _Writer(location, shown, executable, self._progress)
        return self._writers[name]

    def path(self, name: str | None = None) -> Path:
        whole_folder = name is None and self._staging.is_folder
        base_name = os.path.basename(os.path.normpath(self._staging.destination))
        attempt, is_first = os.path.join(self._staging.location, self._attempt), self._tree is None
        self._tree = os.path.join(attempt, base_name)
        path = Path(self._tree, "" if whole_folder else self._checked(name))
        with _writing(self._staging.output):
            (path if whole_folder else path.parent).mkdir(parents=True, exist_ok=True)
            if is_first:
                note_sources(attempt, self._sources)
        return path

    def copy(self, file: InputFile, name: str | None = None) -> Writer:
        if isinstance(file, AbsentInput) and file.absent:  # the step's end decides whether its bytes are needed
            self._finished.append(StagedFile(self._checked(name), "", file.size, file.sha256, file.executable))
            return _AbsentCopy(file)
        writer = self._copy(file.location, name, file.executable, self._progress)
        self.copied[file.spelled] = writer.sha256
        return writer

    def adopt(self, path: str | os.PathLike[str], sha256: str, name: str | None = None) -> None:
        name, location, status = self._checked(name), os.fspath(path), os.stat(path)
        if location.startswith(f"{self._staging.scratch}/"):
            backdate(location, Stamp.of(status))
        elif os.path.normpath(location) == os.path.normpath(self._staging.location_of(name)):
            location = self._staging.location_of(name)
        else:
            raise MisuseError(f"adopts {location}, which is not in its scratch folder", hint="use ctx.output.copy")
        self._finished.append(StagedFile(name, location, status.st_size, sha256, is_executable(status)))

    def reserve(self, size: int) -> None:
        existing = self._staging.location
        while not os.path.exists(existing):
            existing = os.path.dirname(existing)
        usage = shutil.disk_usage(existing)
        # Some network and FUSE file systems report no size at all.
        if usage.total and size > usage.free and (needed := size - self._reusable()) > usage.free:
            message = f"needs {format_size(needed)} of free space, and its disk has {format_size(usage.free)}"
            hint = "free some space. The old files stay until the new ones are complete, so both must fit"
            raise StepError(message, file=self._staging.output, hint=hint)

    def collect(self) -> list[StagedFile]:
        """Finish all that was written, short of the `sync`."""
        found = [(name, *file) for name, location in self._files_in_tree() if (file := self._take(name, location))]
        for name, writer in self._writers.items():
            writer.close()
            if not hasattr(writer, "sha256"):
                shown = self._staging.path_of(name)
                raise MisuseError(f"left {shown} unfinished", hint="let an error inside `with` fail the step")
            found.append((name, str(writer.path), writer.sha256))
        files = list(self._finished)
        for name, location, digest in found:
            status = os.stat(location)  # for the mode, since some file systems give every file the same
            backdate(location, Stamp.of(status))
            files.append(StagedFile(name, location, status.st_size, digest, is_executable(status)))
        return files

    def abandon(self) -> None:
        for writer in self._writers.values():
            writer.abandon()

    @property
    def _staging(self) -> Staging:
        if self._maybe_staging is None:
            raise MisuseError("uses `output`, but produces nothing", hint='set `produces` to "file" or "folder"')
        return self._maybe_staging

    def _checked(self, name: str | None) -> str:
        if not self._staging.is_folder:
            if name is not None:
                hint = 'leave the name out, or set `produces = "folder"`'
                raise MisuseError(f"names an output {name!r}, but produces one file", hint=hint)
            return ""
        if name is None:
            raise MisuseError("produces a folder, but writes a file with no name", hint='pass one: open("a.json")')
        name = tidy(os.fspath(name))
        parts = name.split("/")
        if name == "." or name.startswith("/") or ".." in parts or "\0" in name:
            hint = "use a relative name with no `..`"
            raise MisuseError(f"names an output {name!r}, which leaves its folder", hint=hint)
        if any(part.startswith(PRIVATE_PREFIX) for part in parts):
            raise MisuseError(f"names an output {name!r}, which is reserved", hint="choose another name")
        return name

    def _copy(self, source: str, name: str | None, executable: bool, progress: Progress) -> Writer:
        with self.open(name, executable=executable) as writer:
            for chunk in read_chunks(source):
                progress(writer.write(chunk))
        return writer

    def _files_in_tree(self) -> Iterator[tuple[str, str]]:
        if self._tree is None or not os.path.lexists(self._tree):
            return
        if not self._staging.is_folder:
            _refuse_neighbours(self._tree, self._staging.output)
            yield "", self._tree
            return
        for folder, folders, names in os.walk(self._tree):
            links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
            for name in sorted([*names, *links]):
                location = os.path.join(folder, name)
                yield self._checked(os.path.relpath(location, self._tree)), location

    def _take(self, name: str, location: str) -> tuple[str, str] | None:
        """Hash a file that was written by path. What is reached by a link is copied, so that its source stays apart."""
        shown = self._staging.path_of(name)
        if not os.path.isfile(location):
            raise MisuseError(f"wrote {shown} as something other than a file", hint="a folder output ends in /")
        found = os.stat(location)
        inside = os.path.join(
            os.path.realpath(self._staging.location), os.path.relpath(location, self._staging.location)
        )
        if os.path.realpath(location) != inside or found.st_nlink > 1:
            self._copy(location, name or None, is_executable(found), lambda _: None)
            return None
        return location, hash_file(location, lambda _: self._progress(0))


def sync(files: Iterable[StagedFile], staging: Staging | None) -> None:
    """Wait for the disk. Of many small files in a row, the first pays for most."""
    for file in (file for file in files if staging and file.location):
        with _writing(staging.path_of(file.name) if staging else ""), open(file.location, "rb", buffering=0) as opened:
            posix.sync(opened.fileno())


def _refuse_neighbours(location: str, shown: str) -> None:
    """They would be lost with the staging folder, though the file may need them, as an ONNX model does its data."""
    folder, own = os.path.split(location)
    if others := sorted(name for name in os.listdir(folder) if name != own and not name.startswith(".")):
        hint = "to keep them, make the output a folder. Otherwise write them elsewhere, or delete them"
        raise StepError(f"is one file, but {listing(others)} came with it", file=shown, hint=hint)


def written_twice(staging: Staging, name: str) -> MisuseError:
    return MisuseError(f"writes {staging.path_of(name)} twice", hint="write each name once")

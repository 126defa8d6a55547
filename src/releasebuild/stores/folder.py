"""A folder on this machine: a store, and where `fetch` puts what it downloads."""

import contextlib
import errno
import fnmatch
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO
from unicodedata import normalize

from releasebuild import posix
from releasebuild.api.errors import Message, ReleaseError
from releasebuild.api.store import (
    CHUNK_SIZE,
    AlteredError,
    Checksum,
    ConflictError,
    LockedFile,
    Progress,
    Store,
    StoredFile,
    StoreError,
)
from releasebuild.stores.transfer import stream

_PARTIAL = ".releasebuild-*.part"
_WRITEBACK = 8 << 20
_ATTEMPTS = 3
"""For a file that arrives with other bytes. If the store has those, no number of attempts would help."""


class FolderStore(Store):
    def __init__(self, root: str) -> None:
        self.root = root

    def canonical_address(self) -> str:
        return os.path.join(os.path.realpath(self.root), "")

    def files(self) -> dict[str, int]:
        """Links to folders are not followed."""
        sizes = {}
        folders = [""] if os.path.lexists(self.root) else []
        while folders:
            prefix = folders.pop()
            with os.scandir(os.path.join(self.root, prefix)) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(f"{prefix}{entry.name}/")
                    elif not fnmatch.fnmatchcase(entry.name, _PARTIAL):
                        sizes[prefix + entry.name] = entry.stat(follow_symlinks=entry.is_file()).st_size
        return sizes

    def version_of(self, name: str) -> str | None:
        with contextlib.suppress(OSError):
            status = os.stat(os.path.join(self.root, name))
            return f"{status.st_ino} {status.st_mtime_ns}"
        return None

    @contextlib.contextmanager
    def lock_for_writing(self) -> Iterator[bool]:
        path = os.path.join(self.root, _PARTIAL.replace("*", "lock"))
        with contextlib.ExitStack() as stack:
            is_locked = False
            with contextlib.suppress(OSError):  # the folder can only be read, or its file system has no locks
                os.makedirs(self.root, exist_ok=True)
                file = stack.enter_context(_open_hidden(path))
                # The last holder deletes the file, and a lock on a deleted file keeps nobody out.
                if not posix.flock(file.fileno(), wait=False) or not os.fstat(file.fileno()).st_nlink:
                    raise ConflictError("another publisher is writing there")
                stack.callback(Path(path).unlink, missing_ok=True)
                is_locked = True
            yield is_locked

    def read(self, name: str, offset: int = 0) -> Iterator[bytes]:
        path = os.path.join(self.root, name)
        if not os.path.isfile(path):  # opening a FIFO would block
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        with open(path, "rb", buffering=0) as file:
            file.seek(offset)
            while chunk := file.read(CHUNK_SIZE):
                yield chunk

    def write(self, file: LockedFile, progress: Progress, *, replace: bool) -> None:
        def source(offset: int) -> Iterator[bytes]:
            return file._replace(offset=offset, size=max(file.size - offset, 0)).chunks(progress, verify=False)

        if not self.receive(file.name, Checksum(file.sha256), source, progress, replace=replace):
            raise file.changed()

    def can_copy(self, original: StoredFile) -> bool:
        return isinstance(original.store, FolderStore)

    def copy_from(self, original: StoredFile, file: LockedFile, progress: Progress, *, replace: bool) -> bool:
        """Never a hard link, through which damage to one release would reach the other."""
        with contextlib.suppress(FileNotFoundError):
            if self.download(original, file.name, Checksum(file.sha256), progress, replace=replace):
                return True
        raise AlteredError(original)

    def download(
        self, original: StoredFile, name: str, checksum: Checksum, progress: Progress, *, replace: bool
    ) -> str | None:
        """`receive` from a store. None if the file arrives with other bytes each time."""
        chunks = partial(stream, original.store, original.name, progress, state=original.state)
        attempts = (self.receive(name, checksum, chunks, progress, replace) for _ in range(_ATTEMPTS))
        return next(filter(None, attempts), None)

    def receive(
        self, name: str, checksum: Checksum, source: Callable[[int], Iterable[bytes]], progress: Progress, replace: bool
    ) -> str | None:
        """Gather the bytes under a hidden name. If they have the checksum, give them this name, and return the digest.

        `source` yields them from an offset on, so what an earlier run left under the hidden name is not got again.
        A checksum with an empty digest accepts any bytes.
        """
        path = self.locate(name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        key = hashlib.sha256(os.fsencode(name) + checksum.digest.encode()).hexdigest()[:32]
        hidden = os.path.join(self.root, _PARTIAL.replace("*", key))
        with writing(path), _open_hidden(hidden) as file:
            if not _try_lock(file):
                raise StoreError(f"another process is writing {name}")
            resumed = os.fstat(file.fileno()).st_size > 0
            digest = _fill(file, checksum, source, progress)
            if resumed and not digest:  # the fault may lie in the earlier run's share
                file.truncate(file.seek(0))
                digest = _fill(file, checksum, source, progress)
            try:
                if digest:
                    file.flush()
                    os.fsync(file.fileno())
                    (os.replace if replace else _link)(hidden, path)
            finally:
                Path(hidden).unlink(missing_ok=True)
        return digest

    def delete(self, name: str) -> None:
        Path(self.locate(name)).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # at the first folder that is not empty
            while name := name.rpartition("/")[0]:
                os.rmdir(os.path.join(self.root, name))

    def locate(self, name: str) -> str:
        """Where a file is written. Raises if a link among its folders leads elsewhere."""
        if fnmatch.fnmatchcase(name, _PARTIAL):
            raise StoreError(f"{name} is a name that unfinished transfers have")
        root = os.path.realpath(self.root)
        folder, base = os.path.split(os.path.join(root, name))
        if os.path.commonpath([root, os.path.realpath(folder)]) != root:
            raise StoreError(f"{name} would lie outside {self.root}, through a link", hint="remove the link")
        return os.path.join(folder, base)

    def aliases(self, names: Iterable[str]) -> dict[str, str]:
        """Each name that is one file with an earlier one here, by a link among its folders or by the volume's rules."""
        real, ignores = cache(os.path.realpath), cache(self._ignores)
        alike: dict[str, dict[str, str]] = {}
        aliases: dict[str, str] = {}
        for name in names:
            folder, base = os.path.split(os.path.join(self.root, name))
            path = os.path.join(real(folder), base)
            earlier = alike.setdefault(normalize("NFD", path).casefold(), {})
            for other, its in earlier.items():
                case, accents = normalize("NFD", path) != normalize("NFD", its), path.casefold() != its.casefold()
                if path == its or ignores(case, accents):
                    aliases.setdefault(name, other)
            earlier[name] = path
        return aliases

    def finish_writing(self) -> None:
        """Remove what killed runs left for files that are no longer wanted, and make the new names durable."""
        for name in fnmatch.filter(os.listdir(self.root), _PARTIAL):
            path = os.path.join(self.root, name)
            with contextlib.suppress(OSError), open(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "r+b") as file:
                if _try_lock(file):
                    os.unlink(path)
        posix.sync_folder(self.root)

    def _ignores(self, case: bool, accents: bool) -> bool:
        """Whether the volume finds a file by a name in other case, or with its accents as characters of their own."""
        os.makedirs(self.root, exist_ok=True)
        prefix, suffix = _PARTIAL.split("*")
        ending = "x\xe9"
        respelt = ending.replace("x", "X") if case else ending
        respelt = normalize("NFD", respelt) if accents else respelt
        with tempfile.NamedTemporaryFile(dir=self.root, prefix=prefix, suffix=ending + suffix) as probe:
            return os.path.lexists(probe.name.removesuffix(ending + suffix) + respelt + suffix)


def _open_hidden(path: str) -> BinaryIO:
    return open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "r+b")


@contextlib.contextmanager
def writing(path: str) -> Iterator[None]:
    """The system's error for a full disk names no file, or a hidden one."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        hint = "free some space and run again: the transfer carries on where it stopped"
        raise ReleaseError(Message(f"cannot be written: {error.strerror}", path, hint=hint)) from None


def _try_lock(file: BinaryIO) -> bool:
    try:
        return posix.flock(file.fileno(), wait=False)
    except OSError:  # the file system has no locks
        return True


def _fill(
    file: BinaryIO, checksum: Checksum, source: Callable[[int], Iterable[bytes]], progress: Progress
) -> str | None:
    digest = checksum.start()
    while chunk := file.read(CHUNK_SIZE):
        digest.update(chunk)
        progress(len(chunk))
    size = flushed = file.tell()
    if not size or digest.hexdigest() != checksum.digest:
        for chunk in source(size):
            digest.update(chunk)
            size += file.write(chunk)
            if size - flushed >= _WRITEBACK:
                posix.start_writeback(file.fileno(), flushed, size - flushed)
                flushed = size
    return digest.hexdigest() if checksum.digest in ("", digest.hexdigest()) else None


def _link(hidden: str, path: str) -> None:
    """Unlike a rename, this fails if the name is taken."""
    try:
        os.link(hidden, path)
    except OSError:
        if os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path) from None
        os.rename(hidden, path)  # the file system has no hard links

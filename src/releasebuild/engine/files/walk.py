"""Finds the files below a folder, following links, and skipping what never belongs in a release."""

import errno
import os
import stat
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from releasebuild import posix
from releasebuild.api.patterns import Patterns
from releasebuild.engine.files.places import PRIVATE_PREFIX
from releasebuild.engine.files.selector import Selector, State, is_ordinary
from releasebuild.engine.files.stamps import Stamp, is_executable

REPORT_MARK = b"<!-- releasebuild report: builds never take this page as an input -->"
_MOST_DEPTH = 256


class Listing:
    """What a walk found. Paths are relative to where it started."""

    def __init__(self) -> None:
        self.files: list[tuple[str, str, Stamp, bool]] = []
        """Each with its key, its stamp, and whether it is executable."""
        self.targets: dict[str, str] = {}
        """For those that are links, or in staging behind one, the key that they lead to."""
        self.hidden: list[str] = []
        self.faults: list[tuple[str, str]] = []
        """Paths that should be taken but cannot be, each with the cause."""
        self.excluded = False
        """Whether `exclude` removed anything."""


class _Folder(NamedTuple):
    prefix: str
    state: State
    keys: tuple[str, ...]
    """Its own key, after those of the folders through which the walk came."""


def walk(location: str, selector: Selector, ignored: Container[str] = ()) -> Listing:
    """List what the selector takes from the folder at its base, except for the files whose keys are `ignored`."""
    listing = Listing()
    folders = [_Folder("", selector.start, (os.path.realpath(location).rstrip("/") + "/",))]
    while folders:
        folder = folders.pop()
        found_before = len(listing.files)
        try:
            with posix.scan_folder(os.path.join(location, folder.prefix)) as children:
                rest = _take_plain(children, folder, ignored, listing) if selector.takes_all(folder.state) else children
                folders += filter(None, (_visit(child, folder, selector, ignored, listing) for child in rest))
        except OSError as error:
            listing.faults.append((folder.prefix.rstrip("/"), f"cannot be listed: {error.strerror}"))
        if f"/{PRIVATE_PREFIX}" in folder.keys[-1]:
            listing.targets |= {relative: key for relative, key, *_ in listing.files[found_before:]}
    return listing


def files_below(folder: str) -> list[str]:
    """The sorted relative paths that a walk finds in a folder, with those that it cannot follow or list."""
    listing = walk(folder, Selector(folder, "", None, Patterns(()), hidden=False))
    return sorted([*(path for path, *_ in listing.files), *(path or os.curdir for path, _ in listing.faults)])


def fault_of(location: str, found: os.stat_result | OSError) -> str:
    """Why something that is neither a file nor a folder cannot be an input."""
    if not isinstance(found, OSError):
        kinds = {stat.S_IFIFO: "a FIFO", stat.S_IFSOCK: "a socket", stat.S_IFDIR: "a folder"}
        return f"is {kinds.get(stat.S_IFMT(found.st_mode), 'a device')}, not a regular file"
    if found.errno == errno.ELOOP:
        return "is a cyclic symbolic link"
    if found.errno == errno.ENOENT and os.path.islink(location):
        return f"is a dangling symbolic link to {os.readlink(location)}"
    return f"cannot be read: {found.strerror}"


def _take_plain(
    children: Iterable[os.DirEntry[str]], parent: _Folder, ignored: Container[str], listing: Listing
) -> Iterator[os.DirEntry[str]]:
    """Add the regular files that no rule concerns, as most are, and yield the other entries."""
    prefix, folder_key, add = parent.prefix, parent.keys[-1], listing.files.append
    for child in children:
        name = child.name
        try:
            if is_ordinary(name) and child.is_file(follow_symlinks=False) and (key := folder_key + name) not in ignored:
                found = child.stat()
                add((prefix + name, key, Stamp.of(found), is_executable(found)))
                continue
        except OSError:
            pass  # `_visit` says why
        yield child


def _visit(
    child: os.DirEntry[str], parent: _Folder, selector: Selector, ignored: Container[str], listing: Listing
) -> _Folder | None:
    """Add one directory entry to the listing, or return it as a folder to walk."""
    relative, key = parent.prefix + child.name, parent.keys[-1] + child.name
    try:
        found: os.stat_result | OSError = child.stat()
    except OSError as error:
        found = error
    # A broken link may have been a folder of matches, so it counts as one.
    is_folder = isinstance(found, OSError) or stat.S_ISDIR(found.st_mode)
    state = selector.enter(parent.state, relative, folder=is_folder)
    target = os.path.realpath(key) if child.is_symlink() else key
    if key in ignored or target in ignored:
        pass
    elif isinstance(state, str):
        listing.excluded |= state == "excluded"
        if state == "hidden":
            listing.hidden.append(relative)
    elif isinstance(found, OSError) or not (is_folder or stat.S_ISREG(found.st_mode)):
        listing.faults.append((relative, fault_of(key, found)))
    elif not is_folder:
        if not ((child.name.endswith(".lock") and _is_lock(key)) or (child.name.endswith(".html") and is_report(key))):
            listing.files.append((relative, key, Stamp.of(found), is_executable(found)))
            if target is not key:
                listing.targets[relative] = target
    elif len(parent.keys) > _MOST_DEPTH:
        listing.faults.append((relative, f"lies deeper than the limit of {_MOST_DEPTH} folders"))
    elif f"{target}/" in parent.keys:
        listing.faults.append((relative, "is a cyclic symbolic link: it leads to a folder above it"))
    else:
        return _Folder(f"{relative}/", state, (*parent.keys, f"{target}/"))
    return None


def _is_lock(location: str) -> bool:
    """Whether this is a releasebuild lock, of any spec, rather than another tool's."""
    return b'"lock_version"' in (head := _head(location)) and b'"release"' in head


def is_report(location: str) -> bool:
    """Whether `releasebuild report` wrote this page."""
    return REPORT_MARK in _head(location)


def _head(location: str) -> bytes:
    try:
        with open(location, "rb", buffering=0) as file:
            return file.read(200)
    except OSError:
        return b""

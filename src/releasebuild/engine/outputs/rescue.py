"""A program may move its input into staging, which then holds the only copy and must not be discarded."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from functools import cache

from releasebuild.api.errors import Message
from releasebuild.api.files import InputFile
from releasebuild.api.wording import listing
from releasebuild.engine.files.places import PRIVATE_PREFIX, folders_above
from releasebuild.engine.files.stamps import LONGEST_TICK, Stamp, stamp_at
from releasebuild.engine.report.failures import spelling
from releasebuild.spec.model import SpecFile

_SUFFIX = ".sources"


def note_sources(folder: str, files: Iterable[InputFile]) -> None:
    """Beside a folder that a program is about to write in, so that the note outlives a kill and the cache."""
    with open(folder + _SUFFIX, "w") as note:
        note.write(json.dumps({file.spelled: stamp for file in files if (stamp := stamp_at(file.place))}))


def rescue(staging: str, spec: SpecFile) -> Iterator[Message]:
    """Where a source has vanished, put it back if it lies in staging, and set aside whatever else does."""
    for name in os.listdir(staging) if os.path.isdir(staging) else ():
        if name.endswith(_SUFFIX):
            folder = os.path.join(staging, name.removesuffix(_SUFFIX))
            displaced = _displaced(folder, spec)
            moved = _moved(folder, displaced)
            for path in moved:
                _unlink_from(folder, spec.locate(path))
            gone = [path for path in displaced if not os.path.exists(spec.locate(path))]
            yield from _put_back({path: moved[path] for path in gone if path in moved}, spec)
            replaced = [path for path, at in moved.items() if _differ(at, spec.locate(path))]
            if gone or replaced:
                yield from _set_aside(folder, {*gone, *replaced}, spec)
            os.unlink(folder + _SUFFIX)


def _displaced(folder: str, spec: SpecFile) -> dict[str, Stamp]:
    """The noted sources that are no longer as they were, or are reached only through a link into staging."""
    sources: dict[str, list[int]] = {}
    with contextlib.suppress(ValueError), open(folder + _SUFFIX) as note:  # cut short, if nothing ran yet
        sources = json.load(note)
    inside, resolve = f"{os.path.realpath(folder)}/", cache(os.path.realpath)
    return {
        path: Stamp(*stamp)
        for path, stamp in sources.items()
        if stamp_at(location := spec.locate(path)) != Stamp(*stamp)
        or f"{resolve(os.path.dirname(location))}/".startswith(inside)  # a folder moves without a change to its files
    }


def _moved(folder: str, sources: dict[str, Stamp]) -> dict[str, str]:
    """Where in staging each of them lies, if it does."""
    by_inode = {(stamp.inode, stamp.size): path for path, stamp in sources.items()}
    moved = {}
    for location in _files(folder) if sources else ():
        found = stamp_at(location)
        path = by_inode.get((found.inode, found.size)) if found else None
        if path and found and 0 <= sources[path].mtime - found.mtime <= LONGEST_TICK:  # outputs are dated back
            moved[path] = location
    return moved


def _unlink_from(folder: str, location: str) -> None:
    """Remove the link into staging that a program left in a source's place."""
    for part in (*reversed([*folders_above(location)]), location):
        if os.path.islink(part) and os.path.realpath(part).startswith(f"{os.path.realpath(folder)}/"):
            os.unlink(part)


def _put_back(moved: dict[str, str], spec: SpecFile) -> Iterator[Message]:
    restored = []
    for path, location in moved.items():
        with contextlib.suppress(OSError):
            destination = os.path.realpath(spec.locate(path))
            os.makedirs(os.path.dirname(destination), exist_ok=True)
            os.rename(location, destination)
            restored.append(path)
    if restored:
        hint = "a step must leave its inputs as they are: copy them instead"
        yield Message(f"put back what the step had moved into its output: {listing(sorted(restored))}", hint=hint)


def _set_aside(folder: str, gone: Iterable[str], spec: SpecFile) -> Iterator[Message]:
    if any(_files(folder)):
        staging, attempt = os.path.split(folder)
        kept = os.path.join(os.path.dirname(staging), f"{PRIVATE_PREFIX}-rescued-{attempt}")
        os.rename(folder, kept)
        cause = f"keeps what the step had in its output when {listing(sorted(gone), 3)} vanished"
        yield Message(cause, spelling(kept, spec), hint="copy what you need from it, then delete it")


def _differ(staged: str, source: str) -> bool:
    """Not so for a hard link, which leaves the source where it was."""
    return stamp_at(staged) not in (None, stamp_at(source))


def _files(folder: str) -> Iterator[str]:
    return (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)

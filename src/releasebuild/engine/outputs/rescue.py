"""A program may move its input into staging, which then holds the only copy and must not be discarded."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterable, Iterator

from releasebuild.api.errors import Message
from releasebuild.api.files import InputFile
from releasebuild.api.wording import listing
from releasebuild.engine.files.places import PRIVATE_PREFIX
from releasebuild.engine.files.stamps import LONGEST_TICK, Stamp, stamp_at
from releasebuild.engine.report.failures import spelling
from releasebuild.spec.model import SpecFile

_SUFFIX = ".sources"


def note_sources(folder: str, files: Iterable[InputFile]) -> None:
    """Beside a folder that a program is about to write in, so that the note outlives a kill and the cache."""
    with open(folder + _SUFFIX, "w") as note:
        note.write(json.dumps({file.spelled: stamp for file in files if (stamp := stamp_at(file.location))}))


def rescue(staging: str, spec: SpecFile) -> Iterator[Message]:
    """Where a source has vanished, put it back if it lies in staging, and set aside whatever else does."""
    for name in os.listdir(staging) if os.path.isdir(staging) else ():
        if name.endswith(_SUFFIX):
            folder, sources = os.path.join(staging, name.removesuffix(_SUFFIX)), {}
            with contextlib.suppress(ValueError), open(folder + _SUFFIX) as note:  # cut short, if nothing ran yet
                sources = json.load(note)
            if gone := {
                path: Stamp(*stamp) for path, stamp in sources.items() if not os.path.exists(spec.locate(path))
            }:
                yield from _put_back(folder, gone, spec)
                yield from _set_aside(folder, gone, spec)
            os.unlink(folder + _SUFFIX)


def _put_back(folder: str, gone: dict[str, Stamp], spec: SpecFile) -> Iterator[Message]:
    by_inode = {(stamp.inode, stamp.size): path for path, stamp in gone.items()}
    restored = []
    for location in _files(folder):
        found = stamp_at(location)
        path = by_inode.pop((found.inode, found.size), None) if found else None
        if path and found and 0 <= gone[path].mtime - found.mtime <= LONGEST_TICK:  # outputs are dated back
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
        yield Message(cause, spelling(kept, spec), hint="take from it what you need, and delete it")


def _files(folder: str) -> Iterator[str]:
    return (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)

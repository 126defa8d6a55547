"""What `--locked` built and may not commit. It is kept, so that the user can compare it with the locked release."""

import difflib
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from releasebuild.engine.lock.record import Record
from releasebuild.engine.outputs.staging import StagedFile, Staging
from releasebuild.engine.plan.state import State

_MOST_BYTES = 200_000
_MOST_LINES = 40
_MOST_FILES = 5


def keep_differing(
    step: str, files: Mapping[str, StagedFile], locked: Record, staging: Staging, state: State
) -> Iterator[str]:
    """Set aside the files, given by path, whose bytes the lock does not have. Yields what to tell the user."""
    spec, old = state.spec.file, {file.path: file for file in locked.outputs}
    folder = os.path.join(spec.differing, step)
    shutil.rmtree(folder, ignore_errors=True)
    paths = [
        path for path, new in files.items() if new.location and (path not in old or old[path].sha256 != new.sha256)
    ]
    for count, path in enumerate(paths):
        file, was = files[path], old.get(path)
        kept = os.path.join(folder, file.name or os.path.basename(staging.destination))
        os.makedirs(os.path.dirname(kept), exist_ok=True)
        (shutil.move if file.location.startswith(staging.location) else shutil.copy)(file.location, kept)
        if count < _MOST_FILES:
            shown = os.path.relpath(kept, spec.root)
            yield f"kept the new {path} as {shown}"
            yield f"its SHA-256 is {file.sha256}, and the lock has {was.sha256 if was else 'no such file'}"
            if was and max(was.size, file.size) <= _MOST_BYTES and not state.digests.damage([was]):
                yield from _difference(spec.locate(path), kept, path, shown)
    if len(paths) > _MOST_FILES:
        yield f"all {len(paths):,} files that differ are in {os.path.relpath(folder, spec.root)}"


def _difference(old: str, new: str, old_name: str, new_name: str) -> Iterator[str]:
    with suppress(UnicodeDecodeError):
        was, now = (Path(each).read_bytes().decode().splitlines(keepends=True) for each in (old, new))
        lines = difflib.unified_diff(was, now, old_name, new_name, n=1)
        shown = [line.rstrip("\n")[:200] for line in islice(lines, _MOST_LINES + 1)]
        if shown and "\0" not in "".join(shown):
            yield "\n".join(shown[:_MOST_LINES] + ["..."] * (len(shown) > _MOST_LINES))

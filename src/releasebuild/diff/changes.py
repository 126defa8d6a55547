"""Compares two records, whose paths need not start from the same folder."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import cast

from releasebuild.api.errors import StepError
from releasebuild.diff.records import File, Listing, ReleaseRecord, list_folders, read_file
from releasebuild.engine.files.hashing import hash_file
from releasebuild.engine.files.places import folders_above
from releasebuild.engine.lock.fingerprint import release_changes
from releasebuild.engine.lock.record import Lock, Record
from releasebuild.engine.report.results import OutputFile
from releasebuild.formats.listings import checksums


@dataclass(frozen=True)
class Changes:
    added: Sequence[str]
    removed: Sequence[str]
    changed: Sequence[str]
    unchanged: int
    upload_bytes: int | None
    """Of the added and the changed files. None if the size of one is not known."""
    release: Sequence[str] = ()
    """How name, version and vars differ. Only two locks can tell."""
    steps: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """How each step's options, code and inputs differ. Only two locks can tell."""


def compare(old: ReleaseRecord, new: ReleaseRecord, root: str = ".") -> Changes:
    """`root` is the folder from which a lock's paths start."""
    if isinstance(old, Lock) and isinstance(new, Lock):
        names = sorted(old.steps.keys() | new.steps.keys())
        steps = {name: _step_changes(old.steps.get(name), new.steps.get(name)) for name in names}
        return replace(
            file_changes(_outputs(old), _outputs(new)),
            release=release_changes(old.release, new.release) if old.release and new.release else [],
            steps={name: reasons for name, reasons in steps.items() if reasons},
        )
    return file_changes(*listings(old, new, root))


def listings(old: ReleaseRecord, new: ReleaseRecord, root: str) -> tuple[Listing, Listing]:
    """The files that each side's users get, named so that they can be compared."""
    if isinstance(old, Lock) and isinstance(new, Lock):
        return _released(old), _released(new)
    return _as_listed(old, new, root), _as_listed(new, old, root)


def sources_of(record: ReleaseRecord, taken: Listing) -> Listing:
    """A lock's sources by their names, which stay the same when the run's folder changes."""
    prints = [r.fingerprint for r in record.steps.values() if r.fingerprint] if isinstance(record, Lock) else []
    files = (file for each in prints for file in each.files if file.step is None and file.name not in taken)
    return {file.name: File(file.sha256 or "", file.size) for file in files}


def _released(lock: Lock) -> Listing:
    """What its lists name. A lone list's folder is left out of the names, as it often holds the version."""
    folders = list_folders(lock)
    start = next(iter(folders)) if len(folders) == 1 else "."
    if not folders or any(each.input_folders for each in folders.values()):
        return _outputs(lock)
    files = (file for each in folders.values() for file in each.inputs)
    return {posixpath.relpath(file.path, start): File(file.sha256 or "", file.size) for file in files}


def file_changes(old: Listing, new: Listing) -> Changes:
    common = old.keys() & new.keys()
    changed = sorted(path for path in common if old[path].sha256 != new[path].sha256)
    added = sorted(new.keys() - common)
    sizes = [size for path in (*added, *changed) if (size := new[path].size) is not None]
    upload = sum(sizes) if len(sizes) == len(added) + len(changed) else None
    return Changes(added, sorted(old.keys() - common), changed, len(common) - len(changed), upload)


def _step_changes(old: Record | None, new: Record | None) -> list[str]:
    if old is None or new is None:
        return ["added" if old is None else "removed"]
    if old.fingerprint is None or new.fingerprint is None:
        sides = {"old": old, "new": new}
        return [f"is {side.state} in the {age} release" for age, side in sides.items() if side.fingerprint is None]
    return new.fingerprint.changes_since(old.fingerprint)


def _as_listed(record: ReleaseRecord, other: ReleaseRecord, root: str) -> Listing:
    """A list as it is. For a lock, the one among the lists that it could have that is most like the other."""
    if not isinstance(record, Lock):
        return record
    assert not isinstance(other, Lock)
    digests = {file.sha256 for file in other.values()}

    def likeness(listing: Listing) -> tuple[int, int]:
        return len(listing.keys() & other.keys()), len(digests.intersection(file.sha256 for file in listing.values()))

    return max(_listings(record, other, root), key=likeness)


def _listings(lock: Lock, other: Listing, root: str) -> Iterator[Listing]:
    """What its `sha256sums` steps listed, sources included. Then its outputs, as seen from each of their folders."""
    for record in lock.steps.values():
        if record.fingerprint is not None and record.fingerprint.uses == "sha256sums":
            folder = posixpath.dirname(record.output or "") or "."
            inputs = record.fingerprint.inputs
            listed = {posixpath.relpath(file.path, folder): File(file.sha256 or "", file.size) for file in inputs}
            folded = {posixpath.relpath(each.path, folder) for each in record.fingerprint.input_folders}
            if folded and any(not folded.isdisjoint((*folders_above(path), ".")) for path in other):
                yield _whole_list(record.outputs[0], other, root)
            else:
                yield listed
    yield _outputs(lock)
    by_folder: defaultdict[str, dict[str, File]] = defaultdict(dict)
    for path, file in _outputs(lock).items():
        parts = path.split("/")
        for depth in range(1, len(parts)):
            by_folder["/".join(parts[:depth])]["/".join(parts[depth:])] = file
    yield from by_folder.values()


def _whole_list(written: OutputFile, other: Listing, root: str) -> Listing:
    """The lock has its files only by folder. The list itself is known by its digest."""
    if sha256(checksums.render({path: file.sha256 for path, file in other.items()})).hexdigest() == written.sha256:
        return other
    location = posixpath.join(root, written.path)
    if posixpath.isfile(location) and hash_file(location) == written.sha256:
        return cast(Listing, read_file(location))
    hint = "compare the two lists, or two locks"
    raise StepError(
        "is not here as it was locked, and the lock has its files only by folder", file=written.path, hint=hint
    )


def _outputs(lock: Lock) -> Listing:
    return {path: File(output.sha256, output.size) for path, output in lock.outputs.items()}

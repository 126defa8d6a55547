"""The files of the release, by the folders that are published."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple, cast

from releasebuild.api.pins import without_secrets
from releasebuild.diff.contents import Contents
from releasebuild.diff.records import File, Listing, read_file
from releasebuild.engine.lock.record import Lock
from releasebuild.engine.report.results import Result
from releasebuild.spec.model import Spec, StepSpec

STATISTICS = ("table-stats", "webdataset-stats")


class FileRow(NamedTuple):
    name: str
    size: int
    sha256: str
    is_here: bool


class Folder(NamedTuple):
    path: str
    files: Sequence[FileRow]
    targets: Sequence[str]
    is_listed: bool
    """Whether a step writes a checksum list for it."""
    contents: Contents

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


def find_folders(spec: Spec, lock: Lock, checked: Result) -> list[Folder]:
    """Those with a list come first. All other files are taken together."""
    sums = (step.output or "" for step in spec.steps.values() if step.step.name == "sha256sums")
    listed = dict.fromkeys(posixpath.dirname(output) or "." for output in sums)
    # A step that only looks at files shows which are meant for the release, also when it has failed.
    lookers = [step for step in spec.steps.values() if not step.output or step.step.name in (*STATISTICS, "sha256sums")]
    given = {path: spec.file.locate(path) for step in lookers for path in checked.steps[step.name].inputs}
    files = {path: File("", os.path.getsize(location)) for path, location in given.items() if os.path.isfile(location)}
    for step in spec.steps.values():
        files.update(_written(step, lock))
        if step.step.name == "sha256sums" or (not listed and step in lookers):
            files.update(_read(step, spec, lock))

    @cache
    def home_of(parent: str) -> str | None:
        return max((top for top in listed if top == "." or f"{parent}/".startswith(f"{top}/")), key=len, default=None)

    groups: dict[str | None, dict[str, File]] = {home: {} for home in (*listed, None)}
    for path, file in sorted(files.items()):
        groups[home_of(path.rpartition("/")[0])][path] = file
    return [_folder(spec, home, group) for home, group in groups.items() if group]


def _written(step: StepSpec, lock: Lock) -> Listing:
    record = lock.steps.get(step.name)
    outputs = record.outputs if record and record.fingerprint and step.step.name != "download" else ()
    return {file.path: File(file.sha256, file.size) for file in outputs}


def _read(step: StepSpec, spec: Spec, lock: Lock) -> Listing:
    if (record := lock.steps.get(step.name)) is None or record.fingerprint is None:
        return {}
    # Of very many files, the lock has only a sum for each folder. A list has them all.
    location = spec.file.locate(path := step.output or "")
    if record.fingerprint.input_folders and step.step.name == "sha256sums" and os.path.isfile(location):
        listed = cast(Listing, read_file(location))
        return {posixpath.join(posixpath.dirname(path), name): file for name, file in listed.items()}
    return {file.path: File(file.sha256 or "", file.size) for file in record.fingerprint.inputs}


def _folder(spec: Spec, home: str | None, group: Listing) -> Folder:
    path = home or os.path.commonprefix(list(group)).rpartition("/")[0] or "."
    start = "" if path == "." else f"{path}/"
    files = {name.removeprefix(start): file for name, file in group.items()}
    places = partial(_places, spec, start)
    rows = [FileRow(name, f.size or 0, f.sha256, os.path.isfile(places(name, f)[0])) for name, f in files.items()]
    rows.sort(key=lambda row: row.name.count("/"))
    targets = [without_secrets(target.to) for target in spec.targets.values() if target.folder == path]
    return Folder(path, rows, targets, home is not None, Contents(path, files, places, is_verified=True))


def _places(spec: Spec, start: str, name: str, _: File) -> list[str]:
    return [spec.file.locate(start + name)]

"""All that decides a step's outputs, as a plain value. Why a step runs is the difference between two of them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from releasebuild.api.wording import counted
from releasebuild.engine.files.places import folders_above
from releasebuild.engine.lock.folding import FolderRecord, InputRecord, fold_like
from releasebuild.spec.model import ReleaseHeader, StepSpec


class Fingerprint(NamedTuple):
    uses: str
    code: str
    options: Mapping[str, Any]
    output: str | None
    produces: Literal["file", "folder"] | None
    inputs: Sequence[InputRecord] = ()
    tracked: Sequence[InputRecord] = ()
    input_folders: Sequence[FolderRecord] = ()
    tracked_folders: Sequence[FolderRecord] = ()
    """Further files, of which a lock gives only each folder's sum."""

    @classmethod
    def declared(cls, step: StepSpec) -> Fingerprint:
        """The part that the spec alone gives: all but the files."""
        return cls(step.step.name, step.code.identity, step.options, step.output, step.step.produces)

    @property
    def files(self) -> tuple[InputRecord, ...]:
        return (*self.inputs, *self.tracked)

    @property
    def folders(self) -> tuple[FolderRecord, ...]:
        return (*self.input_folders, *self.tracked_folders)

    @property
    def sources(self) -> list[str]:
        """The paths of the listed files that no step wrote."""
        return [file.path for file in self.files if file.step is None]

    def folded_like(self, other: Fingerprint) -> Fingerprint:
        """With its files in the folders of the other, so that the two can be compared."""
        if other.input_folders and not self.input_folders:
            inputs, folders = fold_like(self.inputs, other.inputs, other.input_folders)
            return self._replace(inputs=inputs, input_folders=folders).folded_like(other._replace(input_folders=()))
        if other.tracked_folders and not self.tracked_folders:
            tracked, folders = fold_like(self.tracked, other.tracked, other.tracked_folders)
            return self._replace(tracked=tracked, tracked_folders=folders)
        return self

    def shares_folded_sources(self, files: set[str], folders: set[str]) -> bool:
        """Whether it may have read these files or folders, in a way that comparing the listed digests cannot show."""
        own, listed = {folder.path for folder in self.folders}, set(self.sources)
        pairs = ((files - listed | folders, own), (listed | own, folders))
        return any(not tops.isdisjoint((p, *folders_above(p), ".")) for paths, tops in pairs if tops for p in paths)

    def needs_hashing(self, old: Fingerprint) -> list[str]:
        """The files that only a digest can tell from the old ones."""
        unhashed = [new for new in self.files if new.sha256 is None]
        sizes = {was.path: was.size for was in old.files} if unhashed else {}
        folded = bool(old.folders)
        return [new.path for new in unhashed if (sizes[new.path] == new.size if new.path in sizes else folded)]

    def changes_since(self, old: Fingerprint) -> list[str]:
        """One reason for each difference. A file that is yet to be hashed differs only if its size does."""
        reasons = []
        if self.uses != old.uses:
            reasons.append(f"uses changed from {old.uses} to {self.uses}")
        elif self.code != old.code:
            reasons.append(
                f"code of the {'step' if self.code.startswith('revision:') else 'plugin'} {self.uses} changed"
            )
        reasons += _table_changes("option", old.options, self.options)
        if self.output != old.output:
            reasons.append(f"output changed from {old.output} to {self.output}")
        elif self.produces != old.produces:  # for `command`, a slash at the end is all the difference
            reasons.append(f"output {self.output} is now a {self.produces}")
        was, now = old.folded_like(self), self.folded_like(old)
        return [
            *reasons,
            *_input_changes(was.inputs, now.inputs),
            *_folder_changes(was.input_folders, now.input_folders),
            *_input_changes(was.tracked, now.tracked),
            *_folder_changes(was.tracked_folders, now.tracked_folders),
        ]


def _table_changes(noun: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for key in sorted(old.keys() | new.keys()):
        # Compared as JSON, in which true is not 1.
        was, now = (json.dumps(table[key], ensure_ascii=False) if key in table else "unset" for table in (old, new))
        if was != now:
            yield f"{noun} {key} changed" + (f" from {was} to {now}" if len(was + now) < 120 else "")


def release_changes(old: ReleaseHeader, new: ReleaseHeader) -> list[str]:
    was, now = ({"name": release.name, "version": release.version} for release in (old, new))
    return [*_table_changes("release", was, now), *_table_changes("var", old.vars, new.vars)]


def _input_changes(old: Sequence[InputRecord], new: Sequence[InputRecord]) -> Iterator[str]:
    if old == new:
        return
    before = {(record.path, record.name): record for record in old}
    after = {(record.path, record.name): record for record in new}
    paths_before, paths_after = ({path for path, _ in records} for records in (before, after))
    for key in sorted(key for key in before.keys() | after.keys() if before.get(key) != after.get(key)):
        path, name = key
        was, now = before.get(key), after.get(key)
        if was is None:
            yield f"input {path} is now named {name}" if path in paths_before else f"input {path} added"
        elif now is None:
            yield f"input {path} is no longer named {name}" if path in paths_after else f"input {path} removed"
        elif was.size != now.size or now.sha256 not in (None, was.sha256):
            yield f"input {path} changed"
        elif was.executable != now.executable:
            yield f"input {path} is {'now' if now.executable else 'no longer'} executable"


def _folder_changes(old: Sequence[FolderRecord], new: Sequence[FolderRecord]) -> Iterator[str]:
    before, after = ({folder.path: folder for folder in folders} for folders in (old, new))
    for path in sorted(before.keys() | after.keys()):
        was, now = (folders.get(path, FolderRecord(path, 0, 0, None)) for folders in (before, after))
        if was.files != now.files:
            yield f"input folder {path} has {counted(now.files, 'file')}, and had {was.files:,}"
        elif was.size != now.size or now.sha256 not in (None, was.sha256):
            yield f"input folder {path} changed"

"""All that decides a step's outputs, as a plain value. Why a step runs is the difference between two of them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from releasebuild.spec.model import Release, StepSpec


class InputRecord(NamedTuple):
    name: str
    path: str
    size: int
    sha256: str | None
    """None while the file is yet to be hashed. Such a record is never stored."""
    executable: bool = False
    step: str | None = None
    """The step that wrote it. A change here alone reruns nothing."""


class Fingerprint(NamedTuple):
    uses: str
    code: str
    options: Mapping[str, Any]
    output: str | None
    produces: Literal["file", "folder"] | None
    inputs: Sequence[InputRecord]
    tracked: Sequence[InputRecord]

    @classmethod
    def declared(cls, step: StepSpec) -> Fingerprint:
        """The part that the spec alone gives: all but the files."""
        return cls(step.step.name, step.code.identity, step.options, step.output, step.step.produces, (), ())

    def doubtful(self, old: Fingerprint) -> list[str]:
        """The files that only a digest can tell from the old ones."""
        unhashed = [new for new in (*self.inputs, *self.tracked) if new.sha256 is None]
        sizes = {was.path: was.size for was in (*old.inputs, *old.tracked)} if unhashed else {}
        return [new.path for new in unhashed if sizes.get(new.path) == new.size]

    def changes_since(self, old: Fingerprint) -> list[str]:
        """One reason for each difference. A file that is yet to be hashed differs only if its size does."""
        reasons = []
        if self.uses != old.uses:
            reasons.append(f"uses changed from {old.uses} to {self.uses}")
        elif self.code != old.code:
            reasons.append(f"code of the plugin {self.uses} changed")
        reasons += _table_changes("option", old.options, self.options)
        if self.output != old.output:
            reasons.append(f"output changed from {old.output} to {self.output}")
        elif self.produces != old.produces:  # for `command`, a slash at the end is all the difference
            reasons.append(f"output {self.output} is now a {self.produces}")
        return [*reasons, *_input_changes(old.inputs, self.inputs), *_input_changes(old.tracked, self.tracked)]


def _table_changes(noun: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for key in sorted(old.keys() | new.keys()):
        # Compared as JSON, in which true is not 1.
        was, now = (json.dumps(table[key], ensure_ascii=False) if key in table else "unset" for table in (old, new))
        if was != now:
            yield f"{noun} {key} changed" + (f" from {was} to {now}" if len(was + now) < 120 else "")


def release_changes(old: Release, new: Release) -> list[str]:
    was, now = ({"name": release.name, "version": release.version} for release in (old, new))
    return [*_table_changes("release", was, now), *_table_changes("var", old.vars, new.vars)]


def _input_changes(old: Sequence[InputRecord], new: Sequence[InputRecord]) -> Iterator[str]:
    if old == new:
        return
    before = {(record.path, record.name): record for record in old}
    after = {(record.path, record.name): record for record in new}
    paths_before, paths_after = ({path for path, _ in records} for records in (before, after))
    for key in sorted(before.keys() | after.keys()):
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

"""A loaded spec: variables replaced, options checked, named inputs spelled out."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from releasebuild.api.step import Step
from releasebuild.formats.text.json_schema import Keys
from releasebuild.plugins.code import Code


def tidy(path: str) -> str:
    """A path without doubled slashes and `.` segments. `..` stays, since behind a link it does not cancel out."""
    inner = "/".join(segment for segment in path.split("/") if segment not in ("", "."))
    return f"/{inner}" if path.startswith("/") else inner or "."


def below(folder: str, name: str) -> str:
    """Join two tidy paths, either of which may be empty or `.`."""
    if name in ("", "."):
        return folder
    return name if folder in ("", ".") else f"{folder.rstrip('/')}/{name}"


class Entry(NamedTuple):
    """One path, glob or `@step` among a step's inputs."""

    text: str
    pattern: str
    """The same text, with the wildcards that came from variables escaped."""
    step: str | None = None
    """The step, for `@step`."""
    root: str | None = None
    optional: bool = False
    hidden: bool = False
    exclude: tuple[str, ...] = ()
    file_only: bool = False
    """A folder of this name is no match."""

    @property
    def path(self) -> str:
        return tidy(os.path.join(self.root or "", self.text))

    def as_json(self) -> dict[str, Any]:
        """What decides which files it matches."""
        details = {"root": self.root, "optional": self.optional, "hidden": self.hidden, "exclude": list(self.exclude)}
        return {"entry": self.pattern, **{key: value for key, value in details.items() if value}}


class StepSpec(NamedTuple):
    name: str
    step: Step
    code: Code
    options: Mapping[str, Any]
    """The effective options, as JSON data."""
    entries: tuple[Entry, ...]
    tracked: tuple[Entry, ...]
    """Files that count in the fingerprint without being among `ctx.inputs`."""
    file_options: Mapping[Keys, Entry]
    """The options that arrive as files. Their entries are among `tracked`."""
    output: str | None
    needs: tuple[str, ...]
    description: str | None
    line: int | None


class Release(NamedTuple):
    name: str | None
    version: str | None
    vars: Mapping[str, str]


class SpecFile(NamedTuple):
    """Where a spec is, and the paths that follow from that."""

    shown: str
    """As the user gave it."""
    location: str

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> SpecFile:
        folder, name = os.path.split(path)
        return cls(os.fspath(path), os.path.join(os.path.realpath(folder), name))

    @property
    def root(self) -> str:
        return os.path.dirname(self.location)

    @property
    def stem(self) -> str:
        return os.path.splitext(os.path.basename(self.location))[0]

    @property
    def lock(self) -> str:
        return os.path.join(self.root, f"{self.stem}.lock")

    @property
    def state(self) -> str:
        return os.path.join(self.root, ".releasebuild", self.stem)


class Spec(NamedTuple):
    file: SpecFile
    schema_file: str
    """The editor's schema for this spec, which walks skip."""
    release: Release
    steps: Mapping[str, StepSpec]
    local_plugins: tuple[Code, ...]

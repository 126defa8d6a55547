"""A loaded spec: variables replaced, options checked, named inputs spelled out."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from hashlib import sha256
from typing import Any, NamedTuple

from releasebuild.api.errors import InvalidError, Message
from releasebuild.api.step import Step
from releasebuild.api.wording import suggest
from releasebuild.formats.text.json_schema import Keys
from releasebuild.plugins.code import Code

NAME = re.compile(r"\w[\w.-]{0,49}")
NAME_HINT = "use up to 50 letters, digits, _, - and ."


def declared_name(name: str) -> str:
    """`weights`, for the instance `weights:small:bf16`."""
    return name.partition(":")[0]


def tidy(path: str) -> str:
    """A path without doubled slashes and `.` segments. `..` stays, since behind a link it does not cancel out."""
    inner = "/".join(segment for segment in path.split("/") if segment not in ("", "."))
    return f"/{inner}" if path.startswith("/") else inner or "."


def below(folder: str, name: str) -> str:
    """Join two tidy paths, either of which may be empty or `.`."""
    if name in ("", "."):
        return folder
    return name if folder in ("", ".") else f"{folder.rstrip('/')}/{name}"


class InputEntry(NamedTuple):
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
    """The effective options, as JSON data. Names under [paths] keep their spelling."""
    local_options: Mapping[str, Any]
    """The same, as the running step needs them: with this machine's paths, except in the options that are files."""
    defaults: Mapping[str, Any]
    """The effective value of each option that has a default, where it is not given."""
    entries: tuple[InputEntry, ...]
    tracked: tuple[InputEntry, ...]
    """Files that count in the fingerprint without being among `ctx.inputs`."""
    file_options: Mapping[Keys, InputEntry]
    """The options that arrive as files. Their entries are among `tracked`."""
    output: str | None
    needs: tuple[str, ...]
    description: str | None
    line: int | None

    @property
    def file_name(self) -> str:
        """For its log and other state. An instance's name can be longer than a file system allows."""
        name = self.name.replace(":", "%3A")
        return name if len(name.encode()) < 250 else f"{name[:50]}-{sha256(name.encode()).hexdigest()[:12]}"

    @property
    def all_code(self) -> list[str]:
        """Identifies what it runs: the kind of step, its code, and the code of other plugins' rules."""
        return [self.step.name, self.code.identity, *(rule.code.identity for rule in self.code.rules)]


class Target(NamedTuple):
    """Where a folder is published."""

    name: str
    folder: str
    to: str
    """A URL, or the path of a folder."""
    tag: str | None
    private: bool
    line: int | None
    message: str | None = None


class ReleaseHeader(NamedTuple):
    name: str | None
    version: str | None
    vars: Mapping[str, str]


class SpecFile(NamedTuple):
    """Where a spec is, and the paths that follow from that."""

    shown: str
    """As the user gave it."""
    location: str
    paths: Mapping[str, str] = {}
    """The absolute location of each name under [paths], on this machine."""

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> SpecFile:
        folder, name = os.path.split(path)
        return cls(os.fspath(path), os.path.join(os.path.realpath(folder), name))

    def locate(self, path: str) -> str:
        """The absolute location of a path as the spec spells it. Neither links nor `..` are resolved."""
        if path[:1].isalnum():  # the usual path, of which there may be a million
            return self.location[: self.location.rfind("/") + 1] + path
        if path.startswith("${"):
            head, _, rest = path.partition("/")
            if head.endswith("}") and head[2:-1] in self.paths:
                return below(self.paths[head[2:-1]], rest)
        return path if path.startswith("/") else below(self.root, path)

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

    @property
    def fetched(self) -> str:
        """The folder for files on their way from a published release."""
        return os.path.join(self.state, "fetched")

    @property
    def differing(self) -> str:
        """The folder for what `--locked` built and did not commit."""
        return os.path.join(self.state, "differing")


class Spec(NamedTuple):
    file: SpecFile
    schema_file: str
    """The editor's schema for this spec, which walks skip."""
    release: ReleaseHeader
    steps: Mapping[str, StepSpec]
    local_plugins: tuple[Code, ...]
    targets: Mapping[str, Target]

    def select_steps(self, words: Iterable[str]) -> list[str]:
        """The steps that these names, instances and patterns mean, in the spec's order. No words means all."""
        return _select(self.steps, words, "step")

    def select_targets(self, words: Iterable[str]) -> list[str]:
        return _select(self.targets, words, "target")


def _select(names: Collection[str], words: Iterable[str], noun: str) -> list[str]:
    meant = {word: [word] if word in names else [name for name in names if means(word, name)] for word in words}
    if unknown := [word for word in meant if not meant[word]]:
        raise InvalidError(*(Message(f"there is no {noun} {word}", hint=_nearest(word, names)) for word in unknown))
    wanted = set().union(*meant.values())
    return [name for name in names if name in wanted or not meant]


def _nearest(word: str, names: Collection[str]) -> str | None:
    """A value alone, or out of its place, is a likelier slip than a misspelling."""
    step, colon, values = word.partition(":")
    pattern = f"{step}:*:{values}:*" if colon else f"*:{word}:*"
    if any(means(pattern, name) for name in names):
        return f"did you mean '{pattern}'?"
    return suggest(word, dict.fromkeys([*map(declared_name, names), *names]))


def means(word: str, name: str) -> bool:
    """Final values may be left out, and a final `:*` may match none, so `*:small:*` finds a value in any place."""
    return fnmatchcase(f"{name}:", f"{word.removesuffix(':*')}:*")

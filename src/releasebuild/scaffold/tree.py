"""What lies in a folder, as a build would find it."""

from __future__ import annotations

import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, count

from releasebuild.api.errors import StepError
from releasebuild.api.files import InputFile
from releasebuild.api.patterns import Patterns
from releasebuild.api.wording import counted
from releasebuild.spec.model import below

_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_MOST_NAMED_IN_A_FOLDER = 20


@dataclass(frozen=True)
class FileTree:
    root: str
    """The spec's folder."""
    path: str
    """From the root, and empty for the root itself."""
    files: Mapping[str, InputFile]
    """By their paths from this folder, which are also their names."""
    skipped: Sequence[str]
    """What no step can take or no release wants: broken links, sockets, Python environments."""
    faults: Mapping[str, str] = field(default_factory=dict)
    """Why each of those cannot be read, if that is so."""
    hidden: Sequence[str] = ()
    """The dot files and dot folders, which a walk skips."""
    spec: str = ""
    """The name of the spec to write."""

    def require_readable(self, is_needed: Callable[[str], object]) -> None:
        """A spec that left out a broken link to the weights or the data would build the wrong release."""
        if path := next(filter(is_needed, self.faults), None):
            raise StepError(self.faults[path], file=path, hint="restore it, or remove it if it is not to be released")

    def enter(self, path: str) -> FileTree:
        start = f"{path}/" if path else ""
        inside = {name.removeprefix(start): file for name, file in self.files.items() if name.startswith(start)}
        files = {name: replace(file, name=name) for name, file in inside.items()}
        skipped = tuple(name.removeprefix(start) for name in self.skipped if name.startswith(start))
        return FileTree(self.root, below(self.path, path), files, skipped)

    def with_hidden(self, suffix: str) -> dict[str, InputFile]:
        """Its files, and the dot files that end so."""
        paths = {name: os.path.join(self.root, name) for name in self.hidden if name.endswith(suffix)}
        found = {name: path for name, path in paths.items() if os.path.isfile(path)}
        return {**self.files, **{n: InputFile(n, n, path, os.path.getsize(path), False) for n, path in found.items()}}

    def without(self, names: Iterable[str]) -> FileTree:
        """Less these files and folders."""
        gone = set(names)
        files = {name: file for name, file in self.files.items() if gone.isdisjoint(folders_up_from(name))}
        return replace(self, files=files)

    @cached_property
    def by_folder(self) -> Mapping[str, Sequence[InputFile]]:
        folders = defaultdict(list)
        for name, file in self.files.items():
            folders[posixpath.dirname(name)].append(file)
        return dict(folders)

    def having(self, patterns: Iterable[str], folder: str = "") -> list[InputFile]:
        """The files directly in it, or in a folder below it, that match, in any letter case."""
        matcher = Patterns(patterns, ignore_case=True)
        return [file for file in self.by_folder.get(folder, ()) if matcher.matches(posixpath.basename(file.name))]

    def free_path(self, name: str) -> str:
        """A path in it for an output, numbered if the name is taken, since a build replaces nobody's file."""
        stem, suffix = posixpath.splitext(name)
        taken = {path.partition("/")[0].lower() for path in (*self.files, *self.skipped)}
        names = chain([name], (f"{stem}-{number}{suffix}" for number in count(2)))
        return below(self.path, next(free for free in names if free.lower() not in taken))


def folders_up_from(folder: str) -> list[str]:
    """A folder and those above it, up to the spec's."""
    parts = folder.split("/") if folder else []
    return ["/".join(parts[:depth]) for depth in range(len(parts), -1, -1)]


def is_within(path: str, scope: str) -> bool:
    return not scope or f"{path}/".startswith(f"{scope}/")


def common_folder(paths: Iterable[str]) -> str:
    return posixpath.commonpath(list({posixpath.dirname(path) for path in paths}))


def summarise_paths(paths: Collection[str], kept: Collection[str]) -> list[str]:
    """The paths, with one name for a folder that holds many of them and nothing that is kept."""
    in_use = {above for path in {path.rpartition("/")[0] for path in kept} for above in folders_up_from(path)} | {""}
    groups = defaultdict(list)
    for path in sorted(paths):
        groups[next(above for above in reversed(folders_up_from(path)) if above not in in_use)].append(path)
    return [
        name
        for folder, held in groups.items()
        for name in (held if len(held) <= _MOST_NAMED_IN_A_FOLDER else [f"{folder}/ ({counted(len(held), 'file')})"])
    ]


def environments_in(root: str) -> list[str]:
    """The folders of installed packages, which are large and never released."""
    names = [name for name in os.listdir(root) if not name.startswith(".")]
    marked = [name for name in names for mark in _ENVIRONMENT_MARKS if os.path.exists(os.path.join(root, name, mark))]
    return sorted({*marked, *{"node_modules"}.intersection(names)})

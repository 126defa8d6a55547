"""From a step's entries to its files, when its turn comes."""

from __future__ import annotations

import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from releasebuild.api.errors import Message
from releasebuild.api.patterns import Patterns
from releasebuild.engine.files.places import folders_above
from releasebuild.engine.files.selector import Selector
from releasebuild.engine.files.stamps import Stamp, is_executable
from releasebuild.engine.files.walk import fault_of, walk
from releasebuild.engine.lock.ownership import Claim, Ownership
from releasebuild.engine.plan.order import Graph
from releasebuild.engine.plan.visibility import Link, Visibility, named_outputs
from releasebuild.spec.model import InputEntry, Spec, StepSpec, below

if TYPE_CHECKING:
    from releasebuild.engine.plan.absent import AbsentFiles, ByKey

_DIGEST = re.compile("[0-9a-f]{64}")


class FoundFile(NamedTuple):
    """An input, as it was when the step's turn came."""

    name: str
    path: str
    """As spelled."""
    stamp: Stamp
    executable: bool
    producer: str | None
    """The step that wrote it, unless it is a source."""


@dataclass(frozen=True)
class Inputs:
    files: Sequence[FoundFile]
    """Sorted by name."""
    tracked: Mapping[InputEntry, Sequence[FoundFile]]
    hidden: Sequence[str]
    """The dot files and dot folders that were skipped."""
    missing: Sequence[Message]
    """Entries that match nothing, and files that are not there."""
    faults: Sequence[Message]
    links: Sequence[Link]
    """The matches that lead to a file which a step wrote."""
    orphans: Sequence[Claim]
    """The matches that are left out because a step which is no longer in the spec wrote them."""
    notes: Sequence[str]

    def __iter__(self) -> Iterator[FoundFile]:
        return chain(self.files, *self.tracked.values())

    @cached_property
    def stamps(self) -> dict[str, Stamp]:
        """Of all the files, by path."""
        return {file.path: file.stamp for file in self}


class Resolver:
    def __init__(self, spec: Spec, graph: Graph, ownership: Ownership, absent: AbsentFiles | None) -> None:
        self._spec, self._graph, self._ownership, self._absent = spec, graph, ownership, absent
        self._own_files = set(map(ownership.places.key, (spec.file.location, spec.file.lock, spec.schema_file)))

    def inputs(self, step: StepSpec) -> Inputs:
        """Find a step's files. It sees what its ancestors wrote, and no other output or leftover."""
        seen, absent = Visibility(step, self._spec, self._graph, self._ownership), self._absent
        finder = _Finder(step, self._spec, self._ownership, seen, self._own_files)
        find = finder.find if absent is None else partial(finder.find_with_absent, absent, absent.candidates(step))
        files = _sorted(chain.from_iterable(map(find, step.entries)))
        tracked = {entry: _sorted(find(entry)) for entry in step.tracked}
        faults = [*seen.faults, *_non_ascii_name_errors(chain(files, *tracked.values()))]
        for entry in step.file_options.values():
            if entry.file_only and len(tracked[entry]) > 1:
                faults.append(Message(f"is {len(tracked[entry])} files, where one is expected", entry.text))
        if step.step.unique_names:
            files = _one_per_name(files, faults)
        awaited = any(entry.step and self._ownership.record(entry.step) is None for entry in step.entries)
        folded = absent is not None and any(map(absent.reaches_folded, step.entries))
        if step.step.needs_inputs and not (files or finder.missing or faults or awaited or folded):
            finder.missing.append(Message("has no input: all is excluded, or optional and absent"))
        notes = [f"skipped {link}, a link to {output}" for link, output in seen.skipped.items()]
        notes += _not_excluded(step, files)
        return Inputs(files, tracked, finder.hidden, finder.missing, faults, seen.links, seen.orphans, notes)

    @cached_property
    def links(self) -> Mapping[str, Link]:
        """By the key that they lead to, the links among any step's matches. Asked for before something is deleted."""
        links = [link for step in self._spec.steps.values() for link in self.inputs(step).links]
        return {link.target: link for link in sorted(links, key=attrgetter("follows"), reverse=True)}


class _Finder:
    def __init__(self, step: StepSpec, spec: Spec, ownership: Ownership, seen: Visibility, own_files: set[str]) -> None:
        self._step, self._spec, self._ownership, self._places = step, spec, ownership, ownership.places
        self._visibility, self._faults, self._own_files = seen, seen.faults, own_files
        self.hidden: list[str] = []
        self.missing: list[Message] = []

    def find(self, entry: InputEntry) -> list[FoundFile]:
        if entry.step is not None:
            return self._outputs_of(entry, entry.step)
        selector = Selector.of(entry, self._places.exists)
        base, location = selector.base, self._places.location(selector.base)
        if os.path.isdir(location) and not entry.file_only:
            return self._below(entry, selector, location)
        if entry.optional and (mount := self._unmounted(entry)):
            self.missing.append(Message("no such folder", mount, hint=self._hint_for(mount)))
        elif entry.file_only and entry.optional and not os.path.isfile(location):
            pass  # text that might have named a file
        elif entry.optional and (link := self._dangling(base)):
            self._fault(link, self._stat(link))  # what it leads to may only be unmounted
        elif selector.glob is not None:
            self._unmatched(entry, "matches no file")
        elif not os.path.lexists(location):
            self._unmatched(entry, "no such file or folder")
        elif owner := self._visibility.later_owner(base):
            self._unmatched(entry, f"is an output of {owner}, which does not come before this step")
        elif not selector.excludes_base(folder=False):
            target = os.path.realpath(location) if os.path.islink(location) else self._places.key(base)
            return self._one(selector.name, base) if self._visibility.admits(base, target, named=True) else []
        return []

    def find_with_absent(self, absent: AbsentFiles, outputs: ByKey, entry: InputEntry) -> list[FoundFile]:
        step, start = self._step, len(self.missing)
        found, records = self.find(entry), absent.matches(step, entry, outputs)
        absent.take(paths := {record.path for record in records})
        if self.missing[start:] and (records or absent.may_match_nothing(step, entry, outputs)):
            self.missing[start:] = absent.unexplained(step, self.missing[start:], paths)
        for name, path, size, sha256, executable, producer in records:
            if sha256 and _DIGEST.fullmatch(sha256):
                found.append(FoundFile(name, path, Stamp.absent(size, sha256), executable, producer))
            else:
                hint = "restore the lock from git"
                self.missing.append(Message("is absent, and its digest in the lock is damaged", path, hint=hint))
        return found

    def _outputs_of(self, entry: InputEntry, producer: str) -> list[FoundFile]:
        if self._spec.steps[producer].output is None:
            self._unmatched(entry, "is a step that writes nothing; to run after it, use `needs`")
        outputs = named_outputs(entry, self._ownership)
        return [file for name, output in outputs for file in self._one(name, output.path)]

    def _below(self, entry: InputEntry, selector: Selector, location: str) -> list[FoundFile]:
        listing = walk(location, selector, self._own_files)
        name, path = (below(folder, "-")[:-1] for folder in (selector.name, selector.base))
        claims, admits, owner = self._ownership.claims, self._visibility.admits, self._ownership.owner
        self.hidden += (path + each for each in listing.hidden if self._places.key(path + each) not in claims)
        faults = len(self.missing) + len(self._faults)
        for relative, cause in listing.faults:
            key = self._places.key(spelled := below(selector.base, relative))
            if admits(spelled, key if key in claims else os.path.realpath(key)):
                self._fault(spelled, cause)
        make = tuple.__new__  # twice as fast as the constructor
        files = []
        for relative, key, stamp, executable in listing.files:
            if key not in claims and relative not in listing.targets:
                files.append(make(FoundFile, (name + relative, path + relative, stamp, executable, None)))
            elif self._admits(path + relative, key, listing.targets.get(relative, key)):
                files.append(FoundFile(name + relative, path + relative, stamp, executable, owner(path + relative)))
        if not (files or listing.excluded or faults < len(self.missing) + len(self._faults)):
            self._unmatched(entry, "matches no file" + (" but hidden ones" if listing.hidden else ""))
        return files

    def _admits(self, path: str, key: str, target: str) -> bool:
        """An output counts as itself, even if it is a link. A match that only shares its place counts as both."""
        claim = self._ownership.claims.get(key)
        keys = [target] if claim is None else [key] if claim.path == path or target == key else [key, target]
        return False not in [self._visibility.admits(path, each) for each in keys]

    def _one(self, name: str, path: str) -> list[FoundFile]:
        if isinstance(found := self._stat(path), str):
            self._fault(path, found)
            return []
        return [FoundFile(name, path, Stamp.of(found), is_executable(found), self._ownership.owner(path))]

    def _stat(self, path: str) -> os.stat_result | str:
        """Or why it is no file."""
        location = self._places.location(path)
        try:
            found = os.stat(location)
        except OSError as error:
            return fault_of(location, error)
        return found if stat.S_ISREG(found.st_mode) else fault_of(location, found)

    def _unmounted(self, entry: InputEntry) -> str | None:
        """The absent folder from `[paths]` in which an optional entry lies. A command's argument may be one to make."""
        top, below_top, _ = entry.path.partition("/")
        if not (below_top and top.startswith("${")) or self._places.exists(top):
            return None
        record = self._ownership.record(self._step.name)
        locked = record and record.fingerprint
        return top if not entry.file_only or (locked and any(f.path == entry.path for f in locked.tracked)) else None

    def _dangling(self, path: str) -> str | None:
        nearest = next(filter(self._places.exists, (path, *folders_above(path))), None)
        return None if nearest is None or os.path.exists(self._places.location(nearest)) else nearest

    def _fault(self, path: str, cause: object) -> None:
        there = os.path.exists(self._places.location(path))
        (self._faults if there else self.missing).append(Message(str(cause), path))

    def _unmatched(self, entry: InputEntry, cause: str) -> None:
        if not entry.optional:
            self.missing.append(Message(cause, entry.path, hint=self._hint_for(entry.text)))

    def _hint_for(self, text: str) -> str | None:
        if text in self._spec.steps:
            return f"for what the step {text} writes, use @{text}"
        if text.startswith("~/"):
            return "~ is expanded only under [paths]: put it there, or write the whole path"
        for name, location in self._spec.file.paths.items():
            if text.startswith(f"${{{name}}}"):
                return f"{name} is {location} here; change that with --set {name}=PATH"
        return "paths use / between folders" if "\\" in text else None


def _sorted(files: Iterable[FoundFile]) -> list[FoundFile]:
    """Each file once, though several entries may match it under one name."""
    by_name = sorted(files, key=attrgetter("name"))
    if len({file.name for file in by_name}) == len(by_name):
        return by_name
    return sorted({(file.name, file.path): file for file in by_name}.values())


def _one_per_name(files: Iterable[FoundFile], faults: list[Message]) -> list[FoundFile]:
    first: dict[str, FoundFile] = {}
    for file in files:
        other = first.setdefault(file.name, file)
        if other is not file and other.stamp != file.stamp:
            hint = "exclude one, or give them a common `root` under [inputs] so that their names keep their folders"
            faults.append(Message(f"and {other.path} are both named {file.name}", file.path, hint=hint))
    for file in {name.rpartition("/")[0]: file for name, file in first.items()}.values():
        for folder in filter(first.__contains__, folders_above(file.name)):
            cause = f"is named {file.name}, but {folder} is the name of the file {first[folder].path}"
            faults.append(Message(cause, file.path, hint="exclude one"))
    return list(first.values())


def _not_excluded(step: StepSpec, files: Iterable[FoundFile]) -> Iterator[str]:
    """The first input that `exclude` seems to mean, but spells by its path where it takes names."""
    with_folder = {pattern for entry in step.entries for pattern in entry.exclude if "/" in pattern.strip("/")}
    patterns = Patterns(pattern for pattern in with_folder if not pattern.startswith(("!", "**")))
    for file in files if patterns else ():
        if patterns.matches(file.path) and not patterns.matches(file.name):
            yield f"{file.path} is not excluded: `exclude` matches names, and its name is {file.name}"
            return


def _non_ascii_name_errors(files: Iterable[FoundFile]) -> list[Message]:
    """Where Python reads names in another encoding, they would sort and be recorded differently."""
    if (encoding := sys.getfilesystemencoding()) == "utf-8":
        return []
    cause = f"has a name beyond ASCII, and Python reads names as {encoding} here"
    return [Message(cause, file.path, hint="set PYTHONUTF8=1") for file in files if not file.path.isascii()][:1]

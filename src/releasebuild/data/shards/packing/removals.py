"""The samples that the file of `remove` takes down. In `parquet-pack`, a sample is a row."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol
from urllib.parse import unquote, unquote_plus

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing
from releasebuild.data.shards.packing.names import WITH_FOLDER, ambiguous, folded
from releasebuild.data.shards.problems import Problem
from releasebuild.formats.errors import FormatError
from releasebuild.formats.text.rows import Entry, as_id, read_list

_MOST_DIGITS = 16
_GROUP = re.compile(r"group ?: ?(.+)")


class Removable(Protocol):
    group: str | None

    @property
    def spelled(self) -> str:
        """The entry that removes exactly this one."""


class Finder(Protocol):
    """Knows by which names a step's samples go."""

    @property
    def samples(self) -> Sequence[Removable]: ...

    def matches(self, text: str) -> Sequence[Sequence[Removable]]:
        """Each thing that the text may mean, as the samples that it removes. Several make the text ambiguous."""

    def resembling(self, text: str) -> Sequence[Removable]:
        """Those that the text would name, but for its prefix."""

    def covered_by(self, text: str) -> Removable | None:
        """A sample that the text means, if it is read as a pattern with `*`, or as the path of a folder."""


class NearMiss(NamedTuple):
    line: int
    cause: str
    exact: str
    """The entry that would work."""


def read_entries(ctx: rb.Context) -> list[Entry]:
    if (file := ctx.options.get("remove")) is None:
        return []
    with rb.blame(file, FormatError), file.open() as stream:
        return read_list(stream)


def group_in(text: str) -> str | None:
    """The value in `group:bob`, folded."""
    return as_id(found[1].strip("\"'")) if (found := _GROUP.fullmatch(folded(text))) else None


class Removals:
    def __init__(self, ctx: rb.Context, entries: Sequence[Entry], finder: Finder, *, by_digest: bool = False) -> None:
        self._by_digest = by_digest
        self.unknown_digests: list[Entry] = []
        self.file: str | None = ctx.options["remove"].spelled if entries else None
        self.samples: set[Removable] = set()
        self.problems: list[Problem] = []
        self.near_misses: list[NearMiss] = []
        """The entries that do not remove the sample that they seem to mean."""
        self.gone: list[Entry] = []
        """The entries that mean no sample."""
        self._finder, self._has_groups = finder, "group" in ctx.options
        self._groups: dict[str | None, list[Removable]] = defaultdict(list)
        for sample in finder.samples if entries else ():
            if sample.group:
                self._groups[folded(sample.group)].append(sample)
        self.names = {entry: self._take(entry) for entry in entries}
        """The start of each line, if that names a sample."""
        for entry, name in self.names.items():
            if not (name or entry.is_comment):
                self._explain(entry)

    def shipping(self, text: str) -> Removable | None:
        """A sample that the text names, and that is not removed."""
        return next((each for match in self.matches(text) for each in match if each not in self.samples), None)

    def matches(self, text: str) -> Sequence[Sequence[Removable]]:
        if found := text and self._finder.matches(text):
            return found
        return [members] if (members := self._groups.get(group_in(text))) else []

    def summary(self, noun: str) -> str:
        gone = listing(entry.readings[0] for entry in self.gone)
        return f"removed {counted(len(self.samples), noun)}" + (f"; gone already: {gone}" if gone else "")

    def _take(self, entry: Entry) -> str:
        for name in entry.readings:
            if len(found := self.matches(name)) > 1:
                message = ambiguous(name, [match[0].spelled for match in found])
                self.problems.append(Problem(f"row {entry.line} {message}", self.file, WITH_FOLDER))
            elif found:
                self.samples.update(found[0])
            if found:
                return name
        return ""

    def _explain(self, entry: Entry) -> None:
        if covered := next(filter(None, map(self._finder.covered_by, entry.readings)), None):
            message = f"row {entry.line} is a folder or a pattern, so it would not remove {covered.spelled}"
            self.problems.append(Problem(message, self.file, "list each sample, or use the step's exclude"))
        elif not self._has_groups and any(map(group_in, entry.readings)):
            message = f"row {entry.line} names a group, but the step has no option group"
            self.problems.append(Problem(message, self.file, "set group to the column that holds the value"))
        elif miss := next((each for text in entry.readings for each in self._near_misses(text)), None):
            self.near_misses.append(NearMiss(entry.line, *miss))
        elif self._by_digest and any(re.fullmatch("[0-9a-f]{8,64}", folded(text)) for text in entry.readings):
            self.unknown_digests.append(entry)
        else:
            self.gone.append(entry)

    def _near_misses(self, text: str) -> Iterator[tuple[str, str]]:
        for cause, spelling in _other_spellings(text):
            if cause and (sample := self.shipping(spelling)) and not group_in(spelling):
                yield cause, sample.spelled
            for sample in self._finder.resembling(spelling):
                if sample not in self.samples:
                    yield "fits only under another prefix or ending", sample.spelled
        for value in dict.fromkeys([text, re.sub(r"^\w+ ?[:=]", "", text)]):
            for cause, spelling in _other_spellings(value.strip()):
                if sample := self.shipping(f"group:{spelling}"):
                    yield cause or "is a value of group", f"group:{sample.group}"


def _other_spellings(text: str) -> Iterator[tuple[str, str]]:
    """The text, and what it may have been before a program changed it, each with the change."""
    yield "", text
    if (number := as_id(text)).isdecimal():  # a spreadsheet turns `0007` into `7`, and pandas into `7.0`
        digits = number.lstrip("0") or "0"
        yield from (("is a number", digits.zfill(width)) for width in range(len(digits), _MOST_DIGITS + 1))
    path = re.split("[?#]", text)[0] if "://" in text else text
    yield from (("is written as in a URL", each) for each in (unquote(path), unquote_plus(path)) if each != text)

"""The samples that the file of `remove` takes down. In `parquet-pack`, a sample is a row."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Protocol
from urllib.parse import unquote, unquote_plus

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing
from releasebuild.data.shards.packing.names import EXTENSION, WITH_FOLDER, ambiguous, folded
from releasebuild.data.shards.problems import Problem
from releasebuild.formats.errors import FormatError
from releasebuild.formats.text.rows import Entry, as_id, read_list

_MOST_DIGITS = 16
_GROUP = re.compile(r"group ?: ?(.+)")
_CELL = re.compile(r'(?:"[^"]*"|[^\t;,|])+')
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d\d")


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
        """With `by_digest`, the samples have no names but their digests."""
        self._finder, self._has_groups, self._by_digest = finder, "group" in ctx.options, by_digest
        self.file: str | None = ctx.options["remove"].spelled if entries else None
        self.samples: set[Removable] = set()
        self.problems: list[Problem] = []
        self.near_misses: list[rb.Finding] = []
        """The lines that do not remove a sample which they seem to mean."""
        self.unknown_digests: list[Entry] = []
        self.gone: list[Entry] = []
        """The entries that mean no sample."""
        self._groups: dict[str | None, list[Removable]] = defaultdict(list)
        for sample in finder.samples if entries else ():
            if sample.group:
                self._groups[as_id(folded(sample.group))].append(sample)
        self.names = {entry: self._take(entry) for entry in entries}
        """The start of each line, if that names a sample."""
        others = {entry: self._other_name(entry, name) for entry, name in self.names.items()}
        for entry, name in self.names.items():
            if not (name or entry.is_comment):
                self._explain(entry, others[entry])
        self.near_misses += filter(None, others.values())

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
                self._refuse(entry, ambiguous(name, [match[0].spelled for match in found]), WITH_FOLDER)
            elif found:
                self.samples.update(found[0])
            if found:
                return name
        return ""

    def _refuse(self, entry: Entry, cause: str, hint: str) -> None:
        self.problems.append(Problem(f"row {entry.line} {cause}", self.file, hint))

    def _explain(self, entry: Entry, other: rb.Finding | None) -> None:
        """Why the entry removes nothing. It is gone only if no other reason fits."""
        readings, is_group = entry.readings, any(map(group_in, entry.readings))
        if covered := next(filter(None, map(self._finder.covered_by, readings)), None):
            cause = f"is a folder or a pattern, so it would not remove {covered.spelled}"
            self._refuse(entry, cause, "list each sample, or use the step's exclude")
        elif is_group and not self._has_groups:
            cause = "names a group, but the step has no option group"
            self._refuse(entry, cause, "set group to the column that holds the value")
        elif any(map(_ROUNDED.fullmatch, readings)):
            self._refuse(entry, "is a number that a spreadsheet has rounded", "write all of its digits")
        elif miss := next((each for text in readings for each in self._near_misses(text)), None):
            cause, exact = miss
            message = f"row {entry.line} {cause}, so it does not remove {exact}"
            hint = f"write {exact}, or delete the line if it means another"
            self.near_misses.append(rb.Finding(message, self.file, hint=hint))
        elif other and other.severity == "error":
            return
        elif is_group or not self._by_digest:
            self.gone.append(entry)
        elif any(re.fullmatch("[0-9a-f]{16,64}", folded(text)) for text in readings):
            self.unknown_digests.append(entry)
        else:
            cause = "is not a digest, and the step has no option key"
            self._refuse(entry, cause, "set key to the column that holds the ids")

    def _other_name(self, entry: Entry, name: str) -> rb.Finding | None:
        """A sample that ships, though the rest of the line names it."""
        line = entry.readings[0]
        rest = re.split(r"(?:^|\s)#", line.partition(name)[2].removeprefix('"') if name else line)[0]
        # After `7.jpg`, a bare number is a ticket's or a year.
        numbers_count = not any(map(EXTENSION.search, entry.readings[1:]))
        for column, cell in enumerate(_CELL.findall(rest)):
            for text, is_remark in self._possible_names(cell, is_first=not (name or column) or line.startswith("{")):
                if (numbers_count or not text.isdecimal()) and (kept := self.shipping(text)):
                    message = f"row {entry.line} has {text} among other text, so it does not remove {kept.spelled}"
                    return rb.Finding(message, self.file, severity="warning" if is_remark else "error")
        return None

    def _possible_names(self, cell: str, *, is_first: bool) -> Iterator[tuple[str, bool]]:
        """The cell and its words, each with whether a remark only mentions it. In a sentence, it has an extension."""
        yield _unquoted(cell), False
        if is_first:  # `id=7`, or a row of JSON Lines
            yield _unquoted(re.split("[:=]", cell, maxsplit=1)[-1]), False
        words = list(map(_unquoted, cell.split()))
        is_list = all(re.search(r"\d|^\W*$|^and$", word) or self.matches(word) for word in words)
        for at, word in enumerate(words):
            if is_list or EXTENSION.search(word) or group_in(word) or (is_first and not at):
                yield word, bool(at) and not (is_list or is_first)

    def _near_misses(self, text: str) -> Iterator[tuple[str, str]]:
        """Each as its cause, and the entry that would work."""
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


def _unquoted(text: str) -> str:
    return text.rstrip(" .:").strip(" \"'`()[]<>{}")


def _other_spellings(text: str) -> Iterator[tuple[str, str]]:
    """The text, and what it may have been before a program changed it, each with the change."""
    yield "", text
    if (number := as_id(text)).isdecimal():  # a spreadsheet turns `0007` into `7`, and pandas into `7.0`
        digits = number.lstrip("0") or "0"
        yield from (("is a number", digits.zfill(width)) for width in range(len(digits), _MOST_DIGITS + 1))
    path = re.split("[?#]", text)[0] if "://" in text else text
    yield from (("is written as in a URL", each) for each in (unquote(path), unquote_plus(path)) if each != text)

"""The samples that the file of `remove` takes down. None that it names may ship unannounced."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.conventions.data_files import own_format
from releasebuild.data.shards.packing.lookup import WITH_FOLDER, Lookup, ambiguous, normalised
from releasebuild.data.shards.packing.problems import in_row
from releasebuild.data.shards.packing.samples import Sample
from releasebuild.formats.errors import FormatError
from releasebuild.formats.findings import Finding, Rule
from releasebuild.formats.text.rows import Entry, as_id, read_list

_NOT_REMOVED = Rule("not-removed", hint="start a line of its own with each name, and put remarks after a #")
_MOST_DIGITS = 16
_CELL = re.compile(r'(?:"[^"]*"|[^\t;,|])+')
_EXTENSION = re.compile(r"\.[0-9]*[a-z][a-z0-9]*$", re.IGNORECASE)


class Removals:
    def __init__(self, file: rb.InputFile | None, lookup: Lookup) -> None:
        self.samples: set[Sample] = set()
        self.findings: list[Finding] = []
        self.gone: list[str] = []
        """The entries that name no sample."""
        self._lookup = lookup
        self._gone_folders: dict[str, set[str]] = defaultdict(set)
        if file is not None:
            self._read(file)

    def covers(self, text: str) -> bool:
        """Whether this row's file is one that was taken down, and deleted since."""
        return any(
            folder.endswith(other) or other.endswith(folder)
            for base, folder in _spellings(text)
            for other in self._gone_folders.get(base, ())
        )

    def _read(self, file: rb.InputFile) -> None:
        with rb.blame(file, FormatError), file.open() as stream:
            entries = read_list(stream)
        taken = {entry: self._take(file, entry) for entry in entries}
        for entry, name in taken.items():
            self.findings += self._judge_the_rest(file, entry, name)
        if self.gone and not self.samples and not self.findings:
            hint = "if they are deleted for good, take them off the list"
            self.findings.append(Finding(f"matches no sample: {listing(self.gone)}", hint, file=file.spelled))

    def _take(self, file: rb.InputFile, entry: Entry) -> str:
        """Returns the part of the line that names a sample, if its start does."""
        name, found = self._find(entry.readings)
        if len(found) > 1:
            self.findings.append(in_row(file, entry.line, ambiguous(name, found), WITH_FOLDER))
        elif found:
            self.samples.update(found)
        elif entry.is_comment:
            pass
        elif covered := next(filter(None, map(self._lookup.covered_by, entry.readings)), None):
            message = f"is a folder or a pattern, so it would not remove {covered.spelled}"
            self.findings.append(in_row(file, entry.line, message, "list each sample, or use the step's exclude"))
        elif padded := self._as_number(entry.readings):
            message = f"row {entry.line} is a number, so it does not remove {padded.spelled}"
            self.findings.append(_NOT_REMOVED(message, file.spelled, "write it as in the file's name"))
        else:
            self.gone.append(entry.readings[0])
            for base, folder in chain(*map(_spellings, entry.readings)):
                self._gone_folders[base].add(folder)
        return name

    def _find(self, names: Sequence[str]) -> tuple[str, list[Sample]]:
        """The first that fits. A file that was deleted may have left its caption, so its stem counts too."""
        stems = [(name, posixpath.splitext(name)[0]) for name in names if own_format(name)]
        fitting = ((name, self._lookup.find(text)) for name, text in [*zip(names, names, strict=True), *stems] if text)
        return next(((name, found) for name, found in fitting if found), ("", []))

    def _as_number(self, names: Sequence[str]) -> Sample | None:
        """A spreadsheet turns `0007` into `7`, and pandas into `7.0`."""
        numbers = filter(str.isdecimal, map(as_id, names))
        spellings = (number.zfill(width) for number in numbers for width in range(len(number), _MOST_DIGITS + 1))
        return next(chain.from_iterable(map(self._lookup.find, spellings)), None)

    def _judge_the_rest(self, file: rb.InputFile, entry: Entry, name: str) -> Iterator[Finding]:
        """A second name may be another takedown, or the file to keep in place of the first. Only the user knows."""
        line = entry.readings[0]
        rest = re.split(r"(?:^|\s)#", line.partition(name)[2].removeprefix('"') if name else line)[0]
        # After `7.jpg`, a bare number is a ticket's or a year.
        numbers_count = not any(map(_EXTENSION.search, entry.readings[1:]))
        for column, cell in enumerate(_CELL.findall(rest)):
            for text, is_mention in self._possible_names(cell, is_first=not (name or column)):
                found = self._find([text])[1] if numbers_count or not text.isdecimal() else []
                if kept := next((sample for sample in found if sample not in self.samples), None):
                    message = f"row {entry.line} has {text} among other text, so it does not remove {kept.spelled}"
                    yield _NOT_REMOVED(message, file.spelled)._replace(fatal=not is_mention)
                    return

    def _possible_names(self, cell: str, *, is_first: bool) -> Iterator[tuple[str, bool]]:
        """The cell and its words, each with whether a remark only mentions it. In a sentence, it has an extension."""
        yield _bare(cell), False
        words = list(map(_bare, cell.split()))
        is_list = all(re.search(r"\d|^\W*$|^and$", word) or self._find([word])[1] for word in words)
        for at, word in enumerate(words):
            if is_list or _EXTENSION.search(word) or (is_first and not at):
                yield word, bool(at) and not (is_list or is_first)


def _bare(text: str) -> str:
    return text.rstrip(" .:").strip(" \"'`()[]<>")


def _spellings(text: str) -> list[tuple[str, str]]:
    """The base name as in a key, with and without an extension; and the folder, between slashes."""
    folder, _, base = f"/{normalised(text).casefold()}".rpartition("/")
    stems = {base, _EXTENSION.sub("", base)}
    return [(stem.replace(".", "_"), f"{folder}/") for stem in stems]

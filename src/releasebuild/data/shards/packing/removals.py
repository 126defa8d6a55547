"""The samples that the file of `remove` takes down."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import releasebuild.api as rb
from releasebuild.conventions.data_files import own_format
from releasebuild.data.shards.packing.lookup import EXTENSION, WITH_FOLDER, Lookup, ambiguous, folded, normalised
from releasebuild.data.shards.problems import Problem
from releasebuild.data.shards.samples.gathering import Sample
from releasebuild.formats.errors import FormatError
from releasebuild.formats.text.rows import Entry, as_id, read_list

_MOST_DIGITS = 16


class Removals:
    def __init__(self, file: rb.InputFile | None, lookup: Lookup) -> None:
        self.file = file.spelled if file else None
        self.samples: set[Sample] = set()
        self.problems: list[Problem] = []
        self.near_misses: dict[Entry, tuple[str, str]] = {}
        """Why an entry does not remove the sample that it seems to mean, and that sample's exact name."""
        self.gone: list[str] = []
        """The entries that name no sample."""
        self._lookup = lookup
        self._gone_folders: dict[str, set[str]] = defaultdict(set)
        self.names = {entry: self._take(entry) for entry in _read_entries(file)}
        """The start of each line, if that names a sample."""

    def covers(self, text: str) -> bool:
        """Whether this row's file is one that was taken down, and deleted since."""
        return any(
            folder.endswith(other) or other.endswith(folder)
            for base, folder in _bases_and_folder(text)
            for other in self._gone_folders.get(base, ())
        )

    def find(self, text: str) -> list[Sample]:
        return self._first_match([text])[1]

    def _take(self, entry: Entry) -> str:
        name, found = self._first_match(entry.readings)
        if len(found) > 1:
            self.problems.append(Problem(f"row {entry.line} {ambiguous(name, found)}", self.file, WITH_FOLDER))
        elif found:
            self.samples.update(found)
        elif entry.is_comment:
            pass
        elif covered := next(filter(None, map(self._lookup.covered_by, entry.readings)), None):
            message = f"row {entry.line} is a folder or a pattern, so it would not remove {covered.spelled}"
            self.problems.append(Problem(message, self.file, "list each sample, or use the step's exclude"))
        elif padded := self._as_number(entry.readings):
            self.near_misses[entry] = "is a number, so it does not remove", padded.spelled
        else:
            self.gone.append(entry.readings[0])
            for base, folder in chain(*map(_bases_and_folder, entry.readings)):
                self._gone_folders[base].add(folder)
        return name

    def _first_match(self, names: Sequence[str]) -> tuple[str, list[Sample]]:
        """A file that was deleted may have left its caption, so its stem counts too."""
        stems = [(name, posixpath.splitext(name)[0]) for name in names if own_format(name)]
        fitting = ((name, self._lookup.find(text)) for name, text in [*zip(names, names, strict=True), *stems] if text)
        return next(((name, found) for name, found in fitting if found), ("", []))

    def _as_number(self, names: Sequence[str]) -> Sample | None:
        """A spreadsheet turns `0007` into `7`, and pandas into `7.0`."""
        numbers = filter(str.isdecimal, map(as_id, names))
        spellings = (number.zfill(width) for number in numbers for width in range(len(number), _MOST_DIGITS + 1))
        return next(chain.from_iterable(map(self._lookup.find, spellings)), None)


def _read_entries(file: rb.InputFile | None) -> list[Entry]:
    if file is None:
        return []
    with rb.blame(file, FormatError), file.open() as stream:
        return read_list(stream)


def _bases_and_folder(text: str) -> list[tuple[str, str]]:
    """The base name as in a key, with and without an extension; and the folder, between slashes."""
    folder, _, base = f"/{folded(normalised(text))}".rpartition("/")
    return [(stem.replace(".", "_"), f"{folder}/") for stem in {base, EXTENSION.sub("", base)}]

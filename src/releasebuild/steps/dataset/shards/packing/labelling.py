"""What the spec says of samples: which are removed, their classes, and their rows."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from itertools import chain
from typing import Any

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing
from releasebuild.formats.errors import FormatError
from releasebuild.formats.findings import Finding, Rule
from releasebuild.formats.listings.data_files import own_format
from releasebuild.formats.text.labels import in_order
from releasebuild.formats.text.rows import as_id, column_of, read_list, read_rows, text_of
from releasebuild.steps.dataset.shards.packing.lookup import Lookup, normalised
from releasebuild.steps.dataset.shards.packing.samples import Sample
from releasebuild.steps.dataset.splits.assignment import split_word

_NO_CLASS = Rule("no-class", hint="move it into the folder of its class, or exclude it")
_CLASS_CASE = Rule("class-case", fatal=False, hint="rename one, if they are one class")
_NO_CLASSES = "leave classes out, and give the labels in a table"
_WITH_FOLDER = "write the name with its folder"
_to_json = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode


class Removals:
    """The samples that `remove` names."""

    def __init__(self, file: rb.InputFile | None, lookup: Lookup) -> None:
        self.samples: set[Sample] = set()
        self.findings: list[Finding] = []
        self.gone: list[str] = []
        """The entries that name no sample."""
        self._gone_folders: dict[str, set[str]] = defaultdict(set)
        if file is not None:
            self._read(file, lookup)

    def covers(self, text: str) -> bool:
        """Whether this row's file is one that was taken down, and deleted since."""
        return any(
            folder.endswith(other) or other.endswith(folder)
            for base, folder in _spellings(text)
            for other in self._gone_folders.get(base, ())
        )

    def _read(self, file: rb.InputFile, lookup: Lookup) -> None:
        with rb.blame(file, FormatError), file.open() as stream:
            entries = read_list(stream)
        for entry in entries:
            # A file that was deleted may have left its caption, and a member's name may be of a row.
            stems = (posixpath.splitext(text)[0] for text in entry.readings if own_format(text))
            found = next(filter(None, map(lookup.find, chain(entry.readings, stems))), [])
            if len(found) > 1:
                self.findings.append(_at(file, entry.line, _ambiguous(entry.readings[-1], found), _WITH_FOLDER))
            elif found:
                self.samples.update(found)
            elif entry.is_comment:
                continue
            elif covered := next(filter(None, map(lookup.covered_by, entry.readings)), None):
                message = f"is a folder or a pattern, so it would not remove {covered.spelled}"
                self.findings.append(_at(file, entry.line, message, "list each sample, or use the step's exclude"))
            else:
                self.gone.append(entry.readings[0])
                for base, folder in chain(*map(_spellings, entry.readings)):
                    self._gone_folders[base].add(folder)
        if self.gone and not self.samples and not self.findings:
            hint = "if they are deleted for good, take them off the list"
            self.findings.append(Finding(f"matches no sample: {listing(self.gone)}", hint, file=file.spelled))


def _spellings(text: str) -> list[tuple[str, str]]:
    """The base name as in a key, with and without an extension; and the folder, between slashes."""
    folder, _, base = f"/{normalised(text).casefold()}".rpartition("/")
    stems = {base, re.sub(r"\.[0-9]*[a-z][a-z0-9]*$", "", base)}
    return [(stem.replace(".", "_"), f"{folder}/") for stem in stems]


def assign_classes(samples: Sequence[Sample]) -> tuple[list[str], list[Finding]]:
    """Give each sample its `cls`: a position in the sorted names of the folders."""
    folders = {sample.folder for sample in samples}
    outer = {"", *(posixpath.dirname(folder) for folder in folders)}
    class_of = {folder: " ".join(posixpath.basename(folder).splitlines()) for folder in folders}
    names = sorted(set(class_of.values()), key=in_order)
    numbers = {name: str(number) for number, name in enumerate(names)}
    findings = []
    for sample in samples:
        sample.texts["cls"] = numbers[class_of[folder := sample.folder]]
        if folder in outer:
            findings.append(_NO_CLASS("lies beside the folders of the classes, not in one", sample.spelled))
    if not findings and (len(names) == 1 or all(split_word(name) == name.lower() for name in names)):
        findings.append(
            _NO_CLASS(f"the files lie in {listing(names)}, not in a folder for each class", hint=_NO_CLASSES)
        )
    return names, [*findings, *_judge_spellings(folders)]


def _judge_spellings(folders: Set[str]) -> Iterator[Finding]:
    """Side by side, `a` and `A` are two letters. In `train/Cat` and `val/cat` they are a slip."""
    places: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for parent, name in map(posixpath.split, sorted(folders)):
        places[name.casefold()][name].add(parent)
    for spellings in places.values():
        if len(spellings) > 1 and not set.intersection(*spellings.values()):
            yield _CLASS_CASE(f"{listing(spellings)} are different classes, though only letter case tells them apart")


def attach_rows(ctx: rb.Context, samples: Sequence[Sample], lookup: Lookup, removals: Removals) -> Iterator[Finding]:
    """Give each sample its row, its `json` and its group."""
    table, key, group = ctx.options["table"], ctx.options["key"], ctx.options.get("group")
    with rb.blame(table, FormatError), table.open() as stream:
        rows = read_rows(stream, key)
        key, group = column_of(rows, key), group and column_of(rows, group)
    for row in rows:
        name = _text(row.values.get(key))
        found = lookup.find(name) if name else []
        if (len(found) == 1 and found[0] in removals.samples) or (not found and name and removals.covers(name)):
            continue
        if problem := row.problem or _unmatched(name, key, found):
            yield _at(table, row.line, problem, _WITH_FOLDER if len(found) > 1 else None)
        if len(found) != 1:
            continue
        sample = found[0]
        sample.row = sample.row or row
        if sample.row.values != row.values:
            yield _at(table, row.line, f"is a second row for {sample.spelled}, after row {sample.row.line}")
        sample.texts["json"] = _to_json(row.values)
        if group:
            sample.group = as_id(_text(row.values.get(group)))
            if not sample.group and not row.problem:
                yield _at(table, row.line, f"has no {group}, so its split cannot be chosen")
    for sample in samples:
        if not sample.row:
            yield Finding(f"has no row in {table.spelled}", "add one, or list it in remove", True, file=sample.spelled)


def _text(value: Any) -> str:
    return text_of(value).strip() if isinstance(value, str | int | float) else ""


def _unmatched(name: str, key: str, found: Sequence[Sample]) -> str | None:
    if not name:
        return f"has no {key}"
    if not found:
        return f"names {name}, but no such file is among the inputs"
    return _ambiguous(name, found) if len(found) > 1 else None


def _ambiguous(name: str, found: Sequence[Sample]) -> str:
    return f"names {name}, which fits {counted(len(found), 'sample')}: {listing((s.spelled for s in found), 3)}"


def _at(file: rb.InputFile, line: int, message: str, hint: str | None = None) -> Finding:
    return Finding(f"row {line} {message}", hint, fatal=True, file=file.spelled)

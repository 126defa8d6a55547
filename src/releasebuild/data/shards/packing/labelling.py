"""What the spec says of samples: their classes, and their rows."""

import json
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from typing import Any

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.data.shards.packing.lookup import WITH_FOLDER, Lookup, ambiguous
from releasebuild.data.shards.packing.problems import in_row
from releasebuild.data.shards.packing.removals import Removals
from releasebuild.data.shards.packing.samples import Sample
from releasebuild.data.splits.assignment import split_word
from releasebuild.formats.errors import FormatError
from releasebuild.formats.findings import Finding, Rule
from releasebuild.formats.text.labels import in_order
from releasebuild.formats.text.rows import as_id, column_of, read_rows, text_of

_NO_CLASS = Rule("no-class", hint="move it into the folder of its class, or exclude it")
_CLASS_CASE = Rule("class-case", fatal=False, hint="rename one, if they are one class")
_NO_CLASSES = "leave classes out, and give the labels in a table"
_to_json = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode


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
            yield in_row(table, row.line, problem, WITH_FOLDER if len(found) > 1 else None)
        if len(found) != 1:
            continue
        sample = found[0]
        sample.row = sample.row or row
        if sample.row.values != row.values:
            yield in_row(table, row.line, f"is a second row for {sample.spelled}, after row {sample.row.line}")
        sample.texts["json"] = _to_json(row.values)
        if group:
            sample.group = as_id(_text(row.values.get(group)))
            if not sample.group and not row.problem:
                yield in_row(table, row.line, f"has no {group}, so its split cannot be chosen")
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
    return ambiguous(name, found) if len(found) > 1 else None

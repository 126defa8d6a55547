"""What the spec says of samples: their classes, and their rows."""

import json
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import releasebuild.api as rb
from releasebuild.data.shards.packing.names import EXTENSION, WITH_FOLDER, ambiguous, folded, normalised, tails
from releasebuild.data.shards.packing.removals import Removals, group_in
from releasebuild.data.shards.problems import Problem
from releasebuild.data.shards.samples.gathering import Sample, safe_key
from releasebuild.data.shards.samples.lookup import Lookup
from releasebuild.formats.errors import FormatError
from releasebuild.formats.text.labels import in_order
from releasebuild.formats.text.rows import Row, as_id, column_of, read_rows, text_of

_to_json = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode


class NamedRow(NamedTuple):
    row: Row
    name: str
    group: str
    found: list[Sample]
    """The samples that the name fits."""


def assign_classes(ctx: rb.Context, samples: Sequence[Sample]) -> list[str]:
    """Write the sorted names of the folders to `classes.txt`, and give each sample its position there as `cls`."""
    class_of = {folder: " ".join(posixpath.basename(folder).splitlines()) for folder in {s.folder for s in samples}}
    names = sorted(set(class_of.values()), key=in_order)
    numbers = {name: str(number) for number, name in enumerate(names)}
    for sample in samples:
        sample.texts["cls"] = numbers[class_of[sample.folder]]
    with ctx.output.open("classes.txt") as writer:
        writer.write("".join(f"{name}\n" for name in names).encode())
    return names


def read_table(ctx: rb.Context, lookup: Lookup) -> list[NamedRow]:
    """Also gives each sample its group, by which `remove` may name it."""
    if (table := ctx.options.get("table")) is None:
        return []
    key, column = ctx.options["key"], ctx.options.get("group")
    with rb.blame(table, FormatError), table.open() as stream:
        rows = read_rows(stream, key)
        key, column = column_of(rows, key), column and column_of(rows, column)
    named = []
    for row in rows:
        name, group = _text(row.values.get(key)), as_id(_text(row.values.get(column))) if column else ""
        named.append(NamedRow(row, name, group, found := lookup.find(name) if name else []))
        if len(found) == 1:
            found[0].group = found[0].group or group
    return named


def attach_rows(
    ctx: rb.Context, rows: Sequence[NamedRow], samples: Sequence[Sample], removals: Removals
) -> Iterator[Problem]:
    """Give each sample its row and its `json`. The row of a sample that is taken down needs no file."""
    path, key, column = ctx.options["table"].spelled, ctx.options["key"], ctx.options.get("group")
    deleted = _Deleted(removals)
    for row, name, group, found in rows:
        if (len(found) == 1 and found[0] in removals.samples) or (not found and name and deleted.has(name, group)):
            continue
        if problem := row.problem or _unmatched(name, key, found):
            yield Problem(f"row {row.line} {problem}", path, WITH_FOLDER if len(found) > 1 else None)
        if len(found) != 1:
            continue
        sample = found[0]
        sample.row = sample.row or row
        if sample.row.values != row.values:
            yield Problem(f"row {row.line} is a second row for {sample.spelled}, after row {sample.row.line}", path)
        sample.texts["json"] = _to_json(row.values)
        if column and not (group or row.problem):
            yield Problem(f"row {row.line} has no {column}, so its split cannot be chosen", path)
    for sample in samples:
        if not sample.row:
            yield Problem(f"has no row in {path}", sample.spelled, "add one, or list it in remove")


class _Deleted:
    """What the entries of `remove` would name if its files were still there."""

    def __init__(self, removals: Removals) -> None:
        self._groups = {group_in(text) for entry in removals.names for text in entry.readings}
        unmatched = [entry for entry, name in removals.names.items() if not (name or entry.is_comment)]
        self._paths = {key for entry in unmatched for text in entry.readings for key in _keys_of(text)}
        self._tails = {tail for path in self._paths for tail in tails(path)}

    def has(self, name: str, group: str) -> bool:
        paths = _keys_of(name)
        return folded(group) in self._groups or any(
            path in self._tails or not self._paths.isdisjoint([path, *tails(path)]) for path in paths
        )


def _keys_of(text: str) -> set[str]:
    """With and without an extension."""
    path = folded(normalised(text))
    return {safe_key(path), safe_key(EXTENSION.sub("", path))}


def _text(value: Any) -> str:
    return text_of(value).strip() if isinstance(value, str | int | float) else ""


def _unmatched(name: str, key: str, found: Sequence[Sample]) -> str | None:
    if not name:
        return f"has no {key}"
    if not found:
        return f"names {name}, but no such file is among the inputs"
    return ambiguous(name, [sample.spelled for sample in found]) if len(found) > 1 else None

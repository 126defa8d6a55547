"""What the spec says of samples: their classes, and their rows."""

import json
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

import releasebuild.api as rb
from releasebuild.data.shards.packing.lookup import WITH_FOLDER, Lookup, ambiguous
from releasebuild.data.shards.packing.removals import Removals
from releasebuild.data.shards.problems import Problem
from releasebuild.data.shards.samples.gathering import Sample
from releasebuild.formats.errors import FormatError
from releasebuild.formats.text.labels import in_order
from releasebuild.formats.text.rows import as_id, column_of, read_rows, text_of

_to_json = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode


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


def attach_rows(ctx: rb.Context, samples: Sequence[Sample], lookup: Lookup, removals: Removals) -> Iterator[Problem]:
    """Give each sample its row, its `json` and its group."""
    table, key, group = ctx.options["table"], ctx.options["key"], ctx.options.get("group")
    with rb.blame(table, FormatError), table.open() as stream:
        rows = read_rows(stream, key)
        key, group = column_of(rows, key), group and column_of(rows, group)
    path = table.spelled
    for row in rows:
        name = _text(row.values.get(key))
        found = lookup.find(name) if name else []
        if (len(found) == 1 and found[0] in removals.samples) or (not found and name and removals.covers(name)):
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
        if group:
            sample.group = as_id(_text(row.values.get(group)))
            if not sample.group and not row.problem:
                yield Problem(f"row {row.line} has no {group}, so its split cannot be chosen", path)
    for sample in samples:
        if not sample.row:
            yield Problem(f"has no row in {path}", sample.spelled, "add one, or list it in remove")


def _text(value: Any) -> str:
    return text_of(value).strip() if isinstance(value, str | int | float) else ""


def _unmatched(name: str, key: str, found: Sequence[Sample]) -> str | None:
    if not name:
        return f"has no {key}"
    if not found:
        return f"names {name}, but no such file is among the inputs"
    return ambiguous(name, found) if len(found) > 1 else None

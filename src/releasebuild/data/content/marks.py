"""What the rules note while rows are read, how that adds up, and how the rows are named in a finding."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import releasebuild.api as rb
from releasebuild.api.wording import printable
from releasebuild.data.content.batches import Batch, file_of, read_part
from releasebuild.data.content.parts import Part, Place

MOST_ROWS = 100
"""How many a finding names."""


class Mark(NamedTuple):
    """A note on one row of a batch. A rule's marks are counted by group, and the first of each group are kept."""

    row: int
    detail: str = ""
    group: tuple[Any, ...] = ()


class MarkedRow(NamedTuple):
    part: int
    row: int
    detail: str


@dataclass
class Marks:
    """Those of one rule, by group."""

    counts: Counter[tuple[Any, ...]] = field(default_factory=Counter)
    rows: defaultdict[tuple[Any, ...], list[MarkedRow]] = field(default_factory=partial(defaultdict, list))

    def add(self, group: tuple[Any, ...], count: int, rows: Iterable[MarkedRow]) -> None:
        self.counts[group] += count
        if len(kept := self.rows[group]) < MOST_ROWS:
            kept += rows


@dataclass
class ScannedConfig:
    """All that was noted in one config of a dataset."""

    ctx: rb.Context
    paths: Sequence[str]
    """Of all files of the release."""
    parts: list[tuple[Part, Place]] = field(default_factory=list)
    hashes: list[NDArray[np.uint64]] = field(default_factory=list)
    """For each part, by row. Equal rows have equal ones, and a row that is not judged has 0."""
    marks: defaultdict[str, Marks] = field(default_factory=partial(defaultdict, Marks))
    """By rule."""

    def finding(self, headline: str, rows: Sequence[MarkedRow], total: int, most: int, **more: Any) -> rb.Finding:
        """Below the headline, each row has a line that a `remove` list can take."""
        by_part = defaultdict(list)
        for row in sorted(rows)[:most]:
            by_part[row.part].append(row)
        parts = [(self.parts[part][0], found) for part, found in by_part.items()]
        names = self.ctx.map(name_rows, [(part, sorted({row.row for row in found})) for part, found in parts])
        lines = [
            _line(*named[str(row.row)], row.detail)
            for (_, found), named in zip(parts, names, strict=True)
            for row in found
        ]
        files = {file_of(part, row.row) for part, found in parts for row in found}
        file = files.pop() if len(files) == 1 and total == len(lines) else None
        lines += [f"# and {total - len(lines):,} more"] if total > len(lines) else []
        return rb.Finding("\n".join([headline, *lines]), file, **more)


def _line(key: str, where: str, detail: str) -> str:
    remark = ": ".join(filter(None, [where, detail]))
    return printable(f"{key}  # {remark}" if remark else key)


def name_rows(task: rb.Task, request: tuple[Part, list[int]]) -> dict[str, tuple[str, str]]:
    """By row, its key and where it is. Keys are not kept for all rows, so the part is read again."""
    part, rows = request
    if part["kind"] == "files":
        return {str(row): (file_of(part, row).name, "") for row in rows}
    names = {}
    for batch in read_part(task, part):
        for row in (row for row in rows if 0 <= row - batch.start < len(batch)):
            key, id_ = _key_and_id(batch, row - batch.start)
            names[str(row)] = key, f"{file_of(part, 0).spelled}, row {row + 1}" + f" (id {id_[:64]})" * (id_ != key)
        if len(names) == len(rows):
            break
    return names


def _key_and_id(batch: Batch, row: int) -> tuple[str, str]:
    """An `id` is easier to look for than a digest. Without one, both are the key."""
    if batch.table is None:
        return batch.keys[row], batch.keys[row]
    from releasebuild.data.rows.digests import row_keys

    one = batch.table.slice(row, 1)
    return row_keys(one)[0], row_keys(one, "id" if "id" in one.column_names else None)[0]

"""Reads all tables of a subset, and adds them up by split."""

from base64 import b64decode
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.conventions.data_files import card_delimiter, own_format
from releasebuild.conventions.features import card_features
from releasebuild.data.rows.digests import DIGEST, Digests
from releasebuild.data.rows.json_rows import KeyPath
from releasebuild.data.tables.columns import Columns, arrow_type, encode_schema
from releasebuild.data.tables.layout import Subset
from releasebuild.data.tables.measure import TableCounts, TableRequest, first_columns, measure_table
from releasebuild.data.tables.reading import TableFile

_FOLLOWED = ("config_name", "data_dir", "data_files", "default", "delimiter", "description", "field", "sep", "version")


@dataclass
class TableSplit:
    name: str
    types: dict[str, str]
    tables: list[TableFile] = field(default_factory=list)
    rows: int = 0
    filled: Counter[str] = field(default_factory=Counter)
    categories: Counter[str] = field(default_factory=Counter)
    digests: defaultdict[str, list[Digests]] = field(default_factory=lambda: defaultdict(list))
    """By key, for each table."""

    def add(self, table: TableFile, counts: TableCounts) -> None:
        self.tables.append(table)
        self.rows += counts["rows"]
        self.types |= {name: kind for name, kind in counts["types"].items() if name not in self.types}
        self.filled.update(counts["filled"])
        self.categories.update(counts["categories"])
        for key, joined in counts["digests"].items():
            self.digests[key].append(np.frombuffer(b64decode(joined), DIGEST))

    def describe(self) -> dict[str, Any]:
        return {
            "n_shards": len(self.tables),
            "n_samples": self.rows,
            "bytes": sum(table["file"].size for table in self.tables),
            "columns": {n: {"type": kind, "nulls": self.rows - self.filled[n]} for n, kind in self.types.items()},
        }


@dataclass
class MeasuredSubset:
    layout: Subset
    columns: Columns | None = None
    """What all rows must fit, if that is known."""
    empty_at_start: list[rb.InputFile] = field(default_factory=list)
    """Files without rows, from which the loader would take the columns."""
    counts: dict[rb.InputFile, TableCounts] = field(default_factory=dict)
    splits: list[TableSplit] = field(default_factory=list)
    """Empty if a file cannot be read. Totals without that file would raise false alarms."""


def measure_subset(ctx: rb.Context, layout: Subset) -> MeasuredSubset:
    subset = MeasuredSubset(layout)
    columns = _columns(ctx, subset)
    if unknown := [str(name) for name in layout.settings if name not in _FOLLOWED]:
        ctx.info(f"the card sets {listing(unknown)}, so columns and types are not compared")
    else:
        subset.columns = columns
    splits = {name: TableSplit(name, dict(columns["types"] if columns else {})) for name in layout.splits}
    keys = list(dict.fromkeys([*ctx.options["disjoint"], *ctx.options["unique"]]))
    owners, requests = [], []
    for position, (name, files) in enumerate(layout.splits.items()):
        is_untyped = position == 0 and bool(columns and columns["read_whole"])
        for number, file in enumerate(files):
            table = _table(layout, file, columns["as_text"] if columns else [], starts_split=number == 0)
            as_text = own_format(file.name) == "JSON" and not is_untyped
            owners.append((splits[name], table))
            requests.append(TableRequest(table, subset.columns, as_text, ctx.options.get("category"), keys))
    for (split, table), counts in zip(owners, ctx.map(measure_table, requests), strict=True):
        if counts:
            split.add(table, counts)
            subset.counts[table["file"]] = {**counts, "digests": {}}
    if subset.counts.keys() == set(layout.files):
        subset.splits = list(splits.values())
    return subset


def _columns(ctx: rb.Context, subset: MeasuredSubset) -> Columns | None:
    """As the card states them, or else as the first rows have them."""
    layout, first = subset.layout, None
    features = card_features(layout.info.get("features"))
    for file in layout.files:
        [first] = ctx.map(first_columns, [_table(layout, file, None, starts_split=True)])
        if first and first["types"]:
            break
        if first and not features and file is not layout.files[-1]:
            subset.empty_at_start.append(file)
    if not (features and layout.card):
        return first
    stated = {name: kind for name, feature in features.items() if (kind := arrow_type(feature)) is not None}
    found = first["types"] if first else {}
    return Columns(
        file=layout.card.name,
        types={name: str(stated.get(name, found.get(name, "null"))) for name in features},
        schema=encode_schema(pa.schema(stated)),
        features=features,
        classes=first["classes"] if first else {},
        as_text=[[name] for name, feature in features.items() if feature == "json"],
        read_whole=False,
    )


def _table(layout: Subset, file: rb.InputFile, as_text: list[KeyPath] | None, *, starts_split: bool) -> TableFile:
    delimiter, key = card_delimiter(layout.settings, file), str(layout.settings.get("field") or "") or None
    return TableFile(file=file, delimiter=delimiter, field=key, starts_split=starts_split, as_text=as_text)

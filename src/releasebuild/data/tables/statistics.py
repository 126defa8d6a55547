"""Reads all tables of a subset, and adds them up by split."""

from dataclasses import dataclass, field

import pyarrow as pa

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.conventions.data_files import card_delimiter
from releasebuild.conventions.features import card_features
from releasebuild.data.rows.json_rows import KeyPath
from releasebuild.data.tables.casts import arrow_type
from releasebuild.data.tables.columns import Columns, encode_schema
from releasebuild.data.tables.layout import Subset
from releasebuild.data.tables.measure import TableCounts, TableRequest, first_columns, measure_table
from releasebuild.data.tables.reading import TableFile
from releasebuild.data.tables.split import TableSplit

_FOLLOWED = ("config_name", "data_dir", "data_files", "default", "delimiter", "description", "field", "sep", "version")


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
    tables = [
        (name, _table(layout, file, columns["as_text"] if columns else [], starts_split=not number))
        for name, files in layout.splits.items()
        for number, file in enumerate(files)
    ]
    keys = list(dict.fromkeys([*ctx.options["disjoint"], *ctx.options["unique"]]))
    category, first = ctx.options.get("category"), next(iter(splits))
    requests = [
        TableRequest(table=table, columns=subset.columns, in_first_split=name == first, category=category, keys=keys)
        for name, table in tables
    ]
    for (name, table), counts in zip(tables, ctx.map(measure_table, requests), strict=True):
        if counts:
            splits[name].add(table, counts)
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
        stated=True,
        types={name: str(stated.get(name, found.get(name, "null"))) for name in features},
        schema=encode_schema(pa.schema(stated)),
        features=features,
        classes=first["classes"] if first else {},
        as_text=[[name] for name, feature in features.items() if feature == "json"],
        read_whole=False,
    )


def _table(layout: Subset, file: rb.InputFile, as_text: list[KeyPath] | None, *, starts_split: bool) -> TableFile:
    delimiter = card_delimiter(layout.settings, file)
    return TableFile(file=file, delimiter=delimiter, field=layout.field, starts_split=starts_split, as_text=as_text)

"""Why `datasets.load_dataset` would fail on a dataset's tables, or lose something. The rules get one subset."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing
from releasebuild.conventions.data_files import own_format
from releasebuild.conventions.features import by_name, card_features, type_names

if TYPE_CHECKING:  # pyarrow is slow to import, and may be missing
    from releasebuild.data.tables.statistics import MeasuredSubset

Findings = Iterator[rb.Finding]

_SOURCE = "from the features in the card, or else from the start of the first file"


class TableRule(rb.Rule):
    gate = "table-stats"


class RowFlaw(TableRule):
    """Shows only while the rows are read, so the reader notes it under the rule's name."""

    def check(self, release: MeasuredSubset) -> Findings:
        for file, counts in release.counts.items():
            yield from (rb.Finding(text, file, hint=hint) for rule, text, hint in counts["flaws"] if rule == self.name)


class ExtraColumn(TableRule):
    """A file has a column that the card or the first rows lack."""

    name = "extra-column"
    hint = f"datasets takes the columns {_SOURCE}"

    def check(self, release: MeasuredSubset) -> Findings:
        for file, counts in release.counts.items():
            if (columns := release.columns) and counts["rows"]:
                lack = f"{columns['file']} does not {'state' if columns['features'] else 'start with'}"
                extra = (name for name in counts["types"] if name not in columns["types"])
                yield from (rb.Finding(f"has the column {name}, which {lack}", file) for name in extra)


class ColumnType(RowFlaw):
    """A value cannot be cast to its column's type.

    Examples are `1.5` or text after integers, any value after only nulls, a new field in a struct, a class that the
    card does not list, and a number for an image.
    """

    name = "column-type"
    hint = f"datasets takes the types {_SOURCE}"


class ClassNames(TableRule):
    """Class ids differ between Parquet files, so labels load wrongly."""

    name = "class-names"
    hint = "cast every split to one ClassLabel, and write the files again"

    def check(self, release: MeasuredSubset) -> Findings:
        classes = release.columns["classes"] if release.columns else {}
        for file, counts in release.counts.items():
            for name, (first, names) in classes.items():
                own = counts["classes"].get(name, [])
                if pair := next((pair for pair in zip(own, names, strict=False) if pair[0] != pair[1]), None):
                    effect = f"its {pair[0]} loads as {pair[1]}"
                    yield rb.Finding(f"has other class ids in {name} than {first}, so {effect}", file)


class UnsupportedType(RowFlaw):
    """`datasets` has no such type: maps in Parquet, integers beyond 64 bits in CSV, or `int` or `str` in the card."""

    name = "unsupported-type"

    def check(self, release: MeasuredSubset) -> Findings:
        from releasebuild.data.tables.columns import is_known

        yield from super().check(release)
        for word in type_names({"struct": card_features(release.layout.info.get("features"))}):
            if not is_known(word):
                message = f"its features have the type {word}, which datasets does not know"
                yield rb.Finding(message, release.layout.card, hint="use a type such as string, int64, bool or image")


class JsonLayout(RowFlaw):
    """A JSON file has a blank line or a byte order mark in a place where `datasets` fails on it."""

    name = "json-layout"


class StaleCard(TableRule):
    """The splits or `num_examples` in the card's `dataset_info` differ from the files."""

    name = "stale-card"
    hint = "datasets refuses to load it: correct the splits in the card, or leave them out"

    def check(self, release: MeasuredSubset) -> Findings:
        stated, card = by_name(release.layout.info.get("splits")), release.layout.card
        rows = {split.name.rpartition("/")[2]: split.rows for split in release.splits}
        if rows and stated and stated.keys() != rows.keys():
            message = f"states the splits {listing(stated)}, but the files make {listing(rows)}"
            yield rb.Finding(f"its dataset_info {message}", card)
        for name, split in stated.items():
            if name in rows and rows[name] != (count := split.get("num_examples", 0)):
                message = f"states num_examples: {count} for the split {name}, which has {counted(rows[name], 'row')}"
                yield rb.Finding(f"its dataset_info {message}", card)


class EmptyTable(RowFlaw):
    """A Parquet file starts with an empty row group, or the first CSV or JSON file has no rows."""

    name = "empty-table"
    hint = "remove it"

    def check(self, release: MeasuredSubset) -> Findings:
        for file in release.empty_at_start:
            yield rb.Finding("has no rows, but comes first, so datasets finds no columns", file)
        yield from super().check(release)


class EmptySplit(TableRule):
    """A split has no rows."""

    name = "empty-split"

    def check(self, release: MeasuredSubset) -> Findings:
        for split in release.splits:
            if not (split.rows and split.types):
                yield rb.Finding(f"split {split.name} has no rows, which datasets cannot load")


class MissingColumn(TableRule):
    """A Parquet or CSV file lacks a column, which then loads as null."""

    name = "missing-column"
    severity = "warning"

    def check(self, release: MeasuredSubset) -> Findings:
        for file, counts in release.counts.items():
            # A row of JSON may well leave a field out.
            columns = release.columns if counts["rows"] and own_format(file.name) != "JSON" else None
            if columns and (lacking := listing(name for name in columns["types"] if name not in counts["types"])):
                yield rb.Finding(f"lacks columns of {columns['file']}, which load as null: {lacking}", file)


class ShortRow(RowFlaw):
    """A CSV row has fewer cells than the header."""

    name = "short-row"
    severity = "warning"


class Delimiter(RowFlaw):
    """A CSV file loads as one column, though its header has a semicolon, a tab or a bar."""

    name = "delimiter"
    severity = "warning"


class NoSplit(TableRule):
    """A table is in no split, so `datasets` leaves it out."""

    name = "no-split"
    severity = "warning"
    hint = "rename or exclude it, or name it in the card's configs"

    def check(self, release: MeasuredSubset) -> Findings:
        return (rb.Finding("is in no split, so datasets leaves it out", file) for file in release.layout.unused)

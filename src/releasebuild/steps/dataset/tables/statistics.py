"""The work of `table-stats`: measure every table, check the whole, and write the statistics."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import releasebuild.api as rb
from releasebuild.api.wording import columns, counted, some, suggest
from releasebuild.checks.catalogue import rules_in
from releasebuild.checks.gate import Gate, find
from releasebuild.checks.tables import loading
from releasebuild.checks.tables.labels import checked_names
from releasebuild.conventions.data_files import ROW_FORMATS, own_format
from releasebuild.conventions.repository import Repository
from releasebuild.data.splits.categories import category_table
from releasebuild.data.splits.checks import check_counts, load_allowed
from releasebuild.data.tables import repeats
from releasebuild.data.tables.layout import find_subsets
from releasebuild.data.tables.statistics import measure_subset
from releasebuild.formats.text.labels import in_order
from releasebuild.steps.dataset.tables.learning import dataset_of, learn_from_data

_SHOWN_LINES = 12
_OPTIONS = ("splits", "category", "disjoint", "unique", "allow_shared")
"""Those that matter while the rows are read."""


def write_statistics(gate: Gate, ctx: rb.Context) -> None:
    repository = dataset_of(ctx)
    tables = [file for file in ctx.inputs if own_format(file.name) in ROW_FORMATS]
    found, splits, categories = learn_from_data(ctx, repository, tables, _OPTIONS, partial(_measure, ctx, repository))
    gate.report(ctx, found)
    if not splits:
        return
    counts = {name: {"shards": split["n_shards"], "samples": split["n_samples"]} for name, split in splits.items()}
    check_counts(ctx, counts, ctx.options.get("expect", {}))
    every = {category for counts in categories.values() for category in counts}
    names = checked_names(gate, ctx, every) if every else {}
    for name, split in splits.items():
        if every:
            split["samples_per_category"] = {
                category: {"n_samples": categories[name][category], "name": names.get(category, "?")}
                for category in sorted(categories[name], key=in_order)
            }
        ctx.info(_summary(name, split, category_table(categories[name], names, "rows") if every else None))
    ctx.output.write_json({"splits": splits})


def _measure(
    ctx: rb.Context, repository: Repository
) -> tuple[Sequence[Any], dict[str, Any], dict[str, Mapping[str, int]]]:
    """The findings, and by split the totals and the rows of each category. There are no splits if a file is bad."""
    allowed = load_allowed(ctx.options.get("allow_shared"))
    layouts = find_subsets(ctx, repository)
    ctx.progress(total=sum(file.size for layout in layouts for file in layout.files))
    subsets = [measure_subset(ctx, layout) for layout in layouts]
    found = [each for subset in subsets for each in find(rules_in(loading), subset)]
    if not all(subset.splits for subset in subsets):
        return found, {}, {}
    for subset in subsets:
        for key in ctx.options["unique"]:
            repeats.check_unique(ctx, subset.splits, key)
        if len(subset.splits) > 1 or all(len(other.splits) == 1 for other in subsets):
            for key in ctx.options["disjoint"]:
                repeats.check_disjoint(ctx, subset.splits, key, allowed)
    splits = [split for subset in subsets for split in subset.splits]
    if (column := ctx.options.get("category")) and not any(split.categories for split in splits):
        hint = None if column in splits[0].types else suggest(column, splits[0].types, "the columns are")
        ctx.check(False, f"no row has a value of {column}, which category names", hint=hint)
    return found, {split.name: split.describe() for split in splits}, {split.name: split.categories for split in splits}


def _summary(name: str, split: Mapping[str, Any], table: list[list[str]] | None) -> str:
    """The totals, then the table of categories, or else one of the columns."""
    totals = counted(split["n_shards"], "file"), counted(split["n_samples"], "row"), rb.format_size(split["bytes"])
    table = table or [
        ["column", "type", "nulls"],
        *([column, facts["type"][:40], f"{facts['nulls']:,}"] for column, facts in split["columns"].items()),
    ]
    lines = some(columns(table, numbers_from=len(table[0]) - 1), _SHOWN_LINES)
    return "\n  ".join([f"{name}: {', '.join(totals)}", *lines])

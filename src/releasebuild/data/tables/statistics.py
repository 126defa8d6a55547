"""The work of `table-stats`: measure every table, check the whole, and report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing, suggest
from releasebuild.checks.findings import report
from releasebuild.conventions.data_files import own_format
from releasebuild.conventions.features import by_name, card_features, type_names
from releasebuild.data.splits.categories import name_categories
from releasebuild.data.splits.checks import check_counts, load_allowed
from releasebuild.data.tables import repeats, rules
from releasebuild.data.tables.casts import arrow_type, is_known
from releasebuild.data.tables.columns import Columns, encode_schema
from releasebuild.data.tables.json_batches import Place
from releasebuild.data.tables.layout import Subset, find_subsets
from releasebuild.data.tables.measure import Request, first_columns, measure_table
from releasebuild.data.tables.reading import Table
from releasebuild.data.tables.split import Split
from releasebuild.formats.findings import Finding

_KNOWN_TYPES = "write one such as string, int64, float32, bool or image"
_FOLLOWED = ("config_name", "data_dir", "data_files", "default", "delimiter", "description", "field", "sep", "version")


def write_statistics(ctx: rb.Context) -> None:
    options = ctx.options
    allowed = load_allowed(options.get("allow_shared"))
    subsets = find_subsets(ctx)
    ctx.progress(total=sum(file.size for subset in subsets for file in subset.files))
    measured = [_measure(ctx, subset) for subset in subsets]
    if not all(measured):
        return  # totals without the bad files would only raise false alarms
    for together in measured:
        for key in options["unique"]:
            repeats.check_unique(ctx, together, key)
        for key in options["disjoint"] if len(together) > 1 or all(len(other) == 1 for other in measured) else ():
            repeats.check_disjoint(ctx, together, key, allowed)
    splits = [split for together in measured for split in together]
    empty = (f"split {s.name} has no rows, which datasets cannot load" for s in splits if not (s.rows and s.types))
    report(ctx, (rules.EMPTY_SPLIT(message) for message in empty), ignore=options["ignore"])
    counts = {split.name: {"shards": len(split.tables), "samples": split.rows} for split in splits}
    check_counts(ctx, counts, options.get("expect", {}))
    labels = _labels(ctx, splits, options["category"]) if "category" in options else None
    for split in splits:
        ctx.info(split.summary(labels))
    ctx.output.write_json({"splits": {split.name: split.describe(labels) for split in splits}})


def _measure(ctx: rb.Context, subset: Subset) -> list[Split]:
    """Its splits, or none if a file cannot be read."""
    columns = _columns(ctx, subset)
    free, types = (columns["free"], columns["types"]) if columns else ([], {})
    if unknown := [str(name) for name in subset.settings if name not in _FOLLOWED]:
        ctx.info(f"the card sets {listing(unknown)}, so columns and types are not compared")
        columns = None
    keys = list(dict.fromkeys([*ctx.options["disjoint"], *ctx.options["unique"]]))
    splits = {name: Split(name, dict(types)) for name in subset.splits}
    tables = [
        (name, _table(file, subset.settings, free, starts_split=not number))
        for name, files in subset.splits.items()
        for number, file in enumerate(files)
    ]
    category, first_split = ctx.options.get("category"), next(iter(splits))
    requests = [
        Request(table=table, columns=columns, in_first_split=name == first_split, category=category, keys=keys)
        for name, table in tables
    ]
    all_read = True
    for (name, table), measurement in zip(tables, ctx.map(measure_table, requests), strict=True):
        if measurement is None:
            all_read = False
            continue
        report(ctx, map(Finding._make, measurement["findings"]), table["file"], ignore=ctx.options["ignore"])
        splits[name].add(table, measurement)
    if not all_read:
        return []
    rows = {name.rpartition("/")[2]: split.rows for name, split in splits.items()}
    stale = (rules.STALE_CARD(f"its dataset_info {message}") for message in stale_counts(subset.info, rows))
    report(ctx, stale, subset.card, ignore=ctx.options["ignore"])
    return list(splits.values())


def _columns(ctx: rb.Context, subset: Subset) -> Columns | None:
    """As the card states them, or else as the first rows have them."""
    features = card_features(subset.info.get("features"))
    stated = {name: arrow_type(feature) for name, feature in features.items()}
    first = None
    for file in subset.files:
        [first] = ctx.map(first_columns, [_table(file, subset.settings, None, starts_split=True)])
        if first and first["types"]:
            break
        if first and not stated and file is not subset.files[-1]:
            message = "has no rows, but comes first, so datasets finds no columns"
            report(ctx, [rules.EMPTY_TABLE(message)], file, ignore=ctx.options["ignore"])
    if not (stated and subset.card):
        return first
    found = first["types"] if first else {}
    types = {name: found.get(name, "null") if kind is None else str(kind) for name, kind in stated.items()}
    schema = pa.schema({name: kind for name, kind in stated.items() if kind is not None})
    unknown = (
        rules.UNSUPPORTED_TYPE(f"its features have the type {word}, which datasets does not know", hint=_KNOWN_TYPES)
        for word in type_names({"struct": features})
        if not is_known(word)
    )
    report(ctx, unknown, subset.card, ignore=ctx.options["ignore"])
    return Columns(
        file=subset.card.name,
        stated=True,
        types=types,
        schema=encode_schema(schema),
        features=features,
        classes=first["classes"] if first else {},
        free=[[name] for name, feature in features.items() if feature == "json"],
        read_whole=False,
    )


def _table(file: rb.InputFile, settings: Mapping[str, Any], free: list[Place] | None, *, starts_split: bool) -> Table:
    kind = own_format(file.name) or ""
    delimiter = settings.get("delimiter") or settings.get("sep") or ("\t" if kind == "TSV" else ",")
    delimiter = "\t" if delimiter == r"\t" else delimiter
    if not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '"\r\n':
        raise rb.StepError(
            f"cannot be split at {delimiter!r}, which the card sets: that is not one character", file=file
        )
    field = str(settings.get("field") or "") or None
    return Table(file=file, format=kind, delimiter=delimiter, field=field, starts_split=starts_split, free=free)


def _labels(ctx: rb.Context, splits: Sequence[Split], column: str) -> dict[str, str]:
    categories = {category for split in splits for category in split.categories}
    hint = None if column in splits[0].types else suggest(column, splits[0].types, "the columns are")
    found = ctx.check(categories, f"no row has a value of {column}, which category names", hint=hint)
    return name_categories(ctx, categories) if found else {}


def stale_counts(info: Mapping[str, Any], rows: Mapping[str, int]) -> Iterator[str]:
    """How the stated splits differ from those that have these numbers of rows."""
    stated = {name: split.get("num_examples", 0) for name, split in by_name(info.get("splits")).items()}
    if stated and stated.keys() != rows.keys():
        yield f"states the splits {listing(stated)}, but the files make {listing(rows)}"
    for name, count in stated.items():
        if rows.get(name, count) != count:
            yield f"states num_examples: {count} for the split {name}, which has {counted(rows[name], 'row')}"

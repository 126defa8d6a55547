"""The spec for a dataset, released where it lies: statistics, a card, the gates, and checksums."""

import json
import posixpath
from collections.abc import Collection, Mapping, Sequence, Set
from itertools import chain

from releasebuild.api.wording import listing
from releasebuild.conventions.cards import CARD
from releasebuild.conventions.data_files import MEDIA, ROW_FORMATS, find_configs, holds_rows, own_format
from releasebuild.conventions.media_tables import names_no_files
from releasebuild.conventions.splits import hub_name, split_word
from releasebuild.data.shards.statistics.dataset_info import info_files
from releasebuild.scaffold import loaders, sections
from releasebuild.scaffold.dataset import media, shards
from releasebuild.scaffold.dataset.layout import Dataset, is_media_table, meant_splits
from releasebuild.scaffold.dataset.tables import class_column, find_subsets
from releasebuild.scaffold.draft import Draft, Value, entry
from releasebuild.scaffold.globs import globs, suffix_of
from releasebuild.scaffold.model.candidates import Candidate
from releasebuild.scaffold.tree import FileTree, is_within, summarise_paths

_STATS = "stats.json"
_OUT_OF_SIGHT = "__release__"
"""`datasets` looks into no folder whose name starts with two underscores."""
_MOST_BYTES_COPIED = 10**9
"""A larger dataset is streamed, since loading it takes room for a copy."""

Splits = Mapping[str, Sequence[str]]


def add_dataset(draft: Draft, top: FileTree, data: Dataset, models: Sequence[Candidate]) -> None:
    top.require_readable(lambda path: suffix_of(path) == suffix_of(data.files[0]))
    writes_card = not top.having([CARD])
    template = sections.card_template(draft, top, "dataset") if writes_card else None
    packing = media.plan_packing(top, data) if data.kind == "media" else None
    if isinstance(packing, media.Packing):
        folder = f"{top.free_path('dist')}/dataset"
        media.add_packing(draft, top, packing, folder, template)
        inputs, is_loadable = [folder], True
    else:
        if packing:
            draft.warn(f"the files are released unchanged, and not packed, since {packing}")
        folder, inputs = ".", ["@dataset"]
        is_loadable = _add_in_place(draft, top, data, models, template)
    obstacle = "" if is_loadable else "It cannot do so yet: see the CHECK above."
    streaming = {"streaming": True} if data.size > _MOST_BYTES_COPIED else {}
    loaders.add_load_check(draft, ["datasets"], obstacle, inputs=inputs, **streaming)
    sections.add_audit(draft, inputs, top.files, writes_card=writes_card, at_top=folder == ".")
    sums = top.free_path("SHA256SUMS") if folder == "." else f"{folder}/SHA256SUMS"
    if posixpath.basename(sums) != "SHA256SUMS":
        draft.warn(f"there is a SHA256SUMS already. Delete it and give that name to {sums}, which `publish` needs.")
    sections.add_ending(draft, inputs, folder, sums=sums, hub="hf://datasets/")


def _add_in_place(
    draft: Draft, top: FileTree, data: Dataset, models: Sequence[Candidate], template: str | None
) -> bool:
    """Returns False if `datasets` cannot load the files, whatever the card says."""
    left_out = [*sections.forbidden(top), *(path for model in models for path in model.paths if path in top.files)]
    released = sections.add_files(draft, "dataset", top, left_out)
    if data.kind == "tables" and not data.declared and (subsets := find_subsets(top, data.files)):
        _warn_of_other_files(draft, released, {*data.files})
        _add_subsets(draft, top, subsets, template)
        return True
    splits = meant_splits(data.files, keep_others=data.kind == "shards" or own_format(data.files[0]) == "Parquet")
    if data.kind == "media":
        splits = _with_their_tables(splits, released)
    is_declared = any(not set(data.files).isdisjoint(chain(*config.splits.values())) for config in data.declared)
    files = {*data.files} if is_declared else set(chain(*splits.values()))
    _warn_of_other_files(draft, released, files)

    # The loader sees all that is in the folder, also what is left out.
    present = [*top.files, *draft.templates]
    stats = top.free_path(_STATS)
    if not (template or data.declared) and _loaded([*present, stats]) != _loaded(present) == splits:
        stats = f"{top.free_path(_OUT_OF_SIGHT)}/{_STATS}"
    present.append(stats)
    paths = {split: globs(found, present) for split, found in splits.items()}
    names = {split: _own_name(split, found) if data.kind == "shards" else split for split, found in splits.items()}
    own_paths = {names[split]: patterns for split, patterns in paths.items()}
    last = unloadable = None
    if data.kind == "shards":
        if last := shards.add_shards(draft, released, own_paths, present, data.files, stats):
            own_paths[last] = own_paths.pop(last)
            paths = dict(sorted(paths.items(), key=lambda item: names[item[0]] == last))
        # Where the card has configs, the audit judges them.
        if not data.declared and (unloadable := shards.why_unloadable(top, [splits[split] for split in paths])):
            draft.warn(unloadable)
    elif data.kind == "tables":
        category = class_column(top, splits) if template else None
        _add_tables(draft, globs(files, present, wide=True), None if is_declared else paths, stats, category)
    if data.kind != "shards":
        _add_data_check(draft, released, files, None if is_declared else paths)
    if template:
        values: dict[str, Value] = {"configs": False} if unloadable else {"paths": own_paths}
        if hub_names := {own: split for split, own in names.items() if own != split}:
            values["hub_names"] = hub_names
        sections.add_card(draft, template, values, **_counted(draft, data, present, stats), output=CARD)
    elif not (data.declared or unloadable) and (last or _loaded([*present, top.spec]) != splits):
        _ask_for_configs(draft, {"default": paths})
    return not unloadable


def _add_data_check(draft: Draft, released: FileTree, files: Set[str], splits: Splits | None) -> None:
    """It gets all files, since rows may name any. Beside the splits' tables, a table in no split would be an error."""
    sections.add_data_check(draft, inputs=["@dataset"])
    if splits is not None:
        tables = {name for name, file in released.files.items() if own_format(name) in ROW_FORMATS and holds_rows(file)}
        others = globs(tables - files, released.files) if tables & files and tables - files else []
        draft.set(exclude=[f"/{name}" for name in (CARD, *others)], splits=shards.anchored(splits))


def _counted(draft: Draft, data: Dataset, present: Collection[str], stats: str) -> dict[str, Value]:
    """Where the card gets its counts. Loose files have no statistics, so it counts them itself."""
    if data.kind != "media":
        return {"data": {"stats": stats}}
    include = globs([path for path in data.files if own_format(path) in MEDIA], present)
    draft.table("inputs.media", root=".", include=list(map(entry, include)))
    return {"inputs": ["@media"]}


def _warn_of_other_files(draft: Draft, released: FileTree, files: Set[str]) -> None:
    infos = (file.name for file in info_files(list(released.files.values())))
    if around := released.files.keys() - files - {*sections.documents(released.files), *infos}:
        draft.warn(f"released with the data, unless you exclude them: {listing(summarise_paths(around, files))}")


def _add_subsets(draft: Draft, top: FileTree, subsets: Mapping[str, Sequence[str]], template: str | None) -> None:
    """Each has its own gate and statistics, and is a config in the card."""
    draft.warn(f"the folders differ in their columns, so each is a config of its own: {listing(subsets)}")
    configs, stats = {}, {}
    for name, files in subsets.items():
        splits = meant_splits(files, keep_others=True)
        configs[name] = {split: globs(found, top.files) for split, found in splits.items()}
        stats[f"stats-{name}"] = output = top.free_path(f"stats-{name}.json")
        category = class_column(top, splits) if template else None
        _add_tables(draft, globs(files, top.files, wide=True), configs[name], output, category, f"-{name}")
        sections.add_data_check(draft, f"-{name}", inputs=[f"@tables-{name}"], splits=shards.anchored(configs[name]))
    if template:
        sections.add_card(draft, template, {"subsets": configs}, data=stats, output=CARD)
    else:
        _ask_for_configs(draft, configs)


def _add_tables(
    draft: Draft, include: Sequence[str], splits: Splits | None, output: str, category: str | None, suffix: str = ""
) -> None:
    """Without `splits`, they are those of the card."""
    include = [*map(entry, include), *([] if splits else [CARD])]
    draft.table(f"inputs.tables{suffix}", root=".", include=include)
    comment = "Counts the rows, and fails unless the files load together."
    draft.table(f"steps.stats{suffix}", comment, uses="table-stats", inputs=[f"@tables{suffix}"])
    draft.set_given(splits=shards.anchored(splits or {}), category=category, output=output)


def _with_their_tables(splits: Splits, released: FileTree) -> dict[str, list[str]]:
    """The loader reads media files by the `metadata` table that lies above them, and fails on one that names none."""
    tables = {
        posixpath.dirname(name): name
        for name, file in released.files.items()
        if is_media_table(name) and not names_no_files(file)
    }
    return {
        split: sorted(
            [path for path in paths if own_format(path) in MEDIA]
            + [table for folder, table in tables.items() if any(is_within(path, folder) for path in paths)]
        )
        for split, paths in splits.items()
    }


def _own_name(split: str, paths: Collection[str]) -> str:
    """What the files call a split, such as `val` for the Hub's `validation`."""
    words = {word for path in paths if (word := split_word(path))}
    return words.pop() if len(words) == 1 and hub_name(min(words)) == split else split


def _loaded(paths: Collection[str]) -> Splits:
    """What `load_dataset` reads where the card has no `configs`."""
    return {split: sorted(found) for split, found in find_configs(paths)[0].splits.items()}


def _ask_for_configs(draft: Draft, configs: Mapping[str, Splits]) -> None:
    lines = ["configs:"]
    for name, paths in configs.items():
        lines += [f"- config_name: {name if name == 'default' else json.dumps(name)}", "  data_files:"]
        for split, patterns in paths.items():
            lines += [f"  - split: {json.dumps(split)}", f"    path: {json.dumps(patterns, ensure_ascii=False)}"]
    message = f"`datasets.load_dataset` will miss splits or columns. Add this to the front matter of {CARD}:"
    draft.warn(message, lines)

"""Which inputs are tables, and in which configs and splits they load."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.conventions.data_files import ROW_FORMATS, Config, find_configs, holds_rows, is_data, own_format
from releasebuild.conventions.repository import Repository
from releasebuild.conventions.splits import SPLIT_WORDS, hub_name
from releasebuild.data.splits.assignment import by_pattern, card_configs


class Subset(NamedTuple):
    """Splits that load together, and so share their columns."""

    splits: dict[str, list[rb.InputFile]]
    """In the loader's order."""
    settings: Mapping[str, Any]
    """Its entry in the card's `configs`."""
    info: Mapping[str, Any]
    """Its entry in the card's `dataset_info`."""
    card: rb.InputFile | None
    unused: Sequence[rb.InputFile] = ()
    """Tables of the same format that are in no split."""

    @property
    def files(self) -> list[rb.InputFile]:
        return [file for files in self.splits.values() for file in files]


def find_subsets(ctx: rb.Context, repository: Repository) -> list[Subset]:
    info = repository.info("default")
    if "splits" in ctx.options:
        splits = by_pattern([(file, path) for path, file in _tables(ctx, repository).items()], ctx.options["splits"])
        subsets = [Subset(splits, {}, {"features": info.get("features")}, repository.card)]
    elif configs := card_configs(repository):
        subsets = _declared(repository, configs)
    else:
        subsets = [_by_names(repository, _tables(ctx, repository))]
    for subset in subsets:
        examples = {own_format(file.name): file.spelled for file in reversed(subset.files)}
        if len(examples) > 1:
            raise rb.StepError(
                f"datasets cannot load files of different formats together: {listing(sorted(examples.values()))}",
                hint="convert some, or exclude those that are not data",
            )
    used = {repository.card, *(file for subset in subsets for file in subset.files)}
    if left_out := [file.spelled for file in ctx.inputs if file not in used]:
        ctx.info(f"left out: {listing(left_out)}")
    return subsets


def _tables(ctx: rb.Context, repository: Repository) -> dict[str, rb.InputFile]:
    """A JSON document, such as statistics, is a table only where nothing else is."""
    named = {path: file for path, file in repository.files.items() if own_format(path) in ROW_FORMATS}
    if not named:
        raise rb.StepError(
            f"no table among the inputs: {listing(file.spelled for file in ctx.inputs)}",
            hint="a table's name ends in .parquet, .jsonl, .json, .csv or .tsv, and perhaps .gz, .zst, .xz or .bz2",
        )
    return {path: file for path, file in named.items() if holds_rows(file) or not is_data(path)} or named


def _by_names(repository: Repository, tables: Mapping[str, rb.InputFile]) -> Subset:
    # The inputs may start inside the dataset, and the name of their folder still counts.
    folders = {os.path.dirname(os.path.normpath(file.location)) for file in tables.values()}
    folder = os.path.basename(folders.pop()) if len(folders) == 1 else ""
    if folder == "data" and all("-of-" in path for path in tables):
        tables = {f"data/{os.path.basename(path)}": file for path, file in tables.items()}
    [config] = find_configs(tables)
    splits = {split: [tables[path] for path in paths] for split, paths in config.splits.items()}
    if not any(splits.values()):
        hint = "it skips hidden files, and suffixes in upper case: rename them, or set splits"
        raise rb.StepError(f"datasets would take none of these for data: {listing(tables)}", hint=hint)
    if list(splits) == ["train"] and hub_name(folder) in SPLIT_WORDS and not any("train" in path for path in tables):
        splits = {hub_name(folder): splits["train"]}
    files = [file for found in splits.values() for file in found]
    used, kind = set(files), own_format(files[0].name)
    unused = [file for path, file in tables.items() if file not in used and own_format(path) == kind]
    return Subset(splits, {}, repository.info("default"), repository.card, unused)


def _declared(repository: Repository, configs: Sequence[Config]) -> list[Subset]:
    subsets = []
    for config in configs:
        if config.unmatched:
            message = f"{listing(config.unmatched)}, in its data_files, matches none of this step's inputs"
            raise rb.StepError(message, file=repository.card)
        prefix = f"{config.name}/" if len(configs) > 1 else ""
        splits = {
            prefix + split: [repository.files[p] for p in paths] for split, paths in config.splits.items() if paths
        }
        if any(own_format(file.name) in ROW_FORMATS for files in splits.values() for file in files):
            subsets.append(Subset(splits, config.settings, repository.info(config.name), repository.card))
    if not subsets:
        hint = "set splits, or leave the card out of this step's inputs"
        raise rb.StepError("its data_files name no table", file=repository.card, hint=hint)
    return subsets

"""Where `datasets.load_dataset` would read something else than the data."""

import hashlib
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing
from releasebuild.checks.release.reading import Item, peek
from releasebuild.checks.release.reading.audit import Findings, ReleaseRule
from releasebuild.checks.release.reading.datasets import Dataset
from releasebuild.conventions import media_tables
from releasebuild.conventions.data_files import MEDIA, MEDIA_TABLES, TABLES, Config, find_splits, format_of
from releasebuild.formats.tar.header import BLOCK
from releasebuild.formats.text.credentials import mask_credentials

SAY_WHICH = "name the data files under configs, in the front matter of README.md"
_HUB_SHARD = re.compile(r"data/[^/]*-\d{5}-of-\d{5}[^/]*")


class DataFiles(ReleaseRule):
    """`datasets` cannot use the card's `configs`: they are malformed, or a split or a plain path matches no file.

    It also fails if `dataset_info` describes a config that `configs` lacks, or if a `metadata` table that `configs`
    names has no column `file_name`.
    """

    name = "data-files"

    def check_dataset(self, dataset: Dataset) -> Findings:
        fields = dataset.repository.fields
        if dataset.error:
            yield rb.Finding(f"in its front matter, {dataset.error}", hint=dataset.error.hint)
        # The loader takes the only config that is described for the default, and then does not find it.
        match fields.get("dataset_info") if dataset.formats and not fields.get("configs") else None:
            case {"config_name": name} | [{"config_name": name}] if name != "default":
                message = f"its dataset_info is for the config {name}, but it has no configs, so it does not load"
                yield rb.Finding(message, hint=SAY_WHICH)

    def check_config(self, ctx: rb.Context, dataset: Dataset, config: Config) -> Findings:
        yield from _matching_nothing(config.unmatched, dataset, config)
        yield from _tables_without_names(ctx, dataset, config) if config.settings else ()


class UnusedPattern(ReleaseRule):
    """A pattern in `data_files` matches no file, though another pattern of its split does."""

    name = "unused-pattern"
    severity = "warning"

    def check_config(self, ctx: rb.Context, dataset: Dataset, config: Config) -> Findings:
        return _matching_nothing(config.unused, dataset, config)


class MistakenForData(ReleaseRule):
    """`datasets` would take another file for data, such as `0.tar.index` for a shard or `eval.py` for a test split."""

    name = "mistaken-for-data"
    severity = "warning"

    def check_config(self, ctx: rb.Context, dataset: Dataset, config: Config) -> Findings:
        files, data = dataset.repository.files, dataset.data
        hint = "make the card's data_files narrower" if config.settings.get("data_files") else SAY_WHICH
        formats = {split: format_of(paths) for split, paths in config.splits.items()}
        mistaken = {}
        for split, paths in config.splits.items():
            kind = formats[split]
            if not config.settings:
                # A split that only a script or a note gives its name to has nothing to read, which fails too.
                wrong = [path for path in paths if not _belongs(path, data.get(path), kind, dataset.formats)]
                mistaken[split] = wrong if paths else find_splits(files)[split]
            elif kind not in MEDIA and any(path in data for path in paths):
                # Otherwise the loader picks the media by itself, or JSON documents are the data.
                mistaken[split] = [path for path in paths if not _belongs(path, data.get(path), kind, {kind})]
        for split, wrong in mistaken.items():
            if wrong:
                message = f"datasets.load_dataset would mistake {_it(wrong)} for data of the split {split}"
                yield rb.Finding(message, files[wrong[0]], hint=hint)
        usual = next(filter(None, formats.values()), None)
        for split, kind in formats.items():
            if kind and kind != usual and not any(mistaken.values()):
                message = f"is {kind}, but datasets.load_dataset needs every split in the format of the first, {usual}"
                yield rb.Finding(message, files[config.splits[split][0]])
        if not config.settings:
            yield from _tables_without_names(ctx, dataset, config)
            yield from _taken_for_tasks(dataset)


class LoadedTwice(ReleaseRule):
    """`datasets` would read one file twice, as it does `train/train_a/0.csv`."""

    name = "loaded-twice"
    severity = "warning"
    hint = f"{SAY_WHICH}, each by one pattern"

    def check_config(self, ctx: rb.Context, dataset: Dataset, config: Config) -> Findings:
        # Splits that a card makes overlap, such as `full` and `train`, are meant to.
        for paths in config.splits.values() if config.settings else [_paths(config)]:
            if twice := [path for path, count in Counter(paths).items() if count > 1]:
                splits = " and ".join(split for split, found in config.splits.items() if twice[0] in found)
                message = f"datasets.load_dataset would read {_it(twice)} twice, in {splits}"
                yield rb.Finding(message, dataset.repository.files[twice[0]])


class MissingMedia(ReleaseRule):
    """A row of `metadata.csv` or `metadata.jsonl` has a `file_name` that is not among the inputs."""

    name = "missing-media"
    hint = "add the files, or take their rows out"

    def check_config(self, ctx: rb.Context, dataset: Dataset, config: Config) -> Findings:
        files = dataset.repository.files

        def read(items: Sequence[Item]) -> Iterator[str]:
            for item in items:
                absent = list(media_tables.absent_files(item["file"], item["folder"], files))
                message = f"names {counted(len(absent), 'file')} that the release lacks: {listing(absent)}"
                yield mask_credentials(message) if absent else ""

        if tables := _media_tables(config):
            names = hashlib.sha256(ascii(sorted(files)).encode()).hexdigest()
            items: list[Item] = [{"file": files[p], "folder": posixpath.dirname(p), "names": names} for p in tables]
            messages = zip(ctx.learn("absent_files", items, read), items, strict=True)
            yield from (rb.Finding(message, item["file"]) for message, item in messages if message)


class EqualShards(ReleaseRule):
    """Two shards or tables of a dataset have the same bytes, so their samples count twice."""

    name = "equal-shards"
    severity = "warning"
    hint = "remove it, or write it again"

    def check_config(self, ctx: rb.Context, dataset: Dataset, config: Config) -> Findings:
        if MEDIA & dataset.formats and not config.settings:
            return  # the labels of two images may well be equal
        kinds = (dataset.formats or TABLES) & {*TABLES, "WebDataset"}
        seen: dict[str, rb.InputFile] = {}
        for path in _paths(config) if config.settings else dataset.data:  # two configs may share their files
            file = dataset.repository.files[path]
            is_empty = file.size <= (2 * BLOCK if path.endswith(".tar") else 0)
            if dataset.data.get(path) in kinds and not is_empty and seen.setdefault(ctx.digest(file), file) is not file:
                yield rb.Finding(f"has the same bytes as {seen[ctx.digest(file)].name}", file)


def _paths(config: Config) -> list[str]:
    return [path for paths in config.splits.values() for path in paths]


def _matching_nothing(patterns: Sequence[str], dataset: Dataset, config: Config) -> Findings:
    data = dataset.data
    hint = f"among this step's inputs are {listing(data, 3)}" if data else "this step's inputs hold no data files"
    for pattern in patterns:
        yield rb.Finding(f"{pattern}, in the data_files of the config {config.name}, matches no data file", hint=hint)


def _taken_for_tasks(dataset: Dataset) -> Findings:
    """Unless it finds shards, the loader takes `instruction.md` for an agent's task. A real task has a `task.toml`."""
    files = dataset.repository.files
    by_base = {posixpath.basename(path): file for path, file in files.items()}
    task = by_base.get("instruction.md")
    if task and "task.toml" not in by_base and not any(map(_HUB_SHARD.fullmatch, files)):
        yield rb.Finding("datasets.load_dataset would take it for the only data", task, hint=SAY_WHICH)


def _it(paths: Sequence[str]) -> str:
    return f"it, and {len(paths) - 1:,} more like it," if len(paths) > 1 else "it"


def _belongs(path: str, own: str | None, read_as: str | None, meant: Collection[str | None]) -> bool:
    if own == "ZIP":
        return read_as not in ("Parquet", "WebDataset")
    return read_as in meant and (own == read_as or (read_as in MEDIA and path.endswith(MEDIA_TABLES)))


def _media_tables(config: Config) -> list[str]:
    splits = (paths for paths in config.splits.values() if format_of(paths) in MEDIA)
    return [path for paths in splits for path in paths if posixpath.basename(path) in media_tables.TABLE_NAMES]


def _tables_without_names(ctx: rb.Context, dataset: Dataset, config: Config) -> Findings:
    tables = (dataset.repository.files[path] for path in _media_tables(config))
    for table, lacks_column in peek(ctx, media_tables.names_no_files, tables).items():
        if lacks_column:
            hint = "give that name to the column of paths, or leave the table out of the card's configs"
            yield rb.Finding("has no column file_name, so datasets cannot load the files", table, hint=hint)

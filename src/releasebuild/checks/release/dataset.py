"""Where `datasets.load_dataset` would read something else than the data."""

import posixpath
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.checks.release import media, rules, samples
from releasebuild.checks.release.repository import SHARD_NAME, Repository
from releasebuild.conventions.data_files import (
    MEDIA,
    MEDIA_TABLES,
    TABLES,
    Config,
    find_splits,
    format_of,
    own_format,
)
from releasebuild.formats.errors import FormatError
from releasebuild.formats.findings import Finding
from releasebuild.formats.tar.header import BLOCK
from releasebuild.formats.tar.suffixes import tar_suffix

_DATASET_FIELDS = ("configs", "dataset_info", "size_categories", "task_categories")
_MODEL_FILES = (
    *(".safetensors", ".gguf", ".onnx", "model.bin", ".pt", ".pth", ".ckpt", ".keras", ".msgpack", ".tflite"),
    *("tokenizer.json", "tokenizer_config.json", "vocab.json"),
)
_LARGE = 1024**2
"""A larger file of an unknown format may be what the release is about."""
_SAY_WHICH = "name the data files under configs, in the front matter of README.md"


def judge_dataset(ctx: rb.Context, repository: Repository, checked: Set[str]) -> Iterator[Finding]:
    """`checked` are the files that `allow` does not exempt, as the spec spells them."""
    files, card = repository.files, repository.card.spelled if repository.card else None
    said_to_be = any(name in repository.fields for name in _DATASET_FIELDS)
    if repository.problem or (not said_to_be and any(path.endswith(_MODEL_FILES) for path in files)):
        return
    try:
        configs = repository.configs()
    except FormatError as error:
        yield rules.DATA_FILES(f"in its front matter, {error}", card, error.hint)
        return
    data = repository.data()
    meant = _meant_formats(data, files, said_to_be)
    if meant and not repository.fields.get("configs"):
        yield from _undeclared(repository.fields.get("dataset_info"), card)
    for config in configs:
        yield from _unmatched(config, card, list(data))
        if meant or config.settings:
            yield from _mistaken(config, files, data, meant)
            yield from _loaded_twice(config, files)
            yield from _missing_media(config, files)
            yield from samples.judge_samples(ctx, repository, config, checked)
            # Two configs may share their files, and the labels of two images may well be equal.
            read = [path for paths in config.splits.values() for path in paths] if config.settings else data
            kinds = set() if MEDIA & meant and not config.settings else (meant or TABLES) & {*TABLES, "WebDataset"}
            yield from _equal({path: files[path] for path in read if data.get(path) in kinds}, ctx.digest)


def _undeclared(info: object, card: str | None) -> Iterator[Finding]:
    """The loader takes the only config that is described for the default, and then does not find it."""
    match info:
        case {"config_name": name} | [{"config_name": name}] if name != "default":
            message = f"its dataset_info is for the config {name}, but it has no configs, so datasets cannot load it"
            yield rules.DATA_FILES(message, card, _SAY_WHICH)


def _unmatched(config: Config, card: str | None, data: Sequence[str]) -> Iterator[Finding]:
    hint = f"among this step's inputs are {listing(data, 3)}" if data else "this step's inputs hold no data files"
    for rule, patterns in ((rules.DATA_FILES, config.unmatched), (rules.UNUSED_PATTERN, config.unused)):
        for pattern in patterns:
            yield rule(f"{pattern}, in the data_files of the config {config.name}, matches no data file", card, hint)


def _meant_formats(data: Mapping[str, str], files: Mapping[str, rb.InputFile], said_to_be: bool) -> set[str]:
    """The formats that may be the dataset's own. None, if nothing shows that this is a dataset."""
    if any(kind == "WebDataset" and SHARD_NAME.search(path) for path, kind in data.items()):
        return {"WebDataset"}
    sizes: Counter[str] = Counter()
    for path, file in files.items():
        if kind := data.get(path) or tar_suffix(path):
            sizes[kind] += file.size
        elif file.size > _LARGE and not said_to_be and own_format(path) is None:
            sizes["unknown"] += file.size
    largest = max(sizes, key=sizes.__getitem__, default=None)
    if largest is None or not (said_to_be or largest in TABLES or (largest in MEDIA and TABLES & sizes.keys())):
        return set()
    return {largest, "Parquet", "Arrow", *(TABLES if largest in MEDIA else ())}


def _mistaken(
    config: Config, files: Mapping[str, rb.InputFile], data: Mapping[str, str], meant: set[str]
) -> Iterator[Finding]:
    hint = "make the card's data_files narrower" if config.settings.get("data_files") else _SAY_WHICH
    formats = {split: format_of(paths) for split, paths in config.splits.items()}
    strangers = {}
    for split, paths in config.splits.items():
        kind = formats[split]
        if not config.settings:
            # A split that a script or a note founds has nothing to read, which fails too.
            wrong = [path for path in paths if not _belongs(path, data.get(path), kind, meant)]
            strangers[split] = wrong if paths else find_splits(files)[split]
        elif kind not in MEDIA and any(path in data for path in paths):
            # Otherwise the loader picks the media by itself, or JSON documents are the data.
            strangers[split] = [path for path in paths if not _belongs(path, data.get(path), kind, {kind})]
    for split, wrong in strangers.items():
        if wrong:
            message = f"datasets.load_dataset would mistake {_it(wrong)} for data of the split {split}"
            yield rules.MISTAKEN_FOR_DATA(message, files[wrong[0]].spelled, hint)
    usual = next(filter(None, formats.values()), None)
    for split, kind in formats.items():
        if kind and kind != usual and not any(strangers.values()):
            message = f"is {kind}, but datasets.load_dataset needs every split in the format of the first, {usual}"
            yield rules.MISTAKEN_FOR_DATA(message, files[config.splits[split][0]].spelled)


def _it(paths: Sequence[str]) -> str:
    return f"it, and {len(paths) - 1:,} more like it," if len(paths) > 1 else "it"


def _belongs(path: str, own: str | None, read_as: str | None, meant: Collection[str | None]) -> bool:
    if own == "ZIP":
        return read_as not in ("Parquet", "WebDataset")
    return read_as in meant and (own == read_as or (read_as in MEDIA and path.endswith(MEDIA_TABLES)))


def _loaded_twice(config: Config, files: Mapping[str, rb.InputFile]) -> Iterator[Finding]:
    """Splits that a card makes overlap, such as `all` and `train`, are meant to."""
    groups = config.splits.values() if config.settings else [[p for paths in config.splits.values() for p in paths]]
    for paths in groups:
        if twice := [path for path, count in Counter(paths).items() if count > 1]:
            splits = " and ".join(split for split, found in config.splits.items() if twice[0] in found)
            message = f"datasets.load_dataset would read {_it(twice)} twice, in {splits}"
            yield rules.LOADED_TWICE(message, files[twice[0]].spelled, _SAY_WHICH + ", each by one pattern")


def _missing_media(config: Config, files: Mapping[str, rb.InputFile]) -> Iterator[Finding]:
    for paths in config.splits.values():
        tables = [path for path in paths if posixpath.basename(path) in media.TABLE_NAMES]
        for table in tables if tables and format_of(paths) in MEDIA else ():
            if media.names_no_files(files[table]):
                rule = rules.DATA_FILES if config.settings else rules.MISTAKEN_FOR_DATA
                hint = "give the column of the files' paths that name, or leave the table out of the card's configs"
                yield rule("has no column file_name, so datasets cannot load the files", files[table].spelled, hint)
            yield from media.missing_media(table, files)


def _equal(shards: Mapping[str, rb.InputFile], digest: Callable[[rb.InputFile], str]) -> Iterator[Finding]:
    seen: dict[str, rb.InputFile] = {}
    for path, file in shards.items():
        is_empty = file.size <= (2 * BLOCK if path.endswith(".tar") else 0)
        if not is_empty and (first := seen.setdefault(digest(file), file)) is not file:
            yield rules.EQUAL_SHARDS(f"has the same bytes as {first.name}", file.spelled)

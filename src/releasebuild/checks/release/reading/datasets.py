"""Which repositories are datasets, and what `datasets.load_dataset` would read in them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import releasebuild.api as rb
from releasebuild.checks.release.reading import Item, learn, peek
from releasebuild.conventions.cards import DATASET_FIELDS
from releasebuild.conventions.data_files import MEDIA, TABLES, Config, format_of, holds_rows, own_format
from releasebuild.conventions.repository import SHARD_NAME, Repository
from releasebuild.conventions.sample_features import Feature, UnloadableError, feature_of_shard, stated_feature
from releasebuild.formats.errors import FormatError
from releasebuild.formats.tar.scanner import Scanner
from releasebuild.formats.tar.suffixes import tar_suffix
from releasebuild.formats.text.credentials import mask_credentials

_MODEL_FILES = (
    *(".safetensors", ".gguf", ".onnx", "model.bin", ".pt", ".pth", ".ckpt", ".keras", ".msgpack", ".tflite"),
    *("tokenizer.json", "tokenizer_config.json", "vocab.json"),
)
_LARGE = 1024**2
"""A larger file of an unknown format may be what the release is about."""


class Shards(NamedTuple):
    """The tar shards of one config. Only a `declared` config, which the card names, promises that they load."""

    files: Sequence[rb.InputFile]
    declared: bool
    feature: Feature
    """The types of the samples: from the card, or else from the shard `first`."""
    first: rb.InputFile
    error: str | None = None
    """Why `first` gives no types."""


class Dataset(NamedTuple):
    repository: Repository
    data: Mapping[str, str] = {}
    """The format of each file that holds data."""
    formats: frozenset[str] = frozenset()
    """Those that may be the dataset's own. It is empty if nothing shows that this is a dataset."""
    configs: Sequence[Config] = ()
    shards: Sequence[Shards] = ()
    error: FormatError | None = None
    """Why the loader refuses the card's `configs`."""


def find_datasets(ctx: rb.Context, repositories: Sequence[Repository]) -> list[Dataset]:
    return [
        _dataset(ctx, each)
        for each in repositories
        if not each.problem and (_says_dataset(each) or not any(path.endswith(_MODEL_FILES) for path in each.files))
    ]


def _says_dataset(repository: Repository) -> bool:
    return any(name in repository.fields for name in DATASET_FIELDS)


def _dataset(ctx: rb.Context, repository: Repository) -> Dataset:
    try:
        configs = repository.configs()
    except FormatError as error:
        return Dataset(repository, error=error)
    json_files = {file: path for path, file in repository.files.items() if path.endswith(".json")}
    has_rows = peek(ctx, holds_rows, json_files)
    data = repository.data({path for file, path in json_files.items() if not has_rows[file]})
    formats = _own_formats(data, repository)
    configs = [config for config in configs if formats or config.settings]
    shards = [each for config in configs for each in _shards(ctx, repository, config)]
    return Dataset(repository, data, formats, configs, shards)


def _own_formats(data: Mapping[str, str], repository: Repository) -> frozenset[str]:
    if any(kind == "WebDataset" and SHARD_NAME.search(path) for path, kind in data.items()):
        return frozenset({"WebDataset"})
    said_to_be = _says_dataset(repository)
    sizes: Counter[str] = Counter()
    for path, file in repository.files.items():
        if kind := data.get(path) or tar_suffix(path):
            sizes[kind] += file.size
        elif file.size > _LARGE and not said_to_be and own_format(path) is None:
            sizes["unknown"] += file.size
    largest = max(sizes, key=sizes.__getitem__, default=None)
    if largest is None or not (said_to_be or largest in TABLES or (largest in MEDIA and TABLES & sizes.keys())):
        return frozenset()
    return frozenset({largest, "Parquet", "Arrow", *(TABLES if largest in MEDIA else ())})


def _shards(ctx: rb.Context, repository: Repository, config: Config) -> Iterator[Shards]:
    """Without front matter, nothing shows that the shards go to the Hub."""
    splits = [[path for path in paths if own_format(path) == "WebDataset"] for paths in config.splits.values()]
    if not (repository.fields and splits and splits[-1]):
        return
    rules = {"unloadable-samples", *(["altered-samples"] if config.settings else [])}
    if rules <= set(ctx.options["ignore"]) or any(format_of(paths) != "WebDataset" for paths in config.splits.values()):
        return
    files, first = [repository.files[path] for paths in splits for path in paths], repository.files[splits[-1][0]]
    stated = config.settings.get("features") or repository.info(config.name).get("features")
    feature, error = (stated_feature(stated), None) if stated else learn(ctx, first_samples, [{"file": first}])[0]
    yield Shards(files, bool(config.settings), feature, first, error)


def first_samples(task: rb.Task, item: Item) -> tuple[Any, str | None]:
    """Their types, or why they have none. Damage is another rule's matter."""
    try:
        with suppress(FormatError, RecursionError), item["file"].open() as stream:
            return feature_of_shard(Scanner(stream)), None
    except UnloadableError as error:
        return None, mask_credentials(str(error))
    return None, None

"""Names and descriptions of configs and splits that `datasets.load_dataset` refuses."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec

import releasebuild.api as rb
from releasebuild.checks.release.dataset import ConfigRule
from releasebuild.checks.release.reading.audit import Findings
from releasebuild.checks.release.reading.datasets import Dataset
from releasebuild.checks.release.reading.learning import Item, learn
from releasebuild.conventions.data_files import ROW_FORMATS, Config, format_of, own_format

_SPLIT_NAME = re.compile(r"\w+(\.\w+)*")
_NOT_IN_CONFIG_NAME = re.compile(r"[<>:/\\|?*]")
_OLD_INFOS = "dataset_infos.json"
_NO_READING_OPTIONS = {"config_name", "data_files", "data_dir", "default"}


class UnloadableName(ConfigRule):
    """`datasets` refuses the name of a split or a config, or two configs have one name or are both the default.

    A split's name has only letters, digits, `_` and `.`, and is not `all`. A config's name is text without `<>:/\\|?*`.
    """

    name = "unloadable-name"
    since = "0.3"
    hint = "rename it"

    def judge(self, ctx: rb.Context, dataset: Dataset, config: Config) -> Findings:
        card, files = dataset.repository.card, dataset.repository.files
        for split, paths in config.splits.items():
            if paths and (split.lower() == "all" or not _SPLIT_NAME.fullmatch(split)):
                hint = "use only letters, digits and underscores, and not the name all"
                message = f"datasets.load_dataset refuses {split} as the name of a split"
                yield rb.Finding(message, card if config.settings.get("data_files") else files[paths[0]], hint=hint)
        if not isinstance(config.settings.get("config_name", ""), str):
            yield rb.Finding(f"the config_name {config.name} is not text", card, hint="put it in quotes")
        elif match := _NOT_IN_CONFIG_NAME.search(config.name):
            yield rb.Finding(f"the config_name {config.name} has the character {match[0]}", card)
        if config is dataset.configs[0]:
            yield from (rb.Finding(problem, card) for problem in _clashes(dataset.configs))


class MixedFormats(ConfigRule):
    """Two configs have different file formats. `datasets` reads all configs in the format of the first."""

    name = "mixed-formats"
    since = "0.3"
    hint = "convert the files to one format"

    def judge(self, ctx: rb.Context, dataset: Dataset, config: Config) -> Findings:
        first = dataset.configs[0]
        formats = [format_of(path for paths in each.splits.values() for path in paths) for each in (first, config)]
        has_separator = set(formats) == {"CSV", "TSV"} and config.settings.keys() & {"sep", "delimiter"}
        if formats[0] != formats[1] and not (has_separator or {None, "ZIP"} & set(formats)):
            message = f"the config {config.name} is {formats[1]}, but would be read as {formats[0]}, like {first.name}"
            yield rb.Finding(message, dataset.repository.card)


class StaleDatasetInfos(ConfigRule):
    """An old `dataset_infos.json` states other splits or numbers of rows than the data has, so loading fails."""

    name = "stale-dataset-infos"
    since = "0.3"
    hint = "remove it: datasets does not need it"

    def judge(self, ctx: rb.Context, dataset: Dataset, config: Config) -> Findings:
        repository = dataset.repository
        if _OLD_INFOS not in repository.files or repository.info(config.name):  # the card's entry replaces it
            return
        file = repository.files[_OLD_INFOS]
        if not (stated := learn(ctx, stated_rows, [{"file": file}])[0].get(config.name)):
            return
        if stated.keys() != config.splits.keys():
            yield rb.Finding(
                f"states the splits {', '.join(stated)}, but the data has {', '.join(config.splits)}", file
            )
        elif config.settings.keys() <= _NO_READING_OPTIONS:
            for split, paths in config.splits.items():
                counts = learn(ctx, count_rows, [{"file": repository.files[path]} for path in paths])
                if None not in counts and sum(counts) != stated[split]:
                    yield rb.Finding(f"states {stated[split]:,} rows for {split}, which has {sum(counts):,}", file)


def _clashes(configs: Sequence[Config]) -> Iterator[str]:
    for name, count in Counter(config.name for config in configs).items():
        if count > 1:
            yield f"the config_name {name} is used {count} times, so datasets only reads the last"
    defaults = dict.fromkeys(each.name for each in configs if each.name == "default" or each.settings.get("default"))
    if len(defaults) > 1:
        yield f"more than one config is the default: {' and '.join(defaults)}"


def stated_rows(task: rb.Task, item: Item) -> dict[str, dict[str, int]]:
    """By config and split. The loader takes a single entry for the default config, whatever its name."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        infos = json.loads(task.read(item["file"]))
        return {
            name if len(infos) > 1 else "default": {
                split: int(each["num_examples"]) for split, each in (info.get("splits") or {}).items()
            }
            for name, info in infos.items()
        }
    return {}


def count_rows(task: rb.Task, item: Item) -> int | None:
    file = item["file"]
    if own_format(file.name) in ROW_FORMATS and find_spec("pyarrow"):
        from releasebuild.data.rows.reader import read_batches

        with suppress(ValueError), file.open() as stream:
            return sum(map(len, read_batches(stream, file.name, lambda _: task.progress())))
    return None

"""What `datasets.load_dataset` refuses: names of configs and splits, old descriptions, and samples of tar shards."""

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec

import releasebuild.api as rb
from releasebuild.api.rules import Severity
from releasebuild.api.wording import counted
from releasebuild.checks.release.reading import Item, learn, peek
from releasebuild.checks.release.reading.audit import Audit, ContentRule, Findings, ReleaseRule
from releasebuild.checks.release.reading.content import Content
from releasebuild.checks.release.reading.datasets import Dataset, Shards
from releasebuild.conventions.data_files import ROW_FORMATS, Config, format_of, own_format

_SPLIT_NAME = re.compile(r"\w+(\.\w+)*")
_NOT_IN_CONFIG_NAME = re.compile(r"[<>:/\\|?*]")
_OLD_INFOS = "dataset_infos.json"
_NO_READING_OPTIONS = {"config_name", "data_files", "data_dir", "default"}
_TYPES = "make the samples fit the card's features, or else the last split's first five samples"
_WOULD_FAIL = "datasets.load_dataset would fail"


class UnloadableName(ReleaseRule):
    """`datasets` refuses the name of a split or a config, or two configs have one name or are both the default.

    A split's name has only letters, digits, `_` and `.`, and is not `all`. A config's name is text without `<>:/\\|?*`.
    """

    name = "unloadable-name"
    since = "0.3"
    hint = "rename it"

    def check_dataset(self, dataset: Dataset) -> Findings:
        configs = dataset.configs
        for name, count in Counter(config.name for config in configs).items():
            if count > 1:
                yield rb.Finding(f"the config_name {name} is used {count} times, so datasets only reads the last")
        defaults = dict.fromkeys(c.name for c in configs if c.name == "default" or c.settings.get("default"))
        if len(defaults) > 1:
            yield rb.Finding(f"more than one config is the default: {' and '.join(defaults)}")

    def check_config(self, ctx: rb.Context, dataset: Dataset, config: Config) -> Findings:
        for split, paths in config.splits.items():
            if paths and (split.lower() == "all" or not _SPLIT_NAME.fullmatch(split)):
                hint = "use only letters, digits and underscores, and not the name all"
                file = None if config.settings.get("data_files") else dataset.repository.files[paths[0]]
                yield rb.Finding(f"datasets.load_dataset refuses {split} as the name of a split", file, hint=hint)
        if not isinstance(config.settings.get("config_name", ""), str):
            yield rb.Finding(f"the config_name {config.name} is not text", hint="put it in quotes")
        elif match := _NOT_IN_CONFIG_NAME.search(config.name):
            yield rb.Finding(f"the config_name {config.name} has the character {match[0]}")


class MixedFormats(ReleaseRule):
    """Two configs have different file formats. `datasets` reads all configs in the format of the first."""

    name = "mixed-formats"
    since = "0.3"
    hint = "convert the files to one format"

    def check_config(self, ctx: rb.Context, dataset: Dataset, config: Config) -> Findings:
        first = dataset.configs[0]
        formats = [format_of(path for paths in each.splits.values() for path in paths) for each in (first, config)]
        has_separator = set(formats) == {"CSV", "TSV"} and config.settings.keys() & {"sep", "delimiter"}
        if formats[0] != formats[1] and not (has_separator or {None, "ZIP"} & set(formats)):
            message = f"the config {config.name} is {formats[1]}, but would be read as {formats[0]}, like {first.name}"
            yield rb.Finding(message)


class StaleDatasetInfos(ReleaseRule):
    """An old `dataset_infos.json` states other splits or numbers of rows than the data has, so loading fails."""

    name = "stale-dataset-infos"
    since = "0.3"
    hint = "remove it: datasets does not need it"

    def check_config(self, ctx: rb.Context, dataset: Dataset, config: Config) -> Findings:
        repository = dataset.repository
        if _OLD_INFOS not in repository.files or repository.info(config.name):  # the card's entry replaces it
            return
        file = repository.files[_OLD_INFOS]
        if not (stated := peek(ctx, _stated_rows, [file])[file].get(config.name)):
            return
        if stated.keys() != config.splits.keys():
            message = f"states the splits {', '.join(stated)}, but the data has {', '.join(config.splits)}"
            yield rb.Finding(message, file)
        elif config.settings.keys() <= _NO_READING_OPTIONS:
            for split, paths in config.splits.items():
                counts = learn(ctx, count_rows, [{"file": repository.files[path]} for path in paths])
                if None not in counts and sum(counts) != stated[split]:
                    yield rb.Finding(f"states {stated[split]:,} rows for {split}, which has {sum(counts):,}", file)


def _stated_rows(file: rb.InputFile) -> dict[str, dict[str, int]]:
    """By config and split. The loader takes a single entry for the default config, whatever its name."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        infos = json.loads(file.path.read_bytes())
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


class _SampleRule(ContentRule):
    def check(self, release: Audit) -> Findings:
        for shards in (shards for dataset in release.datasets for shards in dataset.shards):
            if alike := list(release.checked(self.found(release, shards))):
                more = f" (and {counted(len(alike) - 1, 'more shard')} like it)" if len(alike) > 1 else ""
                severity: Severity | None = None if shards.declared else "warning"
                yield replace(alike[0], message=alike[0].message + more, severity=severity)

    def found(self, release: Audit, shards: Shards) -> Findings:
        found = release.inside.get(self.name, ())
        by_file = {item["file"]: finding for item, finding in found if item["feature"] == shards.feature}
        return (by_file[file] for file in dict.fromkeys(shards.files) if file in by_file)


class UnloadableSamples(_SampleRule):
    """`datasets` fails on a sample in a tar shard. It only warns if the card's `configs` do not name the shard."""

    name = "unloadable-samples"
    hint = f"{_TYPES}; if users only need the webdataset loader, ignore this"

    def inspect(self, content: Content) -> Findings:
        if content.container.unloadable:
            yield rb.Finding(f"{_WOULD_FAIL}: {content.container.unloadable}")

    def found(self, release: Audit, shards: Shards) -> Findings:
        if shards.error:
            yield rb.Finding(f"{_WOULD_FAIL}: {shards.error}", shards.first)
        yield from super().found(release, shards)


class AlteredSamples(_SampleRule):
    """`datasets` would drop or change a value in a tar shard that the card's `configs` name."""

    name = "altered-samples"
    severity = "warning"
    hint = _TYPES

    def inspect(self, content: Content) -> Findings:
        if content.container.altered:
            yield rb.Finding(f"datasets.load_dataset would lose a value: {content.container.altered}")

    def found(self, release: Audit, shards: Shards) -> Findings:
        return super().found(release, shards) if shards.declared else iter(())

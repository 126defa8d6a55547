"""Whether `datasets` can load the samples of tar shards. `webdataset` asks far less of them."""

from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from typing import TypedDict

import releasebuild.api as rb
from releasebuild.api.wording import counted
from releasebuild.checks.release import rules
from releasebuild.checks.release.repository import Repository
from releasebuild.conventions.data_files import Config, format_of, own_format
from releasebuild.conventions.sample_features import (
    Feature,
    UnloadableError,
    altered_values,
    decode_samples,
    feature_of_shard,
    stated_feature,
)
from releasebuild.formats.errors import FormatError, LimitError
from releasebuild.formats.findings import Finding
from releasebuild.formats.tar.scanner import Scanner


class Request(TypedDict):
    shard: rb.InputFile
    feature: Feature


def judge_samples(ctx: rb.Context, repository: Repository, config: Config, checked: Set[str]) -> Iterator[Finding]:
    """A card's `configs` promise that the shards load. Any other front matter only shows that they go to the Hub."""
    splits = [[path for path in paths if own_format(path) == "WebDataset"] for paths in config.splits.values()]
    if not (repository.fields and splits and splits[-1]):
        return
    if any(format_of(paths) != "WebDataset" for paths in config.splits.values()):
        return
    kinds = [rules.UNLOADABLE_SAMPLES, *([rules.ALTERED_SAMPLES] if config.settings else [])]
    if all(rule.name in ctx.options["ignore"] for rule in kinds):
        return
    shards = dict.fromkeys(repository.files[path] for paths in splits for path in paths)
    first = repository.files[splits[-1][0]]
    stated = config.settings.get("features") or repository.info(config.name).get("features")
    try:
        feature = stated_feature(stated) if stated else _feature_of(first)
        found = _judge_shards(ctx, [shard for shard in shards if shard.spelled in checked], feature) if feature else []
    except UnloadableError as error:
        found = [_unloadable(error)._replace(file=first.spelled)]
    for rule in (*kinds, rules.UNCHECKED):
        if alike := [finding for finding in found if finding.name == rule.name]:
            more = f" (and {counted(len(alike) - 1, 'more shard')} like it)" if len(alike) > 1 else ""
            yield alike[0]._replace(message=alike[0].message + more, fatal=rule.fatal and bool(config.settings))


def _feature_of(shard: rb.InputFile) -> Feature:
    """None if it is damaged, which is another check's matter."""
    with suppress(FormatError, RecursionError), shard.open() as stream:
        return feature_of_shard(Scanner(stream))
    return None


def _judge_shards(ctx: rb.Context, shards: Sequence[rb.InputFile], feature: Feature) -> list[Finding]:
    results = ctx.map(judge_shard, [Request(shard=shard, feature=feature) for shard in shards])
    return [
        Finding(*fields)._replace(file=shard.spelled)
        for findings, shard in zip(results, shards, strict=True)
        for fields in findings
    ]


def judge_shard(task: rb.Task, request: Request) -> list[Finding]:
    """The first sample that would be altered, and the first that would stop the loader."""
    findings: list[Finding] = []
    try:
        with request["shard"].open() as stream:
            samples = decode_samples(Scanner(stream, lambda _: task.progress()))
            for problem in altered_values(samples, request["feature"]):
                findings = findings or [rules.ALTERED_SAMPLES(f"datasets.load_dataset would lose a value: {problem}")]
    except UnloadableError as error:
        findings.append(_unloadable(error))
    except LimitError as error:
        findings.append(rules.UNCHECKED(f"{error}, so the samples from there on are not compared"))
    except (FormatError, RecursionError):
        pass
    return findings


def _unloadable(error: UnloadableError) -> Finding:
    return rules.UNLOADABLE_SAMPLES(f"datasets.load_dataset would fail: {error}")

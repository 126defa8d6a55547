"""The release as its rules see it, and the base classes of those rules."""

import posixpath
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any, TypeAlias

import releasebuild.api as rb
from releasebuild.checks.catalogue import built_in_rules
from releasebuild.checks.release.reading import Item, learn, peek
from releasebuild.checks.release.reading.content import Content
from releasebuild.checks.release.reading.datasets import Dataset, find_datasets
from releasebuild.conventions.data_files import Config
from releasebuild.conventions.numbering import CutArchive, find_cut_archives, starts_archive
from releasebuild.conventions.repository import Repository, find_repositories, top_folder
from releasebuild.formats.text.credentials import mask_credentials

Findings: TypeAlias = Iterator[rb.Finding]


class Audit:
    """What a rule of `release-check` gets. `files` are the inputs that `allow` does not exempt."""

    def __init__(self, ctx: rb.Context) -> None:
        self.ctx, self.inputs, self.options = ctx, ctx.inputs, ctx.options
        self._top = top_folder(file.name for file in ctx.inputs)
        self._allow = rb.Patterns(ctx.options["allow"])
        self.files = [file for file in ctx.inputs if not self.allows(file.name)]

    def matches(self, patterns: rb.Patterns, name: str) -> bool:
        """A pattern that the user wrote may spell out the top folder that all files share, or leave it out."""
        return patterns.matches(name) or patterns.matches(name.removeprefix(self._top))

    def allows(self, name: str) -> bool:
        return self.matches(self._allow, name)

    def checked(self, findings: Iterable[rb.Finding], card: rb.InputFile | None = None) -> Findings:
        """A loader sees the exempt files too, so they are read with the others, and only their findings are dropped."""
        named = (replace(each, file=each.file or card) for each in findings)
        return (each for each in named if not (isinstance(each.file, rb.InputFile) and self.allows(each.file.name)))

    @cached_property
    def repositories(self) -> list[Repository]:
        return find_repositories(self.inputs)

    @cached_property
    def datasets(self) -> list[Dataset]:
        return find_datasets(self.ctx, self.repositories)

    @cached_property
    def cut_archives(self) -> list[CutArchive]:
        files = {file.name: file for file in self.inputs}
        return list(
            find_cut_archives(files, lambda names: peek(self.ctx, starts_archive, (files[n] for n in names)).values())
        )

    @cached_property
    def inside(self) -> Mapping[str, Sequence[tuple[Item, rb.Finding]]]:
        """By rule, what was found inside the files. Each is read once, and a shard once for each set of types."""
        features: defaultdict[rb.InputFile, list[Any]] = defaultdict(list)
        for shards in (shards for dataset in self.datasets for shards in dataset.shards):
            for file in shards.files:
                if shards.feature not in features[file]:
                    features[file].append(shards.feature)
        items = [item | {"feature": feature} for item in self._items() for feature in features[item["file"]] or [None]]
        found = defaultdict(list)
        for item, findings in zip(items, learn(self.ctx, inspect_file, items), strict=True):
            for rule, message, hint, severity in findings:
                found[rule].append((item, rb.Finding(message, item["file"], hint=hint, severity=severity)))
        return found

    def _items(self) -> list[dict[str, Any]]:
        """The arguments of `Content`. With a gap among the pieces of a cut archive, there is no archive to read."""
        by_name = {file.name: file for file in self.inputs}
        cut: dict[str, Item] = {}
        for whole, names, gaps in self.cut_archives:
            cut |= {name: {"pieces": []} for name in names}
            if not gaps:
                cut[names[0]] = {"name": posixpath.basename(whole).lower(), "pieces": [by_name[n] for n in names]}
        return [{"file": f, "name": posixpath.basename(f.name).lower(), **cut.get(f.name, {})} for f in self.files]


class ReleaseRule(rb.Rule):
    """A rule that looks at one card, or one config of a dataset, at a time. A finding with no file is the card's."""

    gate = "release-check"

    def check(self, release: Audit) -> Findings:
        for repository in release.repositories:
            if repository.card:
                yield from release.checked(self.check_card(repository.card, repository), repository.card)
        for dataset in release.datasets:
            in_configs = (self.check_config(release.ctx, dataset, config) for config in dataset.configs)
            yield from release.checked(chain(self.check_dataset(dataset), *in_configs), dataset.repository.card)

    def check_card(self, card: rb.InputFile, repository: Repository) -> Iterable[rb.Finding]:
        return ()

    def check_dataset(self, dataset: Dataset) -> Iterable[rb.Finding]:
        return ()

    def check_config(self, ctx: rb.Context, dataset: Dataset, config: Config) -> Iterable[rb.Finding]:
        return ()


class ContentRule(ReleaseRule):
    """Looks inside one file at a time, in a worker. The lock keeps what it finds."""

    @abstractmethod
    def inspect(self, content: Content) -> Findings: ...

    def check(self, release: Audit) -> Findings:
        return (finding for _, finding in release.inside.get(self.name, ()))


def inspect_file(task: rb.Task, item: Item) -> list[Any]:
    """Each finding's rule, message, hint and severity. The file's path is left out, since it may change."""
    content = Content(task, **item)
    rules = (rule() for rule in built_in_rules("release-check") if issubclass(rule, ContentRule))
    found = [
        (rule.name, mask_credentials(each.message), each.hint, each.severity)
        for rule in rules
        for each in rule.inspect(content)
    ]
    task.progress(content.file.size)
    return found

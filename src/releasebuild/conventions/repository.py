"""A step's inputs as the Hub would hold them: a card, and the files by their paths from its folder."""

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import releasebuild.api as rb
from releasebuild.conventions.cards import CARD, LICENCE, README, card_text
from releasebuild.conventions.data_files import Config, find_configs, holds_rows, is_data, own_format
from releasebuild.formats.errors import FormatError
from releasebuild.formats.text import front_matter

SHARD_NAME = re.compile(
    r"(?:^|[-_/])(?:train|val|valid|validation|dev|test)(?:/|\.|[-_]?\d)"
    # A number with a leading zero, unless it is part of a date or a version.
    r"|(?<!20\d\d)(?<!20\d\d[-_]\d\d)(?:^|[-_/])0\d*(?:[-_][^/.]*)?\.(?!\d)"
)
_DOCS = rb.Patterns([*README, *LICENCE, "*sums.txt", "*sum.txt"], ignore_case=True)


@dataclass(frozen=True)
class Repository:
    files: Mapping[str, rb.InputFile]
    card: rb.InputFile | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)
    """Of the card's front matter."""
    problem: FormatError | None = None
    """Why the front matter cannot be read."""

    def configs(self) -> list[Config]:
        return find_configs(self.files, self.fields)

    def info(self, config: str) -> Mapping[str, Any]:
        """The entry for one config in the card's `dataset_info`. It is empty if there is none."""
        stated = self.fields.get("dataset_info")
        entries = (entry for entry in (stated if isinstance(stated, list) else [stated]) if isinstance(entry, dict))
        return next((entry for entry in entries if str(entry.get("config_name", "default")) == config), {})

    def data(self, documents: Collection[str] | None = None) -> dict[str, str]:
        """The format of each file that holds data, rather than describes it as a licence, an index or statistics do.

        `documents` are the paths for which `holds_rows` is false. Given those, no file is opened.
        """
        if documents is None:
            documents = {path for path, file in self.files.items() if not holds_rows(file)}
        return {path: kind for path in self.files if path not in documents and (kind := _data_format(path))}


def find_repositories(inputs: Sequence[rb.InputFile]) -> list[Repository]:
    """One for each card that has none in a folder above it, or else one of all the inputs."""
    cards = {file.name.removesuffix(CARD): file for file in inputs if posixpath.basename(file.name) == CARD}
    tops = [folder for folder in cards if not any(folder.startswith(other) for other in cards if other != folder)]
    return [_around(cards[folder], inputs) for folder in tops] or [Repository(_below_top(inputs))]


def top_folder(names: Iterable[str]) -> str:
    """The folder, with its slash, that all names start with. It is empty if there is none."""
    tops = {name.partition("/")[0] for name in names}
    return f"{tops.pop()}/" if len(tops) == 1 else ""


def _around(card: rb.InputFile, inputs: Sequence[rb.InputFile]) -> Repository:
    views = _views(card, inputs)
    by_name = next(views)
    try:
        fields = front_matter.read_front_matter(card_text(card))
    except FormatError as error:
        return Repository(by_name, card, problem=error)
    fitting = (view for view in chain([by_name], views) if _has_the_data(view, fields))
    return Repository(next(fitting, by_name), card, fields)


def _views(card: rb.InputFile, inputs: Sequence[rb.InputFile]) -> Iterator[dict[str, rb.InputFile]]:
    """A card may be named beside its files, lie beside them, or be brought to a folder that holds them."""
    others = [file for file in inputs if file is not card]
    name, place = card.name.removesuffix(CARD), os.path.normpath(card.place).removesuffix(CARD)
    yield {file.name.removeprefix(name): file for file in others if file.name.startswith(name)}
    located = ((os.path.normpath(file.place), file) for file in others)
    yield {path.removeprefix(place): file for path, file in located if path.startswith(place)}
    yield _below_top(others)


def _below_top(files: Sequence[rb.InputFile]) -> dict[str, rb.InputFile]:
    top = top_folder(file.name for file in files)
    return {file.name.removeprefix(top): file for file in files}


def _has_the_data(files: Mapping[str, rb.InputFile], fields: Mapping[str, Any]) -> bool:
    try:
        return not fields.get("configs") or not any(config.unmatched for config in find_configs(files, fields))
    except FormatError:
        return False


def is_documentation(path: str) -> bool:
    """Whether it is a README, a licence or a list of checksums."""
    return own_format(path) in (None, "text", "tasks") and _DOCS.matches(path)


def _data_format(path: str) -> str | None:
    kind = own_format(path)
    if kind == "tasks" or is_documentation(path) or not is_data(path):
        return None
    return kind

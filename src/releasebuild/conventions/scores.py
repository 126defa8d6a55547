"""The scores and settings that a release's small files state."""

import posixpath
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from typing import Any

from releasebuild.conventions.cards import CARD
from releasebuild.conventions.model_config import parse_config
from releasebuild.formats.text.decoding import decode_text
from releasebuild.formats.text.front_matter import read_front_matter

_SCORES = re.compile(r"(.*[-_.])?(eval|evaluation|results?|metrics|scores)([-_.].*)?\.json", re.IGNORECASE)
_STATISTICS = re.compile(r"stat(istic)?s[^/]*\.json$")
_SPEED = re.compile(r"(runtime|_per_second|_preparation_time|total_flos)$")
_TABLE = re.compile(r"^#.*|^(?:\|.*\n?)+", re.MULTILINE)
_TABLE_ROW = re.compile(r"^\| *((?:\\.|[^|\n\\])+?) *\| *(-?\d+(?:\.\d+)?(?:e-?\d+)?) *\|\s*$", re.MULTILINE)
_ABOUT_SCORES = re.compile(r"score|metric|measure|result|eval|benchmark|performance|accuracy", re.IGNORECASE)
_LONGEST_LIST = 16


def is_card(path: str) -> bool:
    return posixpath.basename(path) == CARD


def holds_scores(path: str) -> bool:
    return is_card(path) or _SCORES.fullmatch(posixpath.basename(path)) is not None


def holds_statistics(path: str) -> bool:
    return _STATISTICS.search(path) is not None and not holds_scores(path)


def is_score(key: str) -> bool:
    """The Trainer writes how long it took among its scores. That says nothing about the model."""
    return _SPEED.search(key) is None


def values_of(path: str, data: bytes) -> dict[str, Any]:
    """The values of a JSON object by their dotted keys, or a card's scores. Raises `FormatError`."""
    if not is_card(path):
        return dict(_leaves(parse_config(data.removeprefix(BOM_UTF8)), ""))
    text = decode_text(data)
    return dict(_model_index(read_front_matter(text))) or dict(_table_scores(text))


def _table_scores(text: str) -> Iterator[tuple[str, float]]:
    """A card also has tables of splits, classes and hyperparameters. The heading or the header tells them apart."""
    heading = ""
    for block in _TABLE.findall(text):
        if block.startswith("#"):
            heading = block
        elif _ABOUT_SCORES.search(heading + block.partition("\n")[0]):
            yield from ((re.sub(r"\\(.)", r"\1", name), float(value)) for name, value in _TABLE_ROW.findall(block))


def _leaves(table: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Long lists, and lists of tables, are records such as a training log. They are left out."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        elif not isinstance(value, list) or (len(value) <= _LONGEST_LIST and not _tables(value)):
            yield prefix + key, value


def _model_index(fields: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for result in (result for model in _tables(fields.get("model-index")) for result in _tables(model.get("results"))):
        datasets = [f" on {_title(dataset)}{_part(dataset)}" for dataset in _tables([result.get("dataset")])]
        for metric in _tables(result.get("metrics")):
            if isinstance(value := metric.get("value"), int | float | str):
                yield "".join([_title(metric), *datasets]), value


def _title(table: Mapping[str, Any]) -> str:
    return str(table.get("name") or table.get("type"))


def _part(dataset: Mapping[str, Any]) -> str:
    """One dataset often has a result for each language, or for each split."""
    words = [str(dataset[key]) for key in ("config", "split") if dataset.get(key) not in (None, "default")]
    return f" ({', '.join(words)})" if words else ""


def _tables(values: object) -> list[dict[str, Any]]:
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []

"""What the Hub expects of a card and a licence."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.formats.text import front_matter
from releasebuild.formats.text.decoding import decode_text

CARD = "README.md"
README = ("README", "README.*")
LICENCE = ("LICEN[CS]E*", "*[-_.]LICEN[CS]E", "*[-_.]LICEN[CS]E.*", "COPYING*", "UNLICENSE*")
"""Patterns of names, in any letter case."""
DATASET_FIELDS = ("configs", "dataset_info", "size_categories", "task_categories")
"""Only a dataset's card has these."""
LICENCE_ID = re.compile(r"[a-z0-9][a-z0-9._+-]*")
REPOSITORY_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)

_RESULT = {"task": {"type": None}, "dataset": {"type": None, "name": None}, "metrics": [{"type": None, "value": None}]}
_MODEL_INDEX = [{"name": None, "results": [_RESULT]}]
"""The keys that it must have."""


def loader_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a card's front matter that changes how `datasets` loads the data."""

    def without_description(info: Any) -> Any:
        if isinstance(info, list):
            return [without_description(each) for each in info]
        return {key: value for key, value in info.items() if key != "description"} if isinstance(info, dict) else info

    kept = {key: without_description(fields.get(key)) for key in ("configs", "dataset_info")}
    return {key: value for key, value in kept.items() if value}


def model_index_problem(index: Any) -> str | None:
    """Why huggingface_hub refuses a `model-index`, if it does."""
    if not index:
        return None
    if problem := next(_misfits(index, _MODEL_INDEX, "model-index"), None):
        return problem
    has_scores = any(result["metrics"] for entry in index for result in entry["results"])
    return "model-index has no name" if has_scores and index[-1]["name"] is None else None


def _misfits(value: Any, form: Any, place: str) -> Iterator[str]:
    if isinstance(form, list) and not isinstance(value, list) and value not in ("", {}):
        yield f"{place} is not a list"
    elif isinstance(form, list):
        for number, item in enumerate(value):
            yield from _misfits(item, form[0], f"{place}[{number}]")
    elif form:
        for key, inner in form.items():
            if isinstance(value, dict) and key in value:
                yield from _misfits(value[key], inner, f"{place}.{key}")
            else:
                yield f"{place} has no {key}"
        source = value.get("source") if form is _RESULT and isinstance(value, dict) else None
        if source and (not isinstance(source, dict) or (source.get("name") is not None and source.get("url") is None)):
            yield f"{place}.source has no url"


def card_start(card: rb.InputFile) -> bytes:
    with card.open() as source:
        return source.read(front_matter.MAX_SIZE)


def card_text(card: rb.InputFile) -> str:
    return decode_text(card_start(card), errors="replace")

"""What the Hub expects of a card and a licence."""

import re
from collections.abc import Mapping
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


def loader_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a card's front matter that changes how `datasets` loads the data."""

    def without_description(info: Any) -> Any:
        if isinstance(info, list):
            return [without_description(each) for each in info]
        return {key: value for key, value in info.items() if key != "description"} if isinstance(info, dict) else info

    kept = {"configs": fields.get("configs"), "dataset_info": without_description(fields.get("dataset_info"))}
    return {key: value for key, value in kept.items() if value}


def card_start(card: rb.InputFile) -> bytes:
    with card.open() as source:
        return source.read(front_matter.MAX_SIZE)


def card_text(card: rb.InputFile) -> str:
    return decode_text(card_start(card), errors="replace")

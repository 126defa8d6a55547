"""What the Hub expects of a card and a licence."""

import re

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


def card_start(card: rb.InputFile) -> bytes:
    with card.open() as source:
        return source.read(front_matter.MAX_SIZE)


def card_text(card: rb.InputFile) -> str:
    return decode_text(card_start(card), errors="replace")

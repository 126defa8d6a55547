"""The categories and objects that the members of a shard name."""

import json
import re
from typing import Any

from releasebuild.data.shards.problems import Problem
from releasebuild.formats.tar.contents import decode_json
from releasebuild.formats.tar.header import Member
from releasebuild.formats.text.labels import texts_of
from releasebuild.formats.text.rows import text_of


class Labels:
    """The categories and the object of each sample, by its number in the shard, from the members of one extension."""

    def __init__(self, category_field: str | None = None, object_field: str | None = None) -> None:
        self.members = 0
        self.categories: dict[int, tuple[str, ...]] = {}
        self.objects: dict[int, str] = {}
        self.problems: list[Problem] = []
        self.lacking: list[tuple[Member, str]] = []
        """Each with the field that it lacks."""
        self._category_field = category_field
        self._object_field = object_field

    def add_json(self, member: Member, sample: int, data: bytes) -> None:
        self.members += 1
        try:
            document = decode_json(data)
        except (ValueError, RecursionError) as error:
            self.problems.append(Problem(f"{member} is not valid JSON: {error}"))
            return
        if field := self._category_field:
            value = document[field] if type(document) is dict and field in document else _nested(document, field)
            if type(value) is str:
                self.categories[sample] = (value,)
            elif type(value) is int:
                self.categories[sample] = (str(value),)
            elif value is not None and (texts := texts_of(value)) is not None:
                self.categories[sample] = texts
            else:
                self._note_unusable(member, field, value)
        if field := self._object_field:
            value = document[field] if type(document) is dict and field in document else _nested(document, field)
            if type(value) is str:
                self.objects[sample] = value
            elif isinstance(value, int | float):
                self.objects[sample] = text_of(value)
            else:
                self._note_unusable(member, field, value)

    def add_text(self, member: Member, sample: int, data: bytes) -> None:
        """One category, or several: a JSON list, one on each line, or whole numbers with commas or spaces between."""
        self.members += 1
        try:
            text = data.decode("utf-8-sig").strip()
        except UnicodeDecodeError:
            self.problems.append(Problem(f"{member} is not UTF-8 text, so it names no category"))
            return
        try:
            listed = texts_of(json.loads(text)) if text.startswith("[") else None
        except (ValueError, RecursionError):
            listed = None
        if listed is None:
            parts = re.split(r"[\s,]+" if re.fullmatch(r"[0-9\s,]+", text) else r"\s*[\r\n]\s*", text)
            listed = tuple(dict.fromkeys(filter(None, parts)))
        self.categories[sample] = listed

    def _note_unusable(self, member: Member, field: str, value: Any) -> None:
        if value is None:
            self.lacking.append((member, field))
        else:
            self.problems.append(Problem(f"{member} has a list or an object as {field}, not a single value"))


def _nested(value: Any, field: str) -> Any:
    for part in field.split("."):
        if isinstance(value, list):
            value = {str(position): item for position, item in enumerate(value)}
        value = value.get(part) if isinstance(value, dict) else None
    return value

"""Counts the categories and objects that the JSON members of a shard name."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from releasebuild.formats.findings import Finding
from releasebuild.formats.tar.findings import MemberFindings
from releasebuild.formats.tar.scanner import Member, Scanner

MAX_METADATA_SIZE = 16 << 20

Label = tuple[str | None, str | None]
"""A sample's category and object. Either is None if it is not asked for, or not there."""

_TOO_LARGE = Finding(f"is larger than the limit of {MAX_METADATA_SIZE >> 20} MiB for metadata", fatal=True)
_INVALID = Finding("is not valid JSON", fatal=True)

_decode_prefix = json.JSONDecoder().raw_decode


class LabelCounter:
    """A reader for `survey`."""

    def __init__(self, scanner: Scanner, category_field: str | None, object_field: str | None) -> None:
        self.members = 0
        self.counts: dict[Label, int] = {}
        self._read = scanner.read
        self._category_field = category_field
        self._object_field = object_field
        self._found = MemberFindings()

    def add(self, member: Member) -> None:
        self.members += 1
        if member.size > MAX_METADATA_SIZE:
            self._found.add(_TOO_LARGE, member)
            return
        data = self._read(member)
        try:
            document = _parse(data)
        except (ValueError, RecursionError) as error:
            self._found.add(_INVALID, member, f": {error}")
            return
        label = self._text(document, self._category_field, member), self._text(document, self._object_field, member)
        self.counts[label] = self.counts.get(label, 0) + 1

    def findings(self) -> Iterator[Finding]:
        return iter(self._found)

    def _text(self, document: Any, field: str | None, member: Member) -> str | None:
        if field is None:
            return None
        value = document[field] if type(document) is dict and field in document else _nested(document, field)
        if type(value) is str:
            return value
        if type(value) is int:
            return str(value)
        if value is None:
            self._found.add(Finding(f"lacks the field {field}"), member)
        elif isinstance(value, list | dict):
            self._found.add(Finding(f"has a list or an object as {field}, not a single value", fatal=True), member)
        else:
            # A column of ids with one gap comes out of pandas as floats, and 3.0 is still object 3.
            return json.dumps(value).removesuffix(".0")
        return None


def _parse(data: bytes) -> Any:
    """`json.loads`, which on a small document spends half its time looking for a byte order mark and white space."""
    try:
        text = data.decode()
        document, end = _decode_prefix(text)
        if text[end:] in ("", "\n"):
            return document
    except ValueError:
        pass
    return json.loads(data)


def _nested(value: Any, field: str) -> Any:
    for part in field.split("."):
        if isinstance(value, list):
            value = {str(position): item for position, item in enumerate(value)}
        value = value.get(part) if isinstance(value, dict) else None
    return value

"""What the members of a shard hold: the categories and objects that they name, and whether they can be decoded."""

import json
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from releasebuild.formats import images
from releasebuild.formats.errors import COPY_AGAIN
from releasebuild.formats.findings import Finding, Rule
from releasebuild.formats.tar.findings import MemberFindings
from releasebuild.formats.tar.scanner import Member
from releasebuild.formats.text.labels import texts_of
from releasebuild.formats.text.rows import text_of

MAX_METADATA_SIZE = 16 << 20
TOO_LARGE = Finding(f"is larger than the limit of {MAX_METADATA_SIZE >> 20} MiB for metadata", fatal=True)

EMPTY = Rule("empty-member")("is empty")
INVALID_JSON = Rule("invalid-json")("is not valid JSON")
CUT_IMAGE = Rule("cut-image", hint=COPY_AGAIN)("is an image that is cut short")
NO_IMAGE = Rule("not-an-image")("is named like an image, but does not begin like one")
_UNDECODABLE = Rule("undecodable", fatal=False, hint="the loaders raise when they decode it")
_NOT_UTF_8 = _UNDECODABLE("is not UTF-8 text")
_NOT_A_NUMBER = _UNDECODABLE("does not hold a whole number")

_INVALID_METADATA = INVALID_JSON._replace(name=None)  # it cannot be ignored: the counts would be wrong
_LAST_CHUNKS = 15
_decode_prefix = json.JSONDecoder().raw_decode

Fault = tuple[Finding, str]
"""With the details of this one occurrence."""


class Labels:
    """The categories and the object of each sample, by its number in the shard, from the members of one extension."""

    def __init__(self, category_field: str | None = None, object_field: str | None = None) -> None:
        self.members = 0
        self.categories: dict[int, tuple[str, ...]] = {}
        self.objects: dict[int, str] = {}
        self.findings = MemberFindings()
        self._category_field = category_field
        self._object_field = object_field

    def add_json(self, member: Member, sample: int, data: bytes) -> None:
        self.members += 1
        try:
            document = _parse(data)
        except (ValueError, RecursionError) as error:
            self.findings.add(_INVALID_METADATA, member, f": {error}")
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
            self.findings.add(Finding("is not UTF-8 text, so it names no category", fatal=True), member)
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
            self.findings.add(Finding(f"lacks the field {field}"), member)
        else:
            self.findings.add(Finding(f"has a list or an object as {field}, not a single value", fatal=True), member)


class Ends:
    """Of a file that arrives in chunks, the first and as many of the last as may follow the end of a picture."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def add(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        del self._chunks[1:-_LAST_CHUNKS]

    def __bytes__(self) -> bytes:
        return b"".join(self._chunks)


@cache
def judge_for(extension: str) -> Callable[[bytes, int], Fault | None] | None:
    """What judges files with this extension, from their bytes and size. Of a large one it gets only the `Ends`."""
    last = extension.rpartition(".")[2]  # by which both loaders choose a decoder
    if last in ("txt", "text", "transcript"):
        return partial(_judge_decoding, bytes.decode, _NOT_UTF_8)
    if last == "cls":
        return partial(_judge_decoding, int, _NOT_A_NUMBER)
    return _judge_image if last in images.FORMATS else _judge_json if last == "json" else None


def _judge_decoding(decode: Callable[[bytes], object], finding: Finding, data: bytes, size: int) -> Fault | None:
    try:
        if len(data) == size:
            decode(data)
    except ValueError:
        return finding, ""
    return None


def _judge_image(data: bytes, size: int) -> Fault | None:
    if format_ := images.format_of(data):
        return None if images.is_whole(format_, data, size) else (CUT_IMAGE, f": it lacks the end of a {format_} file")
    return None if images.is_other_image(data) else (NO_IMAGE, "")


def _judge_json(data: bytes, size: int) -> Fault | None:
    try:
        if len(data) == size:
            _parse(data)
    except (ValueError, RecursionError) as error:
        return INVALID_JSON, f": {error}"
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

"""Measures one shard: its members, and the categories and objects that they name."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, TypedDict

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.data.shards.problems import Problem, at_most
from releasebuild.data.splits.checks import EXAMPLES
from releasebuild.formats.tar.contents import MAX_METADATA_SIZE, TOO_LARGE, Ends, decode_json
from releasebuild.formats.tar.scanner import Member, Scanner
from releasebuild.formats.tar.summary import Reader, summarise
from releasebuild.formats.text.labels import texts_of
from releasebuild.formats.text.rows import text_of

Inspector = Callable[[Member, bytes], None]
"""Takes a member and its bytes, or the `Ends` of a large one."""

DIGEST_DIGITS = 32
"""Of a SHA-256. 128 bits: no chance collision, in half the memory."""


class MeasureRequest(TypedDict):
    """All that a measurement depends on. Splits and labels are not here, so changing them scans nothing."""

    shard: rb.InputFile
    metadata: list[str]
    """The extension to take fields from, and perhaps another for a shard that lacks it."""
    category: str | None
    category_member: str | None
    object: str | None
    content: list[str]
    """Extensions to hash."""
    require: list[list[str]]
    """A sample needs one extension of each list."""
    check_members: bool


class Measurement(TypedDict):
    samples: int
    extensions: dict[str, tuple[int, int]]
    """Count and bytes."""
    labels: list[tuple[str | None, str | None, int]]
    """Category, object, and how many samples have the two."""
    contents: dict[str, str]
    """For each digest, the first member with it."""
    lone_key: str | None
    """Of its only sample, if no end marker follows. Only other shards can show whether that sample is whole."""


class Meter:
    """Reads only the members that something asks for, and a large one only once: a compressed shard cannot go back."""

    def __init__(
        self, scanner: Scanner, request: MeasureRequest, inspector_for: Callable[[str], Inspector | None]
    ) -> None:
        self._scanner, self._request, self._inspector_for = scanner, request, inspector_for
        self._fields = {extension: Labels(request["category"], request["object"]) for extension in request["metadata"]}
        self._texts = Labels()
        self._contents: dict[str, str] = {}
        self.empty: list[Member] = []
        self.summary = summarise(scanner, self._reader_for, request["shard"].spelled)
        used = next((extension for extension, labels in self._fields.items() if labels.members), None)
        self._metadata = self._fields[used] if used else Labels()
        sources = {used or " or ".join(self._fields): self._metadata, request["category_member"]: self._texts}
        self.labels = {extension: labels for extension, labels in sources.items() if extension}
        """Those that count, by the extension that holds them."""

    def measurement(self) -> Measurement:
        summary, samples = self.summary, range(self.summary.samples)
        categories = (self._texts if self._request["category_member"] else self._metadata).categories
        pairs = Counter(zip(map(categories.get, samples), map(self._metadata.objects.get, samples), strict=True))
        return Measurement(
            samples=summary.samples,
            extensions={extension: (total.count, total.size) for extension, total in summary.extensions.items()},
            labels=[(one, id_, count) for (listed, id_), count in pairs.items() for one in listed or [None]],
            contents=self._contents,
            lone_key=summary.first_key if summary.samples == 1 and not summary.ending.marked else None,
        )

    def problems(self) -> Iterator[Problem]:
        for labels in self.labels.values():
            yield from at_most(labels.problems, 1)
        for choices in self._request["require"]:
            if keys := [key for key, extensions in self.summary.shapes.items() if extensions.isdisjoint(choices)]:
                which = f"{'sample' if len(keys) == 1 else 'samples'} {listing(keys, EXAMPLES)}"
                yield Problem(f"has no {' or '.join(choices)} member, which is required, in {which}")

    def _reader_for(self, extension: str) -> Reader | None:
        first, second = self._labelling(extension), self._inspecting(extension)
        if not (first and second):
            return first or second

        def both(member: Member, sample: int) -> None:
            first(member, sample)
            second(member, sample)

        return both

    def _labelling(self, extension: str) -> Reader | None:
        if extension == self._request["category_member"]:
            labels, add, preferred = self._texts, self._texts.add_text, self._texts
        elif extension in self._fields:
            labels, preferred = self._fields[extension], next(iter(self._fields.values()))
            add = labels.add_json
        else:
            return None
        read = self._scanner.read

        def label(member: Member, sample: int) -> None:
            if labels is not preferred and preferred.members:
                return
            if member.size <= MAX_METADATA_SIZE:
                add(member, sample, read(member))
            else:
                labels.members += 1
                labels.problems.append(Problem(f"{member} {TOO_LARGE}"))

        return label

    def _inspecting(self, extension: str) -> Reader | None:
        hashed, checked = extension in self._request["content"], self._request["check_members"]
        parsed_anyway = (*self._request["metadata"][:1], self._request["category_member"])
        inspector = self._inspector_for(extension) if checked and extension not in parsed_anyway else None

        def inspect(member: Member, sample: int) -> None:
            inspected = inspector if member.kind == "file" else None
            data = self._read(member, hashed=hashed) if hashed or inspected else b""
            if checked and not member.size:
                self.empty.append(member)
            elif inspected:
                inspected(member, data)

        return inspect if hashed or checked else None

    def _read(self, member: Member, *, hashed: bool) -> bytes:
        """The member, or both ends of a large one."""
        if not hashed and member.size <= MAX_METADATA_SIZE:
            return self._scanner.read(member)
        digest, ends = hashlib.sha256(), Ends()
        for chunk in self._scanner.chunks(member) if member.size > MAX_METADATA_SIZE else [self._scanner.read(member)]:
            ends.add(chunk)
            if hashed:
                digest.update(chunk)
        if hashed:
            self._contents.setdefault(digest.hexdigest()[:DIGEST_DIGITS], member.name)
        return bytes(ends)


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

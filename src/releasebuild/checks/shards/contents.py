"""The rules for the bytes of one file or member. They run while the step reads it, on the suffixes that they list."""

from collections.abc import Collection, Iterator
from functools import cache
from typing import ClassVar

import releasebuild.api as rb
from releasebuild.checks.catalogue import built_in_rules
from releasebuild.checks.gate import Found
from releasebuild.formats import images, sounds
from releasebuild.formats.errors import COPY_AGAIN, FormatError
from releasebuild.formats.impostors import HEAD_SIZE, reject_placeholder_file
from releasebuild.formats.tar.contents import DECODERS, decode_json

Content = tuple[str, bytes, int]
"""The suffix, the bytes and the size. Of a large file, the bytes are only its `Ends`."""


class ContentRule(rb.Rule):
    gate: ClassVar[str | tuple[str, ...]] = ("webdataset-pack", "webdataset-stats")
    suffixes: ClassVar[Collection[str]]


@cache
def content_rules(gate: str, suffix: str) -> list[ContentRule]:
    return [rule() for rule in built_in_rules(gate) if issubclass(rule, ContentRule) and suffix in rule.suffixes]


def check_content(rules: list[ContentRule], content: Content) -> Found | None:
    for rule in rules:
        for finding in rule.check(content):
            return Found.of(type(rule), finding)
    return None


class CutImage(ContentRule):
    """A JPEG, PNG or WebP file is cut short."""

    name = "cut-image"
    hint = COPY_AGAIN
    suffixes = images.FORMATS

    def check(self, content: Content) -> Iterator[rb.Finding]:
        _, data, size = content
        if (format_ := images.format_of(data)) and not images.is_whole(format_, data, size):
            yield rb.Finding(f"is an image that is cut short: it lacks the end of a {format_} file")


class NotAnImage(ContentRule):
    """A member is named like an image, but does not begin like one."""

    name = "not-an-image"
    gate = "webdataset-stats"
    suffixes = images.FORMATS

    def check(self, content: Content) -> Iterator[rb.Finding]:
        if not (images.format_of(content[1]) or images.is_other_image(content[1])):
            yield rb.Finding("is named like an image, but does not begin like one")


class FailedImageDownload(ContentRule):
    """A file that is named like an image is empty, or is a web page.

    Other contents are packed: they may be an image in a format that is unknown here.
    """

    name = "not-an-image"
    gate: ClassVar[str | tuple[str, ...]] = "webdataset-pack"
    suffixes: ClassVar[Collection[str]] = images.FORMATS

    def check(self, content: Content) -> Iterator[rb.Finding]:
        try:
            reject_placeholder_file(content[1][:HEAD_SIZE])
        except FormatError as error:
            yield rb.Finding(str(error), hint=error.hint)


class CutSound(ContentRule):
    """A WAV file is cut short.

    Decoders read it without an error, and give a shorter sound.
    """

    name = "cut-sound"
    since = "0.3"
    hint = COPY_AGAIN
    suffixes = ("wav",)

    def check(self, content: Content) -> Iterator[rb.Finding]:
        _, data, size = content
        if sounds.is_cut_wav(data, size):
            yield rb.Finding("is a WAV file that is cut short: it holds fewer samples than its header says")


class FailedSoundDownload(FailedImageDownload):
    """A file that is named like a sound is empty, or is a web page."""

    name = "not-a-sound"
    gate = ContentRule.gate
    since = "0.3"
    suffixes = sounds.SUFFIXES


class InvalidJson(ContentRule):
    """A `.json` file does not parse."""

    name = "invalid-json"
    suffixes = ("json",)

    def check(self, content: Content) -> Iterator[rb.Finding]:
        _, data, size = content
        try:
            if len(data) == size:
                decode_json(data)
        except (ValueError, RecursionError) as error:
            yield rb.Finding(f"is not valid JSON: {error}")


class Undecodable(ContentRule):
    """A `.txt` file is not UTF-8, or a `.cls` file does not hold a whole number. The loaders fail on it."""

    name = "undecodable"
    severity = "warning"
    suffixes = ("txt", "text", "transcript", "cls")

    def check(self, content: Content) -> Iterator[rb.Finding]:
        suffix, data, size = content
        try:
            if len(data) == size:
                DECODERS[suffix](data)
        except ValueError:
            if suffix == "cls":
                yield rb.Finding("does not hold a whole number", hint="write the number of the class")
            else:
                yield rb.Finding("is not UTF-8 text", hint="save it as UTF-8")

"""The rules for the file of `remove`. They get its `Removals`. No sample that it names may ship unannounced."""

import re
from collections.abc import Iterator

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.data.shards.packing.names import EXTENSION
from releasebuild.data.shards.packing.removals import Removals, group_in
from releasebuild.formats.text.rows import Entry

_CELL = re.compile(r'(?:"[^"]*"|[^\t;,|])+')


class NotRemoved(rb.Rule):
    """A line of `remove` seems to name a sample, but does not remove it. Inside a remark, it is a warning.

    A second name on a line may be another takedown, or the file to keep in place of the first. Only you can know.
    """

    name = "not-removed"
    gate = ("parquet-pack", "webdataset-pack")
    hint = "start a line of its own with each name, and put remarks after a #"

    def check(self, removals: Removals) -> Iterator[rb.Finding]:
        for line, cause, exact in removals.near_misses:
            message = f"row {line} {cause}, so it does not remove {exact}"
            yield rb.Finding(message, removals.file, hint=f"write {exact}, or delete the line if it means another")
        for entry, name in removals.names.items():
            yield from _other_names(removals, entry, name)


def _other_names(removals: Removals, entry: Entry, name: str) -> Iterator[rb.Finding]:
    line = entry.readings[0]
    rest = re.split(r"(?:^|\s)#", line.partition(name)[2].removeprefix('"') if name else line)[0]
    # After `7.jpg`, a bare number is a ticket's or a year.
    numbers_count = not any(map(EXTENSION.search, entry.readings[1:]))
    for column, cell in enumerate(_CELL.findall(rest)):
        for text, is_mention in _possible_names(removals, cell, is_first=not (name or column)):
            if (numbers_count or not text.isdecimal()) and (kept := removals.shipping(text)):
                message = f"row {entry.line} has {text} among other text, so it does not remove {kept.spelled}"
                yield rb.Finding(message, removals.file, severity="warning" if is_mention else "error")
                return


def _possible_names(removals: Removals, cell: str, *, is_first: bool) -> Iterator[tuple[str, bool]]:
    """The cell and its words, each with whether a remark only mentions it. In a sentence, it has an extension."""
    yield _unquoted(cell), False
    words = list(map(_unquoted, cell.split()))
    is_list = all(re.search(r"\d|^\W*$|^and$", word) or removals.matches(word) for word in words)
    for at, word in enumerate(words):
        if is_list or EXTENSION.search(word) or group_in(word) or (is_first and not at):
            yield word, bool(at) and not (is_list or is_first)


def _unquoted(text: str) -> str:
    return text.rstrip(" .:").strip(" \"'`()[]<>")


class NothingRemoved(rb.Rule):
    """No line of `remove` matches a sample."""

    name = "nothing-removed"
    gate = ("parquet-pack", "webdataset-pack")
    severity = "warning"
    hint = "if they are deleted for good, take them off the list"

    def check(self, removals: Removals) -> Iterator[rb.Finding]:
        if removals.gone and not (removals.samples or removals.problems or any(NotRemoved().check(removals))):
            yield rb.Finding(
                f"matches no sample: {listing(entry.readings[0] for entry in removals.gone)}", removals.file
            )


class UnknownDigest(rb.Rule):
    """A line of `remove` is a digest that no row has.

    A digest changes with the row's values and with `columns`. So the row may still be there, under another digest.
    """

    name = "unknown-digest"
    gate = "parquet-pack"
    severity = "warning"
    since = "0.3"
    hint = "if the row is deleted for good, take the line off the list; with key, rows keep their names"

    def check(self, removals: Removals) -> Iterator[rb.Finding]:
        for entry in removals.unknown_digests:
            message = f"row {entry.line} is a digest that no row has: the row is deleted, or it has changed"
            yield rb.Finding(message, removals.file)

"""The rules for the file of `remove`. They get its `Removals`. No sample that it names may ship unannounced."""

from collections.abc import Iterator

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.data.shards.packing.removals import Removals


class NotRemoved(rb.Rule):
    """A line of `remove` seems to name a sample, but does not remove it. Inside a remark, it is a warning.

    A second name on a line may be another takedown, or the file to keep in place of the first. Only you can know.
    """

    name = "not-removed"
    gate = ("parquet-pack", "webdataset-pack")
    hint = "start a line of its own with each name, and put remarks after a #"

    def check(self, removals: Removals) -> Iterator[rb.Finding]:
        yield from removals.near_misses


class NothingRemoved(rb.Rule):
    """No line of `remove` matches a sample."""

    name = "nothing-removed"
    gate = ("parquet-pack", "webdataset-pack")
    severity = "warning"
    hint = "if they are deleted for good, take them off the list"

    def check(self, removals: Removals) -> Iterator[rb.Finding]:
        if removals.gone and not (removals.samples or removals.problems or removals.near_misses):
            entries = listing(entry.readings[0] for entry in removals.gone)
            yield rb.Finding(f"matches no sample: {entries}", removals.file)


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

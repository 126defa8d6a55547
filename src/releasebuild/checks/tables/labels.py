"""Whether the file of `labels` names the categories that it is meant to. The rules get that `LabelFile`."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.checks.gate import Gate, find
from releasebuild.data.splits.categories import load_labels
from releasebuild.formats.text.labels import in_order


class LabelFile(NamedTuple):
    file: rb.InputFile
    categories: Collection[str]
    ids: list[str]
    """All that the file has."""
    names: dict[str, str]
    """Of those categories that it names."""
    unsure_headers: list[str]
    """Its first line, if that is read as a header but could be a name."""


def checked_names(gate: Gate, ctx: rb.Context, categories: Collection[str]) -> dict[str, str]:
    """The name of each category that has one. An id that is no category's may stand for one in another letter case."""
    if (file := ctx.options.get("labels")) is None:
        return {}
    unsure: list[str] = []
    labels = load_labels(file, categories, unsure.append)
    spare = {id_.casefold(): name for id_, name in labels.items() if id_ not in categories}
    names = {each: name for each in categories if (name := labels.get(each, spare.get(each.casefold())))}
    gate.report(ctx, find([UnusedLabels, AmbiguousLabels], LabelFile(file, categories, list(labels), names, unsure)))
    if names and (unnamed := sorted(set(categories) - names.keys(), key=in_order)):
        ctx.info(f'categories without a label, named "?": {listing(unnamed)}')
    return names


class UnusedLabels(rb.Rule):
    """The file of `labels` names none of the categories."""

    name = "unused-labels"
    gate = ("table-stats", "webdataset-stats")
    severity = "warning"

    def check(self, release: LabelFile) -> Iterator[rb.Finding]:
        if not release.names:
            categories, ids = listing(sorted(release.categories, key=in_order)), listing(release.ids)
            yield rb.Finding(f"names none of the categories {categories}; its ids are {ids}", release.file)


class AmbiguousLabels(rb.Rule):
    """The first line of `labels`, such as `class`, could be a header or a name.

    It is read as a header. If it is a name, every category gets the name of the next one.
    """

    name = "ambiguous-labels"
    gate = ("table-stats", "webdataset-stats")
    severity = "warning"
    since = "0.3"
    hint = "if it is a header, delete the line; if it is a name, write the names as a JSON list"

    def check(self, release: LabelFile) -> Iterator[rb.Finding]:
        for line in release.unsure_headers:
            yield rb.Finding(f"its first line, {line}, is read as a header, but could be the name of 0", release.file)

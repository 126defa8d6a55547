"""Whether the file of `labels` names the categories that it is meant to. The rules get that `LabelFile`."""

from collections.abc import Collection, Iterator

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.checks.gate import Gate, find
from releasebuild.data.splits.categories import LabelFile, read_label_file
from releasebuild.formats.text.labels import in_order


def checked_names(gate: Gate, ctx: rb.Context, categories: Collection[str]) -> dict[str, str]:
    """The name of each category that has one."""
    if "labels" not in ctx.options:
        return {}
    labels = read_label_file(ctx.options["labels"], categories)
    gate.report(ctx, find([UnusedLabels, AmbiguousLabels], labels))
    if labels.names and (unnamed := sorted(set(categories) - labels.names.keys(), key=in_order)):
        ctx.info(f'categories without a label, named "?": {listing(unnamed)}')
    return labels.names


class UnusedLabels(rb.Rule):
    """The file of `labels` names none of the categories."""

    name = "unused-labels"
    gate = ("table-stats", "webdataset-stats")
    severity = "warning"

    def check(self, release: LabelFile) -> Iterator[rb.Finding]:
        if not release.names:
            categories = listing(sorted(release.categories, key=in_order))
            yield rb.Finding(
                f"names none of the categories {categories}; its ids are {listing(release.ids)}", release.file
            )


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

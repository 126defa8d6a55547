"""The rules for the rows that `parquet-pack` is about to write. They get the `Selection`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing

if TYPE_CHECKING:
    from releasebuild.data.shards.rows.selection import Selection


class MissingColumn(rb.Rule):
    """A source has no rows, or lacks a column that other sources have. Its rows get null there."""

    name = "missing-column"
    gate = "parquet-pack"
    severity = "warning"
    since = "0.3"
    hint = 'if the column has another name there, list both: columns = { text = ["text", "body"] }'

    def check(self, selection: Selection) -> Iterator[rb.Finding]:
        sources = selection.sources
        present: dict[rb.InputFile, set[str]] = {}
        for batch in sources.batches:
            present.setdefault(batch.file, set()).update(batch.schema.names)
        for file in sources.files:
            if file not in present:
                yield rb.Finding("has no rows", file, hint="export it again, or exclude it")
            elif missing := [name for name in sources.kept if name not in present[file]]:
                yield rb.Finding(f"has no column {listing(missing)}, so its rows have null there", file)


class SuspectHeader(rb.Rule):
    """A column that is kept has no name, or a name starts or ends with a space.

    The file may have a title above its header, row numbers from pandas, or a space after each comma.
    """

    name = "suspect-header"
    gate = "parquet-pack"
    severity = "warning"
    since = "0.3"

    def check(self, selection: Selection) -> Iterator[rb.Finding]:
        for name, file in selection.sources.names_seen.items():
            if name.startswith("Unnamed: ") and name in selection.sources.kept:
                hint = "the first line must be the header; to leave the column out, set columns"
                yield rb.Finding(f"has a column without a name, which would be called {name!r}", file, hint=hint)
            elif name.startswith(" "):
                hint = "remove the spaces after the commas, or they become part of the values"
                yield rb.Finding(f"has a column whose name starts with a space: {name!r}", file, hint=hint)
            elif name.endswith(" ") and name in selection.sources.kept:
                hint = "remove the space, or name the column in columns"
                yield rb.Finding(f"has a column whose name ends with a space: {name!r}", file, hint=hint)


class RepeatedKey(rb.Rule):
    """Two rows of a split have the same `key`. An entry of `remove` takes down both."""

    name = "repeated-key"
    gate = "parquet-pack"
    severity = "warning"
    since = "0.3"
    hint = "to keep only the first, list the column under unique"

    def check(self, selection: Selection) -> Iterator[rb.Finding]:
        if len(pairs := selection.rows_with_one_key()):
            (first, its_number), (file, number) = map(selection.sources.locate, pairs[0])
            more = f" (and {counted(len(pairs) - 1, 'more row')} like it)" if len(pairs) > 1 else ""
            yield rb.Finding(f"row {number} has the same key as row {its_number} of {first.spelled}{more}", file)

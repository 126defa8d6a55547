"""The `parquet-pack` step."""

from collections.abc import Mapping
from contextlib import closing
from importlib.util import find_spec
from typing import Any

import releasebuild.api as rb
from releasebuild.checks.catalogue import rules_in
from releasebuild.checks.gate import IGNORE, Gate, find
from releasebuild.data.shards.packing.options import PARQUET_SHARD_SIZE, SEED, check_placement, placement_options
from releasebuild.data.splits.options import BENCHMARKS, TEXT

_COLUMNS = {"type": "array", "items": TEXT, "uniqueItems": True, "default": []}
_OPTIONS = {
    "columns": {
        "type": "object",
        "minProperties": 1,
        "additionalProperties": {"type": "array", "items": TEXT, "minItems": 1},
        "description": 'The columns to keep, each with its names in the sources: { text = ["text", "body"] }.',
    },
    "key": {**TEXT, "description": "The column that identifies a row. By default, the row's digest does."},
    "unique": {**_COLUMNS, "description": "Columns by which repeated rows are dropped. The first row stays."},
    "benchmarks": {**BENCHMARKS, "description": "Files of test questions. Overlapping rows are dropped."},
    "remove": {**TEXT, "format": "file", "description": "A file that lists the rows to leave out."},
    "classes": {**_COLUMNS, "description": "Columns that load as ClassLabel."},
    **placement_options(PARQUET_SHARD_SIZE),
    "group": {**TEXT, "description": "A column whose equal values stay in one split, such as a user or a source."},
    "seed": SEED,
    "ignore": IGNORE,
}


class ParquetPack(Gate):
    """Pack JSON Lines, CSV or Parquet into shuffled Parquet shards for the Hub."""

    name = "parquet-pack"
    produces = "folder"
    options: Mapping[str, Any] = {"properties": _OPTIONS}
    since = "0.3"

    def configure(self, setup: rb.Setup) -> None:
        super().configure(setup)
        check_placement(options := setup.options)
        if "columns" in options and (
            dropped := [name for name in options["classes"] if name not in options["columns"]]
        ):
            raise rb.OptionError("classes", f"names {dropped[0]}, which columns does not keep")
        if find_spec("pyarrow") is None:
            raise rb.OptionError("uses", "is parquet-pack, which needs pyarrow", hint="run: pip install pyarrow")

    def run(self, ctx: rb.Context) -> None:
        from releasebuild.checks.shards import rows, takedowns
        from releasebuild.data.shards.problems import at_most, fail
        from releasebuild.data.shards.rows.selection import Selection
        from releasebuild.data.shards.rows.sources import Sources
        from releasebuild.data.shards.rows.spill import Spill
        from releasebuild.data.shards.rows.writing import write_rows

        with closing(Spill(ctx)) as spill:
            selection = Selection(ctx, Sources(ctx, spill))
            fail(ctx, selection.removals.problems)
            found = at_most([*find(rules_in(takedowns), selection.removals), *find(rules_in(rows), selection)])
            if self.report(ctx, found) and not selection.removals.problems:
                write_rows(ctx, selection)


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [ParquetPack]

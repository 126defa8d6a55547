"""The `table-stats` step."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import releasebuild.api as rb
from releasebuild.checks.gate import IGNORE, Gate
from releasebuild.data.splits.options import ALLOW_SHARED, EXPECT, HUB_SPLITS, LABELS, TEXT, check_countable

_COLUMNS = {"type": "array", "items": TEXT, "default": []}
_OPTIONS = {
    "splits": HUB_SPLITS,
    "expect": {**EXPECT, "description": "Counts of shards or samples that must hold: { train = { samples = 50000 } }."},
    "category": {**TEXT, "description": "The column that holds a row's category."},
    "labels": LABELS,
    "disjoint": {**_COLUMNS, "description": "Columns whose values must not occur in two splits."},
    "unique": {**_COLUMNS, "description": "Columns whose values must not repeat in one split."},
    "allow_shared": ALLOW_SHARED,
    "ignore": IGNORE,
}


class TableStats(Gate):
    """Measure a dataset's Parquet, JSON Lines or CSV files, and fail if they would not load or splits leak."""

    name = "table-stats"
    produces = "file"
    options: Mapping[str, Any] = {"properties": _OPTIONS}
    revision = 3

    def configure(self, setup: rb.Setup) -> None:
        super().configure(setup)
        options = setup.options
        if "labels" in options and "category" not in options:
            raise rb.OptionError("labels", "needs category, the column whose values it names")
        if "allow_shared" in options and not options["disjoint"]:
            raise rb.OptionError("allow_shared", "needs disjoint, the columns to compare")
        check_countable(options, ("shards", "samples"))
        if find_spec("pyarrow") is None:
            hint = 'run pip install pyarrow, or pip install ".[tables]" in a clone of releasebuild'
            raise rb.OptionError("uses", "is table-stats, which needs pyarrow", hint=hint)

    def run(self, ctx: rb.Context) -> None:
        from releasebuild.steps.dataset.tables.statistics import write_statistics

        write_statistics(self, ctx)


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [TableStats]

"""What the tables of one split add up to."""

from base64 import b64decode
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

import releasebuild.api as rb
from releasebuild.api.wording import columns, counted
from releasebuild.data.splits.categories import category_table
from releasebuild.data.tables.measure import Measurement
from releasebuild.data.tables.reading import Table
from releasebuild.data.tables.values import DIGEST_SIZE
from releasebuild.formats.text.labels import in_order

DIGEST = np.dtype(f"S{DIGEST_SIZE}")
Digests = NDArray[np.bytes_]

_TABLE_ROWS = 10


@dataclass
class Split:
    name: str
    types: dict[str, str]
    tables: list[Table] = field(default_factory=list)
    rows: int = 0
    filled: Counter[str] = field(default_factory=Counter)
    categories: Counter[str] = field(default_factory=Counter)
    digests: defaultdict[str, list[Digests]] = field(default_factory=lambda: defaultdict(list))
    """By key, for each table."""

    @property
    def size(self) -> int:
        return sum(table["file"].size for table in self.tables)

    def add(self, table: Table, measurement: Measurement) -> None:
        self.tables.append(table)
        self.rows += measurement["rows"]
        self.types |= {name: kind for name, kind in measurement["types"].items() if name not in self.types}
        self.filled.update(measurement["filled"])
        self.categories.update(measurement["categories"])
        for key, joined in measurement["digests"].items():
            self.digests[key].append(np.frombuffer(b64decode(joined), DIGEST))

    def describe(self, labels: Mapping[str, str] | None) -> dict[str, Any]:
        """`labels` is None unless categories are asked for."""
        document: dict[str, Any] = {
            "n_shards": len(self.tables),
            "n_samples": self.rows,
            "bytes": self.size,
            "columns": {n: {"type": kind, "nulls": self.rows - self.filled[n]} for n, kind in self.types.items()},
        }
        if labels is not None:
            document["samples_per_category"] = {
                category: {"n_samples": self.categories[category], "name": labels.get(category, "?")}
                for category in sorted(self.categories, key=in_order)
            }
        return document

    def summary(self, labels: Mapping[str, str] | None) -> str:
        """The totals, then the largest categories or else the columns."""
        totals = f"{counted(len(self.tables), 'file')}, {counted(self.rows, 'row')}, {rb.format_size(self.size)}"
        if labels is not None:
            rows = category_table(self.categories, labels, "rows")
        else:
            rows = [["column", "type", "nulls"]]
            rows += [[name, kind[:40], f"{self.rows - self.filled[name]:,}"] for name, kind in self.types.items()]
        lines = columns(rows[: _TABLE_ROWS + 1], numbers_from=len(rows[0]) - 1)
        if (more := len(rows) - 1 - _TABLE_ROWS) > 0:
            lines.append(f"and {more:,} more")
        return "\n  ".join([f"{self.name}: {totals}", *lines])

"""What the tables of one split add up to."""

from base64 import b64decode
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from releasebuild.data.rows.digests import DIGEST, Digests
from releasebuild.data.tables.measure import TableCounts
from releasebuild.data.tables.reading import TableFile


@dataclass
class TableSplit:
    name: str
    types: dict[str, str]
    tables: list[TableFile] = field(default_factory=list)
    rows: int = 0
    filled: Counter[str] = field(default_factory=Counter)
    categories: Counter[str] = field(default_factory=Counter)
    digests: defaultdict[str, list[Digests]] = field(default_factory=lambda: defaultdict(list))
    """By key, for each table."""

    def add(self, table: TableFile, counts: TableCounts) -> None:
        self.tables.append(table)
        self.rows += counts["rows"]
        self.types |= {name: kind for name, kind in counts["types"].items() if name not in self.types}
        self.filled.update(counts["filled"])
        self.categories.update(counts["categories"])
        for key, joined in counts["digests"].items():
            self.digests[key].append(np.frombuffer(b64decode(joined), DIGEST))

    def describe(self) -> dict[str, Any]:
        return {
            "n_shards": len(self.tables),
            "n_samples": self.rows,
            "bytes": sum(table["file"].size for table in self.tables),
            "columns": {n: {"type": kind, "nulls": self.rows - self.filled[n]} for n, kind in self.types.items()},
        }

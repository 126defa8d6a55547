"""What the categories of a dataset are called, and how they are shown."""

from collections.abc import Collection, Mapping

import releasebuild.api as rb
from releasebuild.formats.errors import FormatError
from releasebuild.formats.text.labels import Unsure, in_order, read_labels


def load_labels(file: rb.InputFile | None, categories: Collection[str], unsure: Unsure = len) -> dict[str, str]:
    if file is None:
        return {}
    with rb.blame(file, FormatError), file.open() as stream:
        return read_labels(stream, categories, named_json=file.name.lower().endswith(".json"), unsure=unsure)


def category_table(counts: Mapping[str, int], names: Mapping[str, str], unit: str) -> list[list[str]]:
    """A heading, then the categories from the largest down. The counts are the last column."""
    rows = [["category", "name", unit]] + [
        [category, names.get(category, "?"), f"{counts[category]:,}"]
        for category in sorted(counts, key=lambda category: (-counts[category], in_order(category)))
    ]
    return rows if any(category in names for category in counts) else [row[::2] for row in rows]

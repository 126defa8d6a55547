"""Tells the subsets of a dataset, such as `cola/` and `mnli/`, each of which needs a config of its own."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from releasebuild.api.files import InputFile
from releasebuild.conventions.splits import split_word
from releasebuild.formats.errors import FormatError
from releasebuild.scaffold.tree import FileTree, common_folder


def find_subsets(top: FileTree, tables: Sequence[str]) -> dict[str, list[str]]:
    """The tables by config, if folders have splits of their own and differ in their columns. Otherwise nothing.

    Folders with the same columns load as one. A table in no split is more likely a shard that went wrong.
    """
    root = common_folder(tables)
    folders = defaultdict(list)
    for path in tables:
        folder, _, inside = path[len(root) :].lstrip("/").partition("/")
        if not split_word(inside) or split_word(folder) == folder.lower():
            return {}
        folders[folder].append(path)
    subsets = {re.sub(r"[^A-Za-z0-9_-]", "_", folder): paths for folder, paths in folders.items()}
    if not 1 < len(subsets) == len(folders):
        return {}
    firsts = (next((path for path in paths if "train" in path), paths[0]) for paths in subsets.values())
    return subsets if len({columns for path in firsts if (columns := _columns(top.files[path]))}) > 1 else {}


def _columns(file: InputFile) -> frozenset[str]:
    """Empty without pyarrow, or for a broken file: `table-stats` will say so."""
    with suppress(ImportError, FormatError):
        from releasebuild.data.rows.reader import read_batches

        with file.open() as stream:
            for batch in read_batches(stream, file.name, note=len):
                return frozenset(batch.column_names)
    return frozenset()

"""What the first rows of tables show: subsets such as `cola/` and `mnli/`, and a column of classes."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from releasebuild.api.files import InputFile
from releasebuild.conventions.splits import split_word
from releasebuild.formats.errors import FormatError
from releasebuild.scaffold.tree import FileTree, common_folder

_CLASS_COLUMNS = ("label", "labels", "class", "category")
_ROWS_READ = 1000
_FEW_CLASSES = 20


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
    shapes = {frozenset(columns) for path in firsts if (columns := _first_rows(top.files[path]))}
    return subsets if len(shapes) > 1 else {}


def class_column(top: FileTree, splits: Mapping[str, Sequence[str]]) -> str | None:
    """A column that is named like one of classes, and that has a few short values in every split."""
    firsts = [_first_rows(top.files[paths[0]]) for paths in splits.values()]
    for name in (name for name in firsts[0] if name.lower() in _CLASS_COLUMNS):
        values = [[value for value in columns.get(name, ()) if value is not None] for columns in firsts]
        if all(values) and all(isinstance(value, str | int) and len(str(value)) < 100 for value in chain(*values)):
            return name if len(set(values[0])) <= max(_FEW_CLASSES, len(values[0]) // 2) else None
    return None


def _first_rows(file: InputFile) -> dict[str, list[Any]]:
    """By column, with values only in those that may be classes. Empty without pyarrow, or for a broken file."""
    with suppress(ImportError, FormatError, ValueError, OverflowError):
        from releasebuild.data.rows.reader import read_batches

        with file.open() as stream:
            for batch in read_batches(stream, file.name, note=len):
                return {
                    name: column[:_ROWS_READ].to_pylist() if name.lower() in _CLASS_COLUMNS else []
                    for name, column in zip(batch.column_names, batch.columns, strict=True)
                }
    return {}

"""The schemas of the options that more than one step has."""

from collections.abc import Collection, Mapping
from typing import Any

import releasebuild.api as rb

TEXT = {"type": "string", "minLength": 1}

SPLITS = {
    "type": "object",
    "minProperties": 1,
    "additionalProperties": {"type": "array", "minItems": 1, "items": {**TEXT, "format": "pattern"}},
    "description": 'Patterns for each split, such as { train = "train-*", val = "val-*" }. By default, folders.',
}
HUB_SPLITS = {**SPLITS, "description": 'Patterns for each split, such as { train = "a-*" }. By default, as on the Hub.'}
EXPECT = {
    "type": "object",
    "additionalProperties": {
        "type": "object",
        "minProperties": 1,
        "additionalProperties": {"type": "integer", "minimum": 0},
    },
    "description": "Counts of shards, samples or objects that must hold, such as { train = { samples = 50000 } }.",
}
LABELS = {**TEXT, "format": "file", "description": "File of category names: JSON, TSV, CSV, or one on each line."}
ALLOW_SHARED = {**TEXT, "format": "file", "description": "File of ids or digests that two splits are known to share."}
BENCHMARKS = {
    "type": "array",
    "items": {**TEXT, "format": "files"},
    "description": "Files or folders of test questions that no row may contain.",
}


def benchmark_files(options: Mapping[str, Any]) -> list[rb.InputFile]:
    return [file for files in options.get("benchmarks", ()) for file in files]


def check_countable(options: Mapping[str, Any], words: Collection[str]) -> None:
    """Refuse an `expect` that counts anything else."""
    for split, counts in options.get("expect", {}).items():
        if unknown := sorted(counts.keys() - words):
            raise rb.OptionError("expect", f"cannot count {unknown[0]} in {split}, only {', '.join(sorted(words))}")

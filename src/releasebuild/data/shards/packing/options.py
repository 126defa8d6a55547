"""The options that both packing steps have."""

import math
import re
from collections.abc import Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.api.sizes import parse_size

TAR_SHARD_SIZE = "1GB"
PARQUET_SHARD_SIZE = "500MB"
MAX_SHARDS = 1 << 16
"""Of one split: the last power of two with five digits."""

_COUNT = {"type": "integer", "minimum": 1, "maximum": MAX_SHARDS}

SEED = {"type": "integer", "default": 0, "description": "Another seed gives another order, and other splits."}


def placement_options(shard_size: str) -> dict[str, dict[str, Any]]:
    return {
        "shard_size": {
            "type": ["string", "integer", "object"],
            "additionalProperties": {"type": ["string", "integer"]},
            "default": shard_size,
            "description": 'The size to aim for, for all splits or by split: { train = "1GB", test = "100MB" }.',
        },
        "shards": {
            **_COUNT,
            "type": ["integer", "object"],
            "additionalProperties": _COUNT,
            "description": "The number of shards, in place of a size, for all splits or by split: { train = 64 }.",
        },
        "splits": {
            "type": "object",
            "minProperties": 1,
            "additionalProperties": {"type": "number", "minimum": 0, "maximum": 1},
            "description": "Fractions: { train = 0.9, validation = 0.1 }. By default, the names of the inputs decide.",
        },
    }


def check_placement(options: Mapping[str, Any]) -> None:
    sizes = options["shard_size"]
    for size in sizes.values() if isinstance(sizes, dict) else [sizes]:
        try:
            parse_size(size)
        except ValueError:
            hint = 'write bytes, or a string like "1GB" or "512MiB"'
            raise rb.OptionError("shard_size", f"is not a size: {size!r}", hint=hint) from None
    if fractions := options.get("splits"):
        if not math.isclose(total := sum(fractions.values()), 1, abs_tol=0.011):
            raise rb.OptionError("splits", f"has fractions that add up to {total:g}, not 1")
        if odd := [name for name in fractions if not re.fullmatch(r"\w+", name)]:
            raise rb.OptionError("splits", f"cannot name a split {odd[0]!r}", hint="use letters, digits and _")

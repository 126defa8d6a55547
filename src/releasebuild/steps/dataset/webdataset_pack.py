"""The `webdataset-pack` step."""

import math
import re
from collections.abc import Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.api.sizes import parse_size
from releasebuild.checks.findings import ignore_option
from releasebuild.data.splits.options import TEXT

SHARD_SIZE = "1GB"
MAX_SHARDS = 1 << 16
"""Of one split: the last power of two with five digits."""

_FINDINGS = (
    "class-case cut-image invalid-json mixed-columns mixed-extensions no-class not-an-image not-removed undecodable"
)
_COUNT = {"type": "integer", "minimum": 1, "maximum": MAX_SHARDS}

_OPTIONS: dict[str, dict[str, Any]] = {
    "shard_size": {
        "type": ["string", "integer", "object"],
        "additionalProperties": {"type": ["string", "integer"]},
        "default": SHARD_SIZE,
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
        "description": "Fractions: { train = 0.9, validation = 0.1 }. By default, folders so named, else train.",
    },
    "classes": {
        "type": "boolean",
        "default": False,
        "description": "A file's folder is its class: write a cls member, and classes.txt.",
    },
    "table": {
        **TEXT,
        "format": "file",
        "description": "CSV, TSV or JSON Lines. A sample's row becomes its json member.",
    },
    "key": {**TEXT, "description": "The table's column that names the file."},
    "group": {**TEXT, "description": "A column whose equal values stay in one split, such as a patient or a speaker."},
    "remove": {**TEXT, "format": "file", "description": "File of samples to leave out, by file name or key."},
    "seed": {"type": "integer", "default": 0, "description": "Another seed gives another order, and other splits."},
    "ignore": ignore_option(_FINDINGS.split()),
}


class WebDatasetPack(rb.Step):
    """Pack loose files into shuffled tar shards, of which one changes when a sample is added or removed."""

    name = "webdataset-pack"
    produces = "folder"
    options: Mapping[str, Any] = {"properties": _OPTIONS}
    revision = 2

    def configure(self, setup: rb.Setup) -> None:
        options = setup.options
        for option, needed in (("table", "key"), ("key", "table"), ("group", "table")):
            if option in options and needed not in options:
                raise rb.OptionError(option, f"needs {needed}", hint=_OPTIONS[needed]["description"])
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

    def run(self, ctx: rb.Context) -> None:
        from releasebuild.data.shards.packing.pack import write_shards

        write_shards(ctx)


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [WebDatasetPack]

"""The `tar-index` step."""

from collections.abc import Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.checks.gate import IGNORE, Gate
from releasebuild.data.splits.options import SPLITS

_OPTIONS: dict[str, dict[str, Any]] = {
    "formats": {
        "type": "array",
        "items": {"type": "string", "enum": ["native", "wids", "dali", "sizes", "npy"]},
        "minItems": 1,
        "default": ["native"],
        "description": "Which indexes to write: native, wids, dali, sizes, npy.",
    },
    "members": {
        "type": "array",
        "items": {"type": "string", "minLength": 1, "format": "pattern"},
        "minItems": 1,
        "description": 'Patterns of the members to index, such as "*.JPEG". By default, every regular file.',
    },
    "naming": {
        "type": "string",
        "enum": ["shard", "stem"],
        "default": "shard",
        "description": "For native: shard gives 0.tar.index, and stem gives 0.rbidx, which datasets leaves alone.",
    },
    "per_split": {"type": "boolean", "default": False, "description": "For wids: write one list for each split."},
    "splits": {**SPLITS, "description": "For per_split: patterns for each split. By default, folders."},
    "base": {
        "type": "string",
        "description": "For wids and npy: the folder or URL that replaces the shards' common folder in written paths.",
    },
    "tarlog_base": {"type": "string", "description": "For npy: what replaces the logs' folder in written paths."},
    "class_names": {
        "type": "string",
        "format": "file",
        "description": "For npy: a TSV of shard stem and class name. By default, a class is named by its stem.",
    },
    "min_count": {
        "type": "integer",
        "minimum": 0,
        "default": 0,
        "description": "For npy: keep the classes that have more members than this.",
    },
    "ignore": IGNORE,
}

_FORMATS_OF_OPTION = {
    "naming": ("native",),
    "per_split": ("wids",),
    "base": ("wids", "npy"),
    "tarlog_base": ("npy",),
    "class_names": ("npy",),
    "min_count": ("npy",),
}


class TarIndex(Gate):
    """Index tar shards for random access without unpacking them."""

    name = "tar-index"
    produces = "folder"
    options: Mapping[str, Any] = {"properties": _OPTIONS}
    revision = 3

    def configure(self, setup: rb.Setup) -> None:
        super().configure(setup)
        self._output = setup.output or ""
        chosen = set(setup.options["formats"])
        for option, formats in _FORMATS_OF_OPTION.items():
            is_set = setup.options.get(option) not in (None, "", _OPTIONS[option].get("default"))
            if is_set and chosen.isdisjoint(formats):
                raise rb.OptionError(option, f"has no effect unless formats includes {' or '.join(formats)}")
        if "members" in setup.options and chosen == {"wids"}:
            raise rb.OptionError("members", "has no effect on wids, which reads every member of a shard")
        if "splits" in setup.options and not setup.options["per_split"]:
            raise rb.OptionError("splits", "has no effect unless per_split is true")

    def run(self, ctx: rb.Context) -> None:
        from releasebuild.steps.dataset.shards.index import write_indexes

        write_indexes(self, ctx, self._output)


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [TarIndex]

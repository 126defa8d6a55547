"""The `tar-index` step."""

from collections.abc import Mapping
from typing import Any

import releasebuild.api as rb

_OPTIONS = {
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
}

_FORMATS_OF_OPTION = {"base": ("wids", "npy"), "tarlog_base": ("npy",), "class_names": ("npy",), "min_count": ("npy",)}


class TarIndex(rb.Step):
    """Index tar shards for random access without unpacking them."""

    name = "tar-index"
    produces = "folder"
    options: Mapping[str, Any] = {"properties": _OPTIONS}

    def configure(self, setup: rb.Setup) -> None:
        chosen = set(setup.options["formats"])
        for option, formats in _FORMATS_OF_OPTION.items():
            if setup.options.get(option) and chosen.isdisjoint(formats):
                raise rb.OptionError(option, f"has no effect unless formats includes {' or '.join(formats)}")
        if "members" in setup.options and chosen == {"wids"}:
            raise rb.OptionError("members", "has no effect on wids, which reads every member of a shard")

    def run(self, ctx: rb.Context) -> None:
        from releasebuild.steps.dataset.shards.indexing.indexes import write_indexes

        write_indexes(ctx)


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [TarIndex]

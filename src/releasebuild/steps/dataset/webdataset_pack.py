"""The `webdataset-pack` step."""

from collections.abc import Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.checks.gate import IGNORE, Gate
from releasebuild.data.shards.packing.options import SEED, TAR_SHARD_SIZE, check_placement, placement_options
from releasebuild.data.splits.options import TEXT

_OPTIONS: dict[str, dict[str, Any]] = {
    **placement_options(TAR_SHARD_SIZE),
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
    "remove": {**TEXT, "format": "file", "description": "A file that lists the samples to leave out."},
    "seed": SEED,
    "ignore": IGNORE,
}


class WebDatasetPack(Gate):
    """Pack loose files into shuffled tar shards, of which one changes when a sample is added or removed."""

    name = "webdataset-pack"
    produces = "folder"
    options: Mapping[str, Any] = {"properties": _OPTIONS}
    revision = 3

    def configure(self, setup: rb.Setup) -> None:
        super().configure(setup)
        options = setup.options
        for option, needed in (("table", "key"), ("key", "table"), ("group", "table")):
            if option in options and needed not in options:
                raise rb.OptionError(option, f"needs {needed}", hint=_OPTIONS[needed]["description"])
        check_placement(options)

    def run(self, ctx: rb.Context) -> None:
        from releasebuild.steps.dataset.shards.pack_samples import pack_samples

        pack_samples(self, ctx)


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [WebDatasetPack]

"""The `safetensors-reshard` step."""

from collections.abc import Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.checkpoints.options import SHARD_OPTIONS, check_shard_options


class SafetensorsReshard(rb.Step):
    """Rewrite safetensors checkpoints as shards of a given size, with index, manifest and the files beside them."""

    name = "safetensors-reshard"
    produces = "folder"
    unique_names = True
    revision = 2
    options: Mapping[str, Any] = {"properties": SHARD_OPTIONS}

    def configure(self, setup: rb.Setup) -> None:
        check_shard_options(setup)

    def run(self, ctx: rb.Context) -> None:
        # Imported here, so that a build with nothing to do does not load the readers.
        from releasebuild.checkpoints.checkpoint import SAFETENSORS_FORMAT
        from releasebuild.checkpoints.release import write_release

        write_release(ctx, SAFETENSORS_FORMAT)


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [SafetensorsReshard]

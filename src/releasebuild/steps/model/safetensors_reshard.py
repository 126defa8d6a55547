"""The `safetensors-reshard` step."""

from collections.abc import Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.checkpoints.options import SHARD_OPTIONS, WeightsStep


class SafetensorsReshard(WeightsStep):
    """Rewrite safetensors checkpoints as shards of a given size, with index, manifest and the files beside them."""

    name = "safetensors-reshard"
    revision = 2
    options: Mapping[str, Any] = {"properties": SHARD_OPTIONS}

    def run(self, ctx: rb.Context) -> None:
        from releasebuild.checkpoints.checkpoint import SAFETENSORS_FORMAT
        from releasebuild.checkpoints.release import write_release

        write_release(ctx, SAFETENSORS_FORMAT)


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [SafetensorsReshard]

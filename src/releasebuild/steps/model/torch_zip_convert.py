"""The `torch-zip-convert` step."""

from collections.abc import Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.checkpoints.options import TORCH_OPTIONS, WeightsStep


class TorchZipConvert(WeightsStep):
    """Convert PyTorch checkpoints to safetensors shards, without torch and without running their code."""

    name = "torch-zip-convert"
    revision = 3
    options: Mapping[str, Any] = {"properties": TORCH_OPTIONS}

    def run(self, ctx: rb.Context) -> None:
        from releasebuild.checkpoints.distributed import refuse_ranks
        from releasebuild.checkpoints.release import write_release
        from releasebuild.checkpoints.selection import TORCH_FORMAT

        write_release(ctx, TORCH_FORMAT._replace(validate=refuse_ranks))


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [TorchZipConvert]

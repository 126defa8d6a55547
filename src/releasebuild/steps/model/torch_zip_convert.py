"""The `torch-zip-convert` step."""

from collections.abc import Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.checkpoints.options import TORCH_OPTIONS, check_shard_options


class TorchZipConvert(rb.Step):
    """Convert PyTorch checkpoints to safetensors shards, without torch and without running their code."""

    name = "torch-zip-convert"
    produces = "folder"
    unique_names = True
    revision = 2
    options: Mapping[str, Any] = {"properties": TORCH_OPTIONS}

    def configure(self, setup: rb.Setup) -> None:
        check_shard_options(setup)

    def run(self, ctx: rb.Context) -> None:
        # Imported here, so that a build with nothing to do does not load the readers.
        from releasebuild.checkpoints.distributed import refuse_ranks
        from releasebuild.checkpoints.release import write_release
        from releasebuild.checkpoints.selection import TORCH_FORMAT

        write_release(ctx, TORCH_FORMAT._replace(screen=refuse_ranks))


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [TorchZipConvert]

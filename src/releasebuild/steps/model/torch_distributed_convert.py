"""The `torch-distributed-convert` step."""

from collections.abc import Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.checkpoints.options import TORCH_OPTIONS, check_shard_options


class TorchDistributedConvert(rb.Step):
    """Join the rank files of FSDP, tensor parallelism or DeepSpeed ZeRO into safetensors shards, without torch."""

    name = "torch-distributed-convert"
    produces = "folder"
    unique_names = True
    hidden_files = True
    options: Mapping[str, Any] = {"properties": TORCH_OPTIONS}

    def configure(self, setup: rb.Setup) -> None:
        check_shard_options(setup)

    def run(self, ctx: rb.Context) -> None:
        # Imported here, so that a build with nothing to do does not load the readers.
        from releasebuild.checkpoints.distributed import DISTRIBUTED
        from releasebuild.checkpoints.release import write_release

        write_release(ctx, DISTRIBUTED)


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [TorchDistributedConvert]

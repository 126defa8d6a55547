"""The `torch-distributed-convert` step."""

import releasebuild.api as rb
from releasebuild.checkpoints.options import TORCH_SCHEMA, WeightsStep


class TorchDistributedConvert(WeightsStep):
    """Join the rank files of FSDP, tensor parallelism or DeepSpeed ZeRO into safetensors shards, without torch."""

    name = "torch-distributed-convert"
    hidden_files = True
    revision = 2
    options = TORCH_SCHEMA

    def run(self, ctx: rb.Context) -> None:
        from releasebuild.checkpoints.distributed import DISTRIBUTED
        from releasebuild.checkpoints.release import write_release

        write_release(ctx, DISTRIBUTED)


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [TorchDistributedConvert]

"""The `torch-zip-convert` step."""

import releasebuild.api as rb
from releasebuild.checkpoints.options import TORCH_SCHEMA, WeightsStep


class TorchZipConvert(WeightsStep):
    """Convert PyTorch checkpoints to safetensors shards, without torch and without running their code."""

    name = "torch-zip-convert"
    revision = 3
    options = TORCH_SCHEMA

    def run(self, ctx: rb.Context) -> None:
        from releasebuild.checkpoints.distributed import refuse_ranks
        from releasebuild.checkpoints.release import write_release
        from releasebuild.checkpoints.selection import TORCH_FORMAT

        write_release(ctx, TORCH_FORMAT._replace(validate=refuse_ranks))


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [TorchZipConvert]

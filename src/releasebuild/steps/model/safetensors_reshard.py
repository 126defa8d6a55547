"""The `safetensors-reshard` step."""

import releasebuild.api as rb
from releasebuild.checkpoints.options import SHARD_SCHEMA, WeightsStep


class SafetensorsReshard(WeightsStep):
    """Rewrite safetensors checkpoints as shards of a given size, with index, manifest and the files beside them."""

    name = "safetensors-reshard"
    revision = 3
    options = SHARD_SCHEMA

    def run(self, ctx: rb.Context) -> None:
        from releasebuild.checkpoints.checkpoint import SAFETENSORS_FORMAT
        from releasebuild.checkpoints.distributed import refuse_slices, without_joined_slices
        from releasebuild.checkpoints.release import write_release

        write_release(ctx, SAFETENSORS_FORMAT._replace(rearrange=without_joined_slices, validate=refuse_slices))


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [SafetensorsReshard]

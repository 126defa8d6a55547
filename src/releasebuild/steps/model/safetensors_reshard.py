"""The `safetensors-reshard` step."""

from collections.abc import Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.steps.model.weights.options import SHARD_OPTIONS, check_shard_options


class SafetensorsReshard(rb.Step):
    """Rewrite safetensors checkpoints as shards of a given size, with index, manifest and the files beside them."""

    name = "safetensors-reshard"
    produces = "folder"
    unique_names = True
    options: Mapping[str, Any] = {"properties": SHARD_OPTIONS}

    def configure(self, setup: rb.Setup) -> None:
        check_shard_options(setup)

    def run(self, ctx: rb.Context) -> None:
        # Imported here, so that a build with nothing to do does not load the readers.
        from releasebuild.steps.model.weights.checkpoint import load_safetensors
        from releasebuild.steps.model.weights.discovery import find_safetensors
        from releasebuild.steps.model.weights.release import SourceFormat, write_release

        hint = "give it a .safetensors file or a folder with one; PyTorch files need torch-zip-convert"
        write_release(ctx, SourceFormat("safetensors", find_safetensors, load_safetensors, hint))


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [SafetensorsReshard]

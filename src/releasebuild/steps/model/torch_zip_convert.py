"""The `torch-zip-convert` step."""

from collections.abc import Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.steps.model.weights.options import SHARD_OPTIONS, check_shard_options


class TorchZipConvert(rb.Step):
    """Convert PyTorch checkpoints to safetensors shards, without torch and without running their code."""

    name = "torch-zip-convert"
    produces = "folder"
    unique_names = True
    options: Mapping[str, Any] = {
        "properties": {
            "select": {
                "type": ["string", "array"],
                "items": {"type": "string"},
                "description": "The dotted key, or the list of keys, of the mapping to convert. By default the only "
                "one that holds tensors.",
            },
            "drop": {
                "type": "array",
                "items": {"type": "string", "format": "pattern"},
                "default": [],
                "description": "Patterns of tensor names to leave out.",
            },
            "strip_prefix": {
                "type": "array",
                "items": {"type": "string", "minLength": 1},
                "default": [],
                "description": "Prefixes to remove from tensor names, such as `module.`.",
            },
            "tied": {
                "enum": ["keep", "drop"],
                "default": "keep",
                "description": "Whether a tensor with several names is written under each, or only under the first.",
            },
            **SHARD_OPTIONS,
        }
    }

    def configure(self, setup: rb.Setup) -> None:
        check_shard_options(setup)

    def run(self, ctx: rb.Context) -> None:
        # Imported here, so that a build with nothing to do does not load the readers.
        from releasebuild.steps.model.weights.conversion import load_torch
        from releasebuild.steps.model.weights.discovery import find_torch
        from releasebuild.steps.model.weights.release import SourceFormat, write_release

        hint = "give it a .pt, .pth, .bin or .ckpt file, or a folder with one; safetensors need safetensors-reshard"
        write_release(ctx, SourceFormat("PyTorch", find_torch, load_torch, hint))


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [TorchZipConvert]

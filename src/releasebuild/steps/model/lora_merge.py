"""The `lora-merge` step."""

from collections.abc import Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.checkpoints.options import SHARD_OPTIONS, WeightsStep


class LoraMerge(WeightsStep):
    """Add a PEFT LoRA adapter to its base model and write the result as safetensors shards, without torch."""

    name = "lora-merge"
    options: Mapping[str, Any] = {
        "properties": {
            "base_model": {
                "type": "string",
                "format": "files",
                "description": "The files of the base model: a folder, or a step such as `@base`.",
            },
            **{f"{key}_id" if key == "base_model" else key: option for key, option in SHARD_OPTIONS.items()},
        },
        "required": ["base_model"],
    }

    def run(self, ctx: rb.Context) -> None:
        from releasebuild.checkpoints.lora.source import write_merged

        write_merged(ctx)


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [LoraMerge]

"""The JSON files beside a checkpoint's shards: the index for loaders, and the manifest for people."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import releasebuild.api as rb
from releasebuild.checkpoints.planning import ShardPlan
from releasebuild.checkpoints.shards import WrittenShard
from releasebuild.formats.weights.index import WeightIndex


def index_of(plan: ShardPlan) -> dict[str, Any]:
    checkpoint = plan.checkpoint
    _, metadata, extra = checkpoint.source.index or WeightIndex({}, {}, {})
    weight_map = {name: shard.name for shard in plan.shards for name in shard.tensors}
    return WeightIndex(weight_map, {**metadata, "total_size": checkpoint.size}, extra).as_json()


def manifest_of(
    ctx: rb.Context,
    plan: ShardPlan,
    written: Sequence[WrittenShard],
    index: rb.Writer | None,
    small_files: Mapping[str, rb.Writer],
) -> dict[str, Any]:
    """Every name in it is relative to the checkpoint's folder, so it stays true of that folder alone."""
    checkpoint, folder = plan.checkpoint, plan.naming.path("")
    changes = {
        "renamed": [{"name": name, "was": saved} for name, saved in sorted(checkpoint.renamed.items())],
        "cast": [
            {"name": name, "from": dtype, "to": checkpoint.weights[name].dtype}
            for name, dtype in sorted(checkpoint.cast.items())
        ],
    }
    return {
        "spec": {
            "max_shard_bytes": plan.options["max_shard_size"],
            "tensor_count": len(checkpoint.weights),
            "raw_tensor_bytes": checkpoint.size,
            "shard_count": len(plan.shards),
            "prefix": plan.naming.stem,
            "kind": plan.options["kind"],
            "base_model": plan.options.get("base_model"),
        },
        "source_file_sha256": {name: ctx.digest(file) for name, file in sorted(plan.origins.items())},
        "output_shards": [
            {"name": shard.name, "bytes": shard.size, "sha256": result["sha256"], "tensor_count": len(shard.tensors)}
            for shard, result in zip(plan.shards, written, strict=True)
        ],
        "small_files": [
            {"name": path.removeprefix(folder), "bytes": writer.size, "sha256": writer.sha256}
            for path, writer in sorted(small_files.items())
            if path.startswith(folder)
        ],
        "tensor_sha256": dict(sorted(pair for result in written for pair in result["tensor_sha256"].items())),
        "output_index_sha256": None if index is None else index.sha256,
        "read_back": plan.options["verify"],
        "dropped": sorted(checkpoint.dropped),
        "tied": [{"name": name, "same_as": first} for name, first in sorted(checkpoint.tied.items())],
        **{key: entries for key, entries in changes.items() if entries},
    }

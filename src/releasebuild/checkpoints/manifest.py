"""The files that describe the shards: the index for loaders, and the manifest and the card for people."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import releasebuild.api as rb
from releasebuild.api.wording import counted
from releasebuild.checkpoints.checkpoint import Checkpoint
from releasebuild.checkpoints.planning import ShardPlan
from releasebuild.checkpoints.shards import WrittenShard
from releasebuild.formats.listings import checksums
from releasebuild.formats.text import markdown
from releasebuild.formats.weights.index import WeightIndex


def write_index_and_manifest(
    ctx: rb.Context, plan: ShardPlan, written: Mapping[str, WrittenShard], small_files: Mapping[str, rb.Writer]
) -> None:
    """Both mappings are by path. A manifest's names start at its own folder, so it stays true of that folder alone."""
    checkpoint, naming, folder = plan.checkpoint, plan.naming, plan.naming.path("")
    index = ctx.output.write_json(_index(plan), naming.path(naming.index_name)) if plan.indexed else None
    results = [written[naming.path(shard.name)] for shard in plan.shards]
    changes = {
        "renamed": [{"name": name, "was": saved} for name, saved in sorted(checkpoint.renamed.items())],
        "cast": [
            {"name": name, "from": dtype, "to": checkpoint.weights[name].dtype}
            for name, dtype in sorted(checkpoint.cast.items())
        ],
    }
    manifest = {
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
            for shard, result in zip(plan.shards, results, strict=True)
        ],
        "small_files": [
            {"name": path.removeprefix(folder), "bytes": writer.size, "sha256": writer.sha256}
            for path, writer in sorted(small_files.items())
            if path.startswith(folder)
        ],
        "tensor_sha256": dict(sorted(pair for result in results for pair in result["tensor_sha256"].items())),
        "output_index_sha256": None if index is None else index.sha256,
        "read_back": plan.options["verify"],
        "dropped": sorted(checkpoint.dropped),
        "tied": [{"name": name, "same_as": first} for name, first in sorted(checkpoint.tied.items())],
        **{key: entries for key, entries in changes.items() if entries},
    }
    ctx.output.write_json(manifest, naming.path(plan.manifest))


def _index(plan: ShardPlan) -> dict[str, Any]:
    _, metadata, extra = plan.checkpoint.source.index or WeightIndex({}, {}, {})
    weight_map = dict(sorted((name, shard.name) for shard in plan.shards for name in shard.tensors))
    return {"metadata": {**metadata, "total_size": plan.checkpoint.size}, **extra, "weight_map": weight_map}


def render_card(plans: Sequence[ShardPlan], written: Mapping[str, WrittenShard]) -> bytes:
    """For a release that brings none."""
    digests = {path: result["sha256"] for path, result in written.items()}
    kind, base_model = plans[0].options["kind"], plans[0].options.get("base_model")
    lines = [
        "---",
        *([f"base_model: {_yaml_text(base_model)}"] if base_model else []),
        "tags:",
        "- safetensors",
        "---",
        "",
        f"# {markdown.escape(kind)}",
        "",
        *([f"Derived from {markdown.escape(base_model)}.", ""] if base_model else []),
        "## Weights",
        "",
        *map(_summary, plans),
        "",
        "## Verify",
        "",
        "Run this in the folder that holds this card. Each manifest also lists the SHA-256 of every tensor.",
        "",
        "```sh",
        "sha256sum -c <<'END'",
        # Each line starts with a digest, so no name can end the here-document or the code block.
        checksums.render(digests).decode("utf-8", "surrogateescape") + "END",
        "```",
    ]
    return "".join(f"{line}\n" for line in lines).encode("utf-8", "backslashreplace")


def _summary(plan: ShardPlan) -> str:
    naming, checkpoint = plan.naming, plan.checkpoint
    entry = naming.path(naming.index_name if plan.indexed else plan.shards[0].name)
    dtypes = ", ".join(sorted({weight.dtype for weight in checkpoint.weights.values()}))
    return (
        f"- {counted(len(checkpoint.weights), 'tensor')} ({dtypes}; {rb.format_size(checkpoint.size)}) "
        f"in {counted(len(plan.shards), 'shard')}: {markdown.escape(entry)}, "
        f"described in {markdown.escape(naming.path(plan.manifest))}{''.join(_changes(checkpoint))}"
    )


def _changes(checkpoint: Checkpoint) -> Iterator[str]:
    casts = Counter((dtype, checkpoint.weights[name].dtype) for name, dtype in checkpoint.cast.items())
    for (source, target), count in sorted(casts.items()):
        yield f"; {counted(count, 'tensor')} cast from {source} to {target}"
    if checkpoint.renamed:
        yield f"; {counted(len(checkpoint.renamed), 'tensor')} renamed"


def _yaml_text(text: str) -> str:
    """Plain if it is a repository's id, which YAML can take for nothing but a string. Otherwise quoted."""
    if re.fullmatch(r"[A-Za-z][\w.-]*/[\w.-]+", text, re.ASCII):
        return text
    return '"' + "".join(c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in text) + '"'

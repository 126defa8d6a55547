"""The model card for a release that brings none."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import releasebuild.api as rb
from releasebuild.api.wording import counted
from releasebuild.checkpoints.checkpoint import Checkpoint
from releasebuild.checkpoints.planning import ShardPlan
from releasebuild.formats.listings import checksums
from releasebuild.formats.text import markdown

CARD_NAME = "README.md"


def render_card(plans: Sequence[ShardPlan], digests: Mapping[str, str]) -> bytes:
    """`digests` has the SHA-256 of every shard, by its path."""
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

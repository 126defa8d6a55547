"""The checks that the step's options ask for. Their failures have no names, since the options turn them off."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import releasebuild.api as rb
from releasebuild.api.wording import listing, suggest
from releasebuild.checkpoints.tensor_patterns import TensorPatterns
from releasebuild.checks.model.finite_scan import ZERO
from releasebuild.checks.model.reading.checkpoints import learn_values
from releasebuild.checks.model.release import GgufFile, Weights


def check_required(ctx: rb.Context, checkpoints: Sequence[Weights | GgufFile]) -> None:
    required = TensorPatterns(ctx.options["require_tensors"])
    required.matches(*(names := [name for each in checkpoints for name in each.tensors]))
    where = listing(each.file.spelled for each in checkpoints)
    for pattern in required.unused:
        message = f"the required tensor {pattern!r} is missing from {where}"
        ctx.check(False, message, hint=suggest(pattern, names, None))


def check_dtypes(ctx: rb.Context, weights: Weights) -> None:
    if dtypes := ctx.options.get("dtypes"):
        others = {name: f"{name} ({t.dtype})" for name, t in weights.tensors.items() if t.dtype not in dtypes}
        for file, texts in _by_file(weights, others):
            ctx.check(False, f"has tensors whose dtype is not {' or '.join(dtypes)}: {texts}", file=file)


def check_values(ctx: rb.Context, checkpoints: Sequence[Weights | GgufFile]) -> None:
    """Also fills in each checkpoint's `zeros`."""
    allowed = TensorPatterns(ctx.options["allow_nonfinite"])
    for each, found in zip(checkpoints, learn_values(ctx, [each.shards for each in checkpoints]), strict=True):
        kinds = {name: kind for name, kind in found.items() if not allowed.matches(name)}
        if isinstance(each, Weights):
            each.zeros.update(name for name, kind in kinds.items() if kind == ZERO)
        for file, texts in _by_file(each, {name: f"{kind} in {name}" for name, kind in kinds.items() if kind != ZERO}):
            hint = "if a tensor is a mask, list it in allow_nonfinite"
            ctx.check(False, f"has values that are not finite: {texts}", file=file, hint=hint)


def _by_file(checkpoint: Weights | GgufFile, texts: Mapping[str, str]) -> Iterator[tuple[rb.InputFile, str]]:
    """Each file that holds some of these tensors, and their texts."""
    source = checkpoint.source if isinstance(checkpoint, Weights) else None
    held = defaultdict(list)
    for name, text in sorted(texts.items()):
        shard = source.shards.get(source.index.weight_map.get(name, "")) if source and source.index else None
        held[shard or checkpoint.file].append(text)
    return ((file, listing(each)) for file, each in held.items())

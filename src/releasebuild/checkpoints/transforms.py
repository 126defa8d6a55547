"""What the options do to the tensors of a checkpoint, whichever format it has: rename, drop, cast and untie."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import replace

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing
from releasebuild.checkpoints.checkpoint import Checkpoint, warn_of_nesting
from releasebuild.checkpoints.tensor_patterns import TensorPatterns
from releasebuild.conventions.tensor_names import OUTER_WRAPPERS, PLAIN_FLOATS, PRECISIONS
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.safetensors import name_problem
from releasebuild.formats.weights.tensors.tensor import Weight


def transform(ctx: rb.Context, checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
    prefixes, rules = _Prefixes(ctx.options["strip_prefix"]), _Rules(ctx.options["rename"])
    drop, keep = TensorPatterns(ctx.options["drop"]), TensorPatterns(ctx.options["keep_dtype"])
    results = [
        _untie(ctx, _cast(ctx, _rename_and_drop(ctx, checkpoint, prefixes, rules, drop), keep))
        for checkpoint in checkpoints
    ]
    unused = {"drop": drop.unused, "strip_prefix": prefixes.unused, "rename": rules.unused, "keep_dtype": keep.unused}
    for option, entries in unused.items():
        if entries:
            sources = listing([checkpoint.source.label for checkpoint in checkpoints])
            raise rb.StepError(
                f"{option} has '{entries[0]}', which matches no tensor in {sources}",
                hint="releasebuild inspect lists the names",
            )
    for checkpoint in results:
        _warn_of_wrappers(ctx, checkpoint)
    return results


class _Prefixes:
    def __init__(self, prefixes: Sequence[str]) -> None:
        self._prefixes = prefixes
        self.unused = list(dict.fromkeys(prefixes))

    def strip(self, name: str) -> str:
        """Each prefix goes at most once, as `model.model.layers` needs, and in whichever order they come."""
        left = list(self._prefixes)
        while prefix := next((prefix for prefix in left if name.startswith(prefix)), None):
            name = name.removeprefix(prefix)
            left.remove(prefix)
            if prefix in self.unused:
                self.unused.remove(prefix)
        return name


class _Rules:
    def __init__(self, pairs: Sequence[Sequence[str]]) -> None:
        self._rules = [(re.compile(pattern), replacement) for pattern, replacement in pairs]
        self._matches = [0] * len(pairs)

    def apply(self, name: str) -> str:
        for position, (pattern, replacement) in enumerate(self._rules):
            name, count = pattern.subn(replacement, name)
            self._matches[position] += count
        return name

    @property
    def unused(self) -> list[str]:
        return [pattern.pattern for (pattern, _), count in zip(self._rules, self._matches, strict=True) if not count]


def _rename_and_drop(
    ctx: rb.Context, checkpoint: Checkpoint, prefixes: _Prefixes, rules: _Rules, drop: TensorPatterns
) -> Checkpoint:
    saved_names: dict[str, str] = {}
    dropped = dict.fromkeys(checkpoint.dropped)
    with rb.blame(checkpoint.source.file, FormatError):
        for saved in (*checkpoint.refused, *checkpoint.weights):
            name = rules.apply(stripped := prefixes.strip(saved))
            if drop.matches(saved, stripped, name):
                dropped[saved] = None
            elif saved in checkpoint.refused:
                raise checkpoint.refused[saved]
            elif (other := saved_names.setdefault(name, saved)) != saved:
                option = "strip_prefix" if prefixes.strip(other) == stripped else "rename"
                raise FormatError(f"{option} makes {other!r} and {saved!r} collide as {name!r}")
            elif name != saved and name[:1] in ("", "."):
                option = "strip_prefix" if name == stripped else "rename"
                raise FormatError(f"{option} turns {saved!r} into {name!r}", "end the prefix with its dot")
            elif name != saved and (problem := name_problem(name)):
                raise problem
        if not saved_names:
            raise FormatError("is empty after drop: no tensors are left")
    warn_of_nesting(ctx, checkpoint, dropped)
    if dropped:
        ctx.info(f"dropped from {checkpoint.source.label}: {listing(dropped, 20)}")
    weights = {name: checkpoint.weights[saved] for name, saved in saved_names.items()}
    renamed = {name: saved for name, saved in saved_names.items() if name != saved}
    return replace(checkpoint, weights=weights, dropped=list(dropped), renamed=renamed, refused={})


def _cast(ctx: rb.Context, checkpoint: Checkpoint, keep: TensorPatterns) -> Checkpoint:
    kept = {name for name in checkpoint.weights if keep.matches(name, checkpoint.renamed.get(name, name))}
    if "dtype" not in ctx.options:
        return checkpoint
    dtype = PRECISIONS[ctx.options["dtype"].lower()].dtype
    weights = dict(checkpoint.weights)
    cast = {}
    for name, weight in checkpoint.weights.items():
        if weight.dtype in PLAIN_FLOATS and weight.dtype != dtype and name not in kept:
            weights[name], cast[name] = weight._replace(dtype=dtype), weight.dtype
    ctx.info(f"cast to {dtype} in {checkpoint.source.label}: {counted(len(cast), 'tensor')} of {len(weights):,}")
    return replace(checkpoint, weights=weights, cast=cast)


def _untie(ctx: rb.Context, checkpoint: Checkpoint) -> Checkpoint:
    """Views that only overlap are tensors of their own."""
    first_names: dict[Weight, str] = {}
    tied = {
        name: first
        for name, weight in checkpoint.weights.items()
        if weight.size and (first := first_names.setdefault(weight, name)) != name
    }
    if ctx.options.get("tied") == "drop":
        weights = {name: weight for name, weight in checkpoint.weights.items() if name not in tied}
        cast = {name: dtype for name, dtype in checkpoint.cast.items() if name in weights}
        checkpoint = replace(checkpoint, weights=weights, tied=tied, cast=cast)
    if tied:
        written = "only under the first name" if checkpoint.tied else "again"
        ctx.info(f"tied in {checkpoint.source.label}, and written {written}: {listing(tied)}")
    return checkpoint


def _warn_of_wrappers(ctx: rb.Context, checkpoint: Checkpoint) -> None:
    prefixes = tuple(f"{wrapper}." for wrapper in OUTER_WRAPPERS)
    probe = _Prefixes(prefixes)
    for name in checkpoint.weights:
        if name.startswith(prefixes):
            probe.strip(name)
    if wrappers := [prefix for prefix in prefixes if prefix not in probe.unused]:
        ctx.warn(
            f"has tensor names that start with {' and '.join(wrappers)}, which a plain model does not load",
            file=checkpoint.source.file,
            hint=f"remove them with: strip_prefix = {json.dumps([*ctx.options['strip_prefix'], *wrappers])}",
        )

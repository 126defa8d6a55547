"""What the options do to the tensors of a checkpoint, whichever format it has: `strip_prefix`, `drop` and `tied`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.safetensors import name_problem
from releasebuild.formats.weights.tensors.pieces import Weight
from releasebuild.steps.model.weights.checkpoint import Checkpoint
from releasebuild.steps.model.weights.tensor_patterns import TensorPatterns

WRAPPER_PREFIXES = ("module.", "_orig_mod.")
"""What DistributedDataParallel and torch.compile put before every name."""


def transform(ctx: rb.Context, checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
    drop, prefixes = TensorPatterns(ctx.options.get("drop", ())), _Prefixes(ctx.options.get("strip_prefix", ()))
    results = [_untie(ctx, _rename_and_drop(ctx, checkpoint, prefixes, drop)) for checkpoint in checkpoints]
    for option, unused in (("drop", drop.unused), ("strip_prefix", prefixes.unused)):
        if unused:
            sources = listing([checkpoint.source.name for checkpoint in checkpoints])
            raise rb.StepError(
                f"{option} has {unused[0]!r}, which matches no tensor in {sources}",
                hint="releasebuild inspect lists the names",
            )
    for checkpoint in results if "strip_prefix" in ctx.options else ():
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


def _rename_and_drop(ctx: rb.Context, checkpoint: Checkpoint, prefixes: _Prefixes, drop: TensorPatterns) -> Checkpoint:
    saved_names: dict[str, str] = {}
    dropped = dict.fromkeys(checkpoint.dropped)
    with rb.blame(checkpoint.source.file, FormatError):
        for saved in (*checkpoint.refused, *checkpoint.weights):
            if drop.matches(saved, name := prefixes.strip(saved)):
                dropped[saved] = None
            elif saved in checkpoint.refused:
                raise checkpoint.refused[saved]
            elif saved_names.setdefault(name, saved) != saved:
                raise FormatError(f"strip_prefix makes {saved_names[name]!r} and {saved!r} collide as {name!r}")
            elif name != saved and name[:1] in ("", "."):
                raise FormatError(f"strip_prefix turns {saved!r} into {name!r}", "end the prefix with its dot")
            elif name != saved and (problem := name_problem(name)):
                raise problem
        if not saved_names:
            raise FormatError("is empty after drop: no tensors are left")
    if dropped:
        ctx.info(f"dropped from {checkpoint.source.name}: {listing(dropped, 20)}")
    weights = {name: checkpoint.weights[saved] for name, saved in saved_names.items()}
    return replace(checkpoint, weights=weights, dropped=list(dropped), refused={})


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
        checkpoint = replace(checkpoint, weights=weights, tied=tied)
    if tied:
        written = "only under the first name" if checkpoint.tied else "again"
        ctx.info(f"tied in {checkpoint.source.name}, and written {written}: {listing(tied)}")
    return checkpoint


def _warn_of_wrappers(ctx: rb.Context, checkpoint: Checkpoint) -> None:
    probe = _Prefixes(WRAPPER_PREFIXES)
    for name in checkpoint.weights:
        if name.startswith(WRAPPER_PREFIXES):
            probe.strip(name)
    if wrappers := [prefix for prefix in WRAPPER_PREFIXES if prefix not in probe.unused]:
        ctx.warn(
            f"has tensor names that start with {' and '.join(wrappers)}, which a plain model does not load",
            file=checkpoint.source.file,
            hint=f"remove them with: strip_prefix = {json.dumps([*ctx.options['strip_prefix'], *wrappers])}",
        )

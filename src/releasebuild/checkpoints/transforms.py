"""What the options do to the tensors of a checkpoint, whichever format it has: rename, drop, cast and untie."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing
from releasebuild.checkpoints.checkpoint import Checkpoint
from releasebuild.checkpoints.tensor_patterns import TensorPatterns
from releasebuild.conventions.tensor_names import OUTER_WRAPPERS, PLAIN_FLOATS, PRECISIONS
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.safetensors import name_problem
from releasebuild.formats.weights.tensors.tensor import Weight


def transform(ctx: rb.Context, checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
    renamer = _Renamer(ctx.options["strip_prefix"], ctx.options["rename"])
    drop, keep = TensorPatterns(ctx.options["drop"]), TensorPatterns(ctx.options["keep_dtype"])
    results = [_untie(ctx, _cast(ctx, _rename_and_drop(ctx, each, renamer, drop), keep)) for each in checkpoints]
    unused = {"drop": drop.unused, **renamer.unused, "keep_dtype": keep.unused}
    for option, entries in unused.items():
        if entries:
            sources = listing([checkpoint.source.label for checkpoint in checkpoints])
            message = f"{option} has '{entries[0]}', which matches no tensor in {sources}"
            raise rb.StepError(message, hint="releasebuild inspect lists the names")
    for checkpoint in results:
        for message, hint in (*checkpoint.warnings(), *_wrapper_warning(checkpoint, ctx.options["strip_prefix"])):
            ctx.warn(message, file=checkpoint.source.file, hint=hint)
    return results


class _Renamer:
    """Applies `strip_prefix` and `rename`, and knows which of their entries have matched no name so far."""

    def __init__(self, prefixes: Sequence[str], rules: Sequence[Sequence[str]] = ()) -> None:
        self._prefixes = prefixes
        self._rules = [(re.compile(pattern), replacement) for pattern, replacement in rules]
        self._unused_rules = {position: pattern for position, (pattern, _) in enumerate(rules)}
        self.stripped: set[str] = set()

    def strip(self, name: str) -> str:
        """Each prefix goes at most once, as `model.model.layers` needs, and in whichever order they come."""
        left = list(self._prefixes)
        while prefix := next((prefix for prefix in left if name.startswith(prefix)), None):
            name = name.removeprefix(prefix)
            left.remove(prefix)
            self.stripped.add(prefix)
        return name

    def rename(self, name: str) -> str:
        for position, (pattern, replacement) in enumerate(self._rules):
            name, count = pattern.subn(replacement, name)
            if count:
                self._unused_rules.pop(position, None)
        return name

    @property
    def unused(self) -> dict[str, list[str]]:
        prefixes = [prefix for prefix in self._prefixes if prefix not in self.stripped]
        return {"strip_prefix": prefixes, "rename": list(self._unused_rules.values())}


def _rename_and_drop(ctx: rb.Context, checkpoint: Checkpoint, renamer: _Renamer, drop: TensorPatterns) -> Checkpoint:
    saved_names: dict[str, str] = {}
    dropped = dict.fromkeys(checkpoint.dropped)
    with rb.blame(checkpoint.source.file, FormatError):
        for saved in (*checkpoint.refused, *checkpoint.weights):
            name = renamer.rename(stripped := renamer.strip(saved))
            if drop.matches(saved, stripped, name):
                dropped[saved] = None
            elif saved in checkpoint.refused:
                raise checkpoint.refused[saved]
            elif (other := saved_names.setdefault(name, saved)) != saved:
                option = "strip_prefix" if renamer.strip(other) == stripped else "rename"
                raise FormatError(f"{option} makes {other!r} and {saved!r} collide as {name!r}")
            elif name != saved and name[:1] in ("", "."):
                option = "strip_prefix" if name == stripped else "rename"
                raise FormatError(f"{option} turns {saved!r} into {name!r}", "end the prefix with its dot")
            elif name != saved and (problem := name_problem(name)):
                raise problem
        if not saved_names:
            raise FormatError("is empty after drop: no tensors are left")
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
    to_cast = PLAIN_FLOATS.keys() - {dtype}
    cast = {name: old.dtype for name, old in checkpoint.weights.items() if old.dtype in to_cast and name not in kept}
    weights = {name: old._replace(dtype=dtype) if name in cast else old for name, old in checkpoint.weights.items()}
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


def _wrapper_warning(checkpoint: Checkpoint, strip_prefix: Sequence[str]) -> Iterator[tuple[str, str]]:
    probe = _Renamer(prefixes := tuple(f"{wrapper}." for wrapper in OUTER_WRAPPERS))
    for name in checkpoint.weights:
        if name.startswith(prefixes):
            probe.strip(name)
    if wrappers := [prefix for prefix in prefixes if prefix in probe.stripped]:
        hint = f"remove them with: strip_prefix = {json.dumps([*strip_prefix, *wrappers])}"
        yield f"has tensor names that start with {' and '.join(wrappers)}, which a plain model does not load", hint

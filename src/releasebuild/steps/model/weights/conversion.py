"""From PyTorch files to the named tensors to write: `drop`, `strip_prefix` and `tied`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.safetensors import METADATA_KEY
from releasebuild.formats.weights.tensors.tensor import Tensor, is_valid_name
from releasebuild.formats.weights.torch.load import check_expansion
from releasebuild.formats.weights.torch.rebuild import Unsupported
from releasebuild.formats.weights.torch.tree import Leaf, Plain
from releasebuild.steps.model.weights.checkpoint import Checkpoint, Weight, check_index
from releasebuild.steps.model.weights.discovery import Source
from releasebuild.steps.model.weights.selection import cannot_hold, read_state_dict
from releasebuild.steps.model.weights.tensor_patterns import TensorPatterns

WRAPPER_PREFIXES = ("module.", "_orig_mod.")
"""What DistributedDataParallel and torch.compile put before every name."""


def load_torch(ctx: rb.Context, sources: Sequence[Source]) -> list[Checkpoint]:
    drop, prefixes = TensorPatterns(ctx.options["drop"]), _Prefixes(ctx.options["strip_prefix"])
    checkpoints = [_load(ctx, source, drop, prefixes) for source in sources]
    for option, unused in (("drop", drop.unused), ("strip_prefix", prefixes.unused)):
        if unused:
            raise rb.StepError(
                f"{option} has {unused[0]!r}, which matches no tensor in {listing([s.name for s in sources])}",
                hint="releasebuild inspect lists the names",
            )
    for checkpoint in checkpoints:
        _report(ctx, checkpoint)
    return checkpoints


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


def _load(ctx: rb.Context, source: Source, drop: TensorPatterns, prefixes: _Prefixes) -> Checkpoint:
    state_dicts = {
        shard: read_state_dict(ctx, file, ctx.options.get("select")) for shard, file in source.shards.items()
    }
    check_index(source, {shard: _indexed_names(source, state.values) for shard, state in state_dicts.items()})
    weights: dict[str, Weight] = {}
    saved_names: dict[str, str] = {}
    dropped: list[str] = []
    for shard, state in state_dicts.items():
        file = source.shards[shard]
        dropped += state.outside
        with rb.blame(file, FormatError):
            for saved, value in state.values.items():
                if isinstance(value, Plain) or drop.matches(saved, name := prefixes.strip(saved)):
                    dropped.append(saved)
                elif saved_names.setdefault(name, saved) != saved:
                    raise FormatError(f"strip_prefix makes {saved_names[name]!r} and {saved!r} collide as {name!r}")
                elif name[:1] in ("", ".") and name != saved:
                    raise FormatError(f"strip_prefix turns {saved!r} into {name!r}", "end the prefix with its dot")
                else:
                    weights[name] = Weight(file, _require_writable(name, value))
    if not weights:
        raise rb.StepError("is empty after drop: no tensors are left", file=source.file)
    checkpoint = Checkpoint(source, weights, dropped=list(dict.fromkeys(dropped)))
    if ctx.options["tied"] == "drop":
        checkpoint = _without_tied(checkpoint)
    with rb.blame(source.file, FormatError):
        tensors = [weight.tensor for weight in checkpoint.weights.values()]
        check_expansion(tensors, sum(file.size for file in source.shards.values()))
    return checkpoint


def _indexed_names(source: Source, values: Mapping[str, Leaf]) -> list[str]:
    """An index may or may not list the values that are not tensors."""
    listed = source.index.weight_map if source.index else {}
    return [name for name, value in values.items() if not isinstance(value, Plain) or name in listed]


def _require_writable(name: str, value: Tensor | Unsupported) -> Tensor:
    if isinstance(value, Unsupported):
        error = cannot_hold(f"{name!r} is", value)
        raise FormatError(str(error), f"{error.hint}, or leave it out with drop")
    if name in ("", METADATA_KEY) or not is_valid_name(name):
        raise FormatError(f"a tensor would be named {name!r}, which safetensors cannot hold", "leave it out with drop")
    return value


def _find_tied(weights: Mapping[str, Weight]) -> dict[str, str]:
    """From each later name of a tensor to its first. Views that only overlap are tensors of their own."""
    first_names: dict[tuple[str, Tensor], str] = {}
    return {
        name: first
        for name, (file, tensor) in weights.items()
        if tensor.size and (first := first_names.setdefault((file.name, tensor), name)) != name
    }


def _without_tied(checkpoint: Checkpoint) -> Checkpoint:
    tied = _find_tied(checkpoint.weights)
    weights = {name: weight for name, weight in checkpoint.weights.items() if name not in tied}
    return replace(checkpoint, weights=weights, tied=tied)


def _report(ctx: rb.Context, checkpoint: Checkpoint) -> None:
    source = checkpoint.source
    if checkpoint.dropped:
        ctx.info(f"dropped from {source.name}: {listing(checkpoint.dropped, 20)}")
    if checkpoint.tied:
        ctx.info(f"tied in {source.name}, and written only under the first name: {listing(list(checkpoint.tied))}")
    elif tied := _find_tied(checkpoint.weights):
        ctx.info(f"tied in {source.name}, and written again: {listing(list(tied))}")
    if wrappers := _wrapper_prefixes(checkpoint):
        ctx.warn(
            f"has tensor names that start with {' and '.join(wrappers)}, which a plain model does not load",
            file=source.file,
            hint=f"remove them with: strip_prefix = {json.dumps([*ctx.options['strip_prefix'], *wrappers])}",
        )


def _wrapper_prefixes(checkpoint: Checkpoint) -> list[str]:
    probe = _Prefixes(WRAPPER_PREFIXES)
    for name in checkpoint.weights:
        if name.startswith(WRAPPER_PREFIXES):
            probe.strip(name)
    return [prefix for prefix in WRAPPER_PREFIXES if prefix not in probe.unused]

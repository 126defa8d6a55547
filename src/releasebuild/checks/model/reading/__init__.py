"""Reads the inputs of `model-check` once, for all its rules."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing, suggest
from releasebuild.checkpoints.tensor_patterns import TensorPatterns
from releasebuild.checks.model.reading.base_model import read_base
from releasebuild.checks.model.reading.checkpoints import files_of, read_gguf_files, read_headers, weights_of
from releasebuild.checks.model.reading.finite_scan import ZERO, learn_values
from releasebuild.checks.model.reading.folders import discover, is_model_folder, read_configs, read_tokenizer
from releasebuild.checks.model.release import GgufFile, ModelRelease, Weights
from releasebuild.conventions.architectures.layouts import architecture_of
from releasebuild.conventions.model_files import CONFIG


def read_release(ctx: rb.Context) -> ModelRelease:
    folders, sources = discover(ctx.inputs)
    gguf_files = read_gguf_files(ctx)
    if not sources and not any(each.tensors or each.damage for each in gguf_files):
        message = "there is no safetensors checkpoint or GGUF model among the inputs, so nothing was checked"
        reasons = (f"{each.file.spelled}: {each.unchecked}" for each in gguf_files if each.unchecked)
        raise rb.StepError(message, hint=next(reasons, "give it the step or the folder that holds the weights"))
    headers = ctx.learn("tensors", map(files_of, sources), partial(map, read_headers))
    found = [weights_of(each, folders[each.naming.folder], facts) for each, facts in zip(sources, headers, strict=True)]
    used = list(filter(is_model_folder, folders.values()))
    base = read_base(ctx, ctx.options["base_model"]) if "base_model" in ctx.options else {}
    unreadable = []
    for folder in used:
        ctx.progress()
        folder.base = base.get(folder.part_name)
        unreadable += [*read_configs(folder), *read_tokenizer(ctx, folder)]

    # The checks that options ask for have no names, since the options turn them off.
    everything: list[Weights | GgufFile] = [*found, *gguf_files]
    _check_required(ctx, everything)
    for weights in found:
        _check_dtypes(ctx, weights)
    if ctx.options["finite"]:
        _check_values(ctx, [each for each in everything if each.can_scan])
    for each in everything:
        if unchecked := each.unchecked if isinstance(each, GgufFile) else _unchecked(each):
            ctx.info(f"{each.file.spelled}: not checked: {unchecked}")
    tensors = counted(sum(len(each.tensors) for each in everything), "tensor")
    ctx.info(f"checked {tensors} in {counted(len(everything), 'checkpoint')}")
    return ModelRelease(ctx, ctx.inputs, used, found, gguf_files, unreadable, base.get(""))


def _unchecked(weights: Weights) -> str | None:
    if weights.damage or weights.ungathered:
        return None
    if not weights.config:
        return f"which tensors it should hold, as no {CONFIG} describes it"
    if weights.known_models and all(model.prefixes for model in weights.known_models):
        return None
    reason = "has code of its own" if "auto_map" in weights.config else "is not an architecture that model-check knows"
    reason = "has other names for them" if weights.known_models else reason
    return f"its tensors against {CONFIG}, as {architecture_of(weights.config):.60} {reason}"


def _check_required(ctx: rb.Context, models: Sequence[Weights | GgufFile]) -> None:
    required = TensorPatterns(ctx.options["require_tensors"])
    required.matches(*(names := [name for each in models for name in each.tensors]))
    where = listing(each.file.spelled for each in models)
    for pattern in required.unused:
        message = f"the required tensor {pattern!r} is missing from {where}"
        ctx.check(False, message, hint=suggest(pattern, names, None))


def _check_dtypes(ctx: rb.Context, weights: Weights) -> None:
    if dtypes := ctx.options.get("dtypes"):
        others = {name: f"{name} ({t.dtype})" for name, t in weights.tensors.items() if t.dtype not in dtypes}
        for file, texts in _by_file(weights, others):
            ctx.check(False, f"has tensors whose dtype is not {' or '.join(dtypes)}: {texts}", file=file)


def _check_values(ctx: rb.Context, models: Sequence[Weights | GgufFile]) -> None:
    """Also fills in each checkpoint's `zeros`."""
    allowed = TensorPatterns(ctx.options["allow_nonfinite"])
    for each, found in zip(models, learn_values(ctx, [each.shards for each in models]), strict=True):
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

"""Reads the inputs of `model-check` once, for all its rules."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import releasebuild.api as rb
from releasebuild.api.wording import counted
from releasebuild.checkpoints.discovery import Source, find_safetensors
from releasebuild.checks.model.reading import checkpoints, options
from releasebuild.checks.model.reading.base_model import read_base
from releasebuild.checks.model.reading.folders import (
    by_path,
    find_folders,
    is_model_folder,
    read_configs,
    read_tokenizer,
)
from releasebuild.checks.model.reading.gguf import read_gguf_files
from releasebuild.checks.model.release import GgufFile, ModelFolder, ModelRelease, Weights
from releasebuild.conventions.architectures.layouts import architecture_of
from releasebuild.conventions.model_files import CONFIG
from releasebuild.conventions.numbering import find_gaps


def read_release(ctx: rb.Context) -> ModelRelease:
    inputs = by_path(ctx.inputs)
    folders, sources, gguf_files = find_folders(inputs), find_safetensors(inputs), read_gguf_files(ctx)
    if not sources and not any(each.tensors or each.damage for each in gguf_files):
        message = "there is no safetensors checkpoint or GGUF model among the inputs, so nothing was checked"
        reasons = (f"{each.file.spelled}: {each.unchecked}" for each in gguf_files if each.unchecked)
        raise rb.StepError(message, hint=next(reasons, "give it the step or the folder that holds the weights"))
    headers = ctx.learn("tensors", map(checkpoints.files_of, sources), partial(map, checkpoints.read_headers))
    found = [_weights(each, folders[each.naming.folder], facts) for each, facts in zip(sources, headers, strict=True)]
    whole, damaged = [each for each in found if not each.damage], [each for each in found if each.damage]
    for weights in whole:
        weights.folder.checkpoints.append(weights)
    used = list(filter(is_model_folder, folders.values()))
    base = read_base(ctx, ctx.options["base_model"]) if "base_model" in ctx.options else {}
    unreadable = []
    for folder in used:
        ctx.progress()
        folder.base = base.get(folder.part_name)
        unreadable += [*read_configs(folder), *read_tokenizer(ctx, folder)]

    everything: list[Weights | GgufFile] = [*found, *gguf_files]
    options.check_required(ctx, everything)
    for weights in found:
        options.check_dtypes(ctx, weights)
    if ctx.options["finite"]:
        options.check_values(ctx, [each for each in everything if each.can_scan])
    for each in everything:
        if unchecked := each.unchecked if isinstance(each, GgufFile) else _unchecked(each):
            ctx.info(f"{each.file.spelled}: not checked: {unchecked}")
    tensors = counted(sum(len(each.tensors) for each in everything), "tensor")
    ctx.info(f"checked {tensors} in {counted(len(everything), 'checkpoint')}")
    sample, are_equal = partial(checkpoints.learn_sample, ctx), partial(checkpoints.learn_equality, ctx)
    return ModelRelease(ctx.inputs, used, whole, gguf_files, damaged, unreadable, base.get(""), sample, are_equal)


def _weights(source: Source, folder: ModelFolder, facts: Mapping[str, Any]) -> Weights:
    damage = [rb.Finding(str(source.problem), source.file, hint=source.problem.hint)] if source.problem else []
    damage += (
        rb.Finding(text, source.shards.get(shard, source.file), hint=hint) for shard, text, hint in facts["damage"]
    )
    if not facts["tensors"] and not damage:
        damage.append(rb.Finding("is an empty checkpoint: it holds no tensors", source.file))
    for gap in find_gaps(source.index.shards if source.index else source.shards):
        more = f" and the {gap.length - 1:,} after it" if gap.length > 1 else ""
        damage.append(rb.Finding(f"has a gap in the numbering of its shards: missing {gap.first}{more}", source.file))
    can_scan = not any(shard for shard, *_ in facts["damage"])
    return Weights(source, folder, checkpoints.tensor_types(facts["tensors"]), damage, facts["is_slice"], can_scan)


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

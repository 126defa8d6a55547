"""Find the adapter and its base, and write them as one model with the files that belong to it."""

from __future__ import annotations

import json
import math
import posixpath
import re
from dataclasses import replace
from functools import partial
from typing import Any

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing
from releasebuild.checkpoints.checkpoint import SAFETENSORS_FORMAT, Checkpoint, Select, SourceFormat, Warner
from releasebuild.checkpoints.config import named_weights, read_config, text_config
from releasebuild.checkpoints.discovery import Files, Source, below_common_folder, find_safetensors, find_torch
from releasebuild.checkpoints.distributed import blame_pieces, paths_of, refuse_slices
from releasebuild.checkpoints.layout import lay_out
from releasebuild.checkpoints.lora.companions import join_companions
from releasebuild.checkpoints.lora.merge import Merger
from releasebuild.checkpoints.lora.tying import merge
from releasebuild.checkpoints.planning import plan_shards
from releasebuild.checkpoints.release import write_with_sidecars
from releasebuild.checkpoints.selection import TORCH_FORMAT
from releasebuild.checkpoints.sidecars import without_training_state
from releasebuild.checkpoints.sources import choose_targets, pick_sources, refuse_overlap
from releasebuild.checkpoints.transforms import transform
from releasebuild.conventions.adapters import LoraSettings
from releasebuild.conventions.model_files import ADAPTER_CONFIG, CONFIG
from releasebuild.conventions.weight_files import ADAPTER, SAFETENSORS
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.tensors.reader import are_equal


def _find(files: Files) -> list[Source]:
    """As for loaders, safetensors come before the same model in PyTorch's format."""
    sources = find_safetensors(files)
    models = {source.naming.model for source in sources}
    return [*sources, *(s for s in find_torch(files) if s.naming.loader_prefix and s.naming.model not in models)]


def _load(task: Warner, source: Source, select: Select) -> Checkpoint:
    is_safetensors = f".{SAFETENSORS}" in posixpath.basename(source.name).lower()
    return (SAFETENSORS_FORMAT if is_safetensors else TORCH_FORMAT).load(task, source, select)


_EITHER_FORMAT = SourceFormat("model", _find, _load, "")


def write_merged(ctx: rb.Context) -> None:
    adapter_source, adapter_files = _find_adapter(ctx)
    base_source, base_files = _find_base(ctx)
    config_file = adapter_files[ADAPTER_CONFIG]
    settings = _read_settings(config_file)
    config = _read_object(base_files[CONFIG]) if CONFIG in base_files else {}
    if config.get("quantization_config") or text_config(config).get("quantization_config"):
        hint = "merge into the base as it was before it was quantised, also for an adapter that was trained with QLoRA"
        raise rb.StepError("describes a quantised model", file=base_files[CONFIG], hint=hint)
    base, adapter = (_load(ctx, source, None) for source in (base_source, adapter_source))
    for error in (*base.refused.values(), *adapter.refused.values()):
        raise error

    source = replace(base_source, shards={**base_source.shards, **adapter_source.files, ADAPTER_CONFIG: config_file})
    merger = Merger(base.weights, config, settings)
    try:
        with rb.blame(adapter_source.file, FormatError), blame_pieces(source.files):
            weights, changes, config_changes = merge(
                merger, adapter.weights, partial(are_equal, paths_of(source.files))
            )
            skipped = merger.skipped_layers(changes)
    except (TypeError, AttributeError, ArithmeticError, re.error) as error:
        raise rb.StepError(f"has a setting that PEFT could not use: {error}", file=config_file) from None
    if skipped:
        message = f"has no LoRA for modules that its config targets: {listing(skipped, 3)}"
        ctx.warn(message, file=adapter_source.file, hint="the base may have more layers than the one that was trained")
    ctx.info(f"{adapter_source.label} changes {counted(len(changes), 'tensor')}")
    for key, value in config_changes.items():
        ctx.info(f"{CONFIG} gets {key} = {json.dumps(value)}")
    if source.index and "total_parameters" in source.index.metadata and config_changes:
        metadata = {**source.index.metadata, "total_parameters": sum(math.prod(w.shape) for w in weights.values())}
        source = replace(source, index=source.index._replace(metadata=metadata))

    files = {**join_companions(ctx, adapter_files, base_files, source.files), **source.files}
    [target] = choose_targets(ctx, [source], files)
    [merged] = transform(ctx, [replace(base, source=source, weights=weights, config_changes=config_changes)])
    plan = plan_shards(ctx, merged, target, {**ctx.options, "base_model": ctx.options.get("base_model_id")})
    write_with_sidecars(ctx, [plan], files, [source])


def _find_adapter(ctx: rb.Context) -> tuple[Source, Files]:
    """With the files in its folder, by their paths from there."""
    files = lay_out(ctx, _EITHER_FORMAT)
    sources = _EITHER_FORMAT.sources_in(files)
    adapters = [source for source in sources if source.naming.stem == ADAPTER]
    if len(picked := pick_sources(ctx, adapters) if adapters else []) != 1:
        names = listing([source.file.spelled for source in picked]) or f"no {ADAPTER}.{SAFETENSORS}"
        hint = "give it the folder that PEFT saved, and pick one of several with source"
        raise rb.StepError(f"needs one adapter, and the inputs hold {names}", hint=hint)
    top, others = picked[0].naming.path(""), {source.naming.folder for source in adapters} - {picked[0].naming.folder}
    files = {
        name.removeprefix(top): file
        for name, file in without_training_state(ctx, files, picked).items()
        if (name.startswith(top) and posixpath.dirname(name) not in others)
        # PEFT saves a named adapter in a subfolder, and a trainer saves the tokenizer above it.
        or ("/" not in name and top + name not in files and not name.startswith("adapter_"))
    }
    if ADAPTER_CONFIG not in files:
        raise rb.StepError(f"has no {ADAPTER_CONFIG} beside it", file=picked[0].file, hint="add it to the inputs")
    return picked[0], files


def _find_base(ctx: rb.Context) -> tuple[Source, Files]:
    files = below_common_folder(ctx.options["base_model"])
    sources = [source for source in _EITHER_FORMAT.sources_in(files) if not source.naming.folder]
    named = named_weights(files)
    usual = [source for source in sources if source.naming.loader_prefix == "model" and not source.naming.variant]
    found = [source for source in sources if source.name in named] or usual or sources
    if len(found) != 1 or found[0].naming.stem == ADAPTER:
        names = listing([source.file.spelled for source in found]) or "no weights"
        hint = "set it to the folder of the whole model that the adapter was trained on"
        raise rb.StepError(f"base_model must be one model, and it holds {names}", hint=hint)
    found[0].require_whole()
    refuse_overlap(ctx, found[0])
    refuse_slices(files, found)
    return found[0], without_training_state(ctx, files, found)


def _read_object(file: rb.InputFile) -> dict[str, Any]:
    if not (config := read_config(file)):
        raise rb.StepError("is not a JSON object with settings", file=file)
    return config


def _read_settings(file: rb.InputFile) -> LoraSettings:
    settings = LoraSettings(config := _read_object(file))
    for key in settings.unknown if config.get("peft_type") == "LORA" else ["peft_type"]:
        hint = "merge this adapter with PEFT's merge_and_unload"
        if key == "init_lora_weights":
            hint = "it changes the base. Save it as a plain LoRA with PEFT's path_initial_model_for_weight_conversion"
        raise rb.StepError(f"lora-merge cannot merge {key} = {json.dumps(config.get(key)):.80}", file=file, hint=hint)
    return settings

"""Find the adapter and its base, and write them as one model with the files that belong to it."""

import json
import math
import posixpath
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing
from releasebuild.checkpoints.checkpoint import SAFETENSORS_FORMAT, Checkpoint, Select, SourceFormat
from releasebuild.checkpoints.config import named_weights, read_config, text_config
from releasebuild.checkpoints.discovery import Files, Source, below_common_folder, find_safetensors, find_torch
from releasebuild.checkpoints.distributed import blame_pieces, paths_of, refuse_slices
from releasebuild.checkpoints.layout import (
    choose_sidecars,
    lay_out,
    pick_sources,
    require_usable,
    without_training_state,
)
from releasebuild.checkpoints.lora.merge import Merger, merge
from releasebuild.checkpoints.planning import choose_targets, plan_shards
from releasebuild.checkpoints.release import write_plans
from releasebuild.checkpoints.selection import TORCH_FORMAT
from releasebuild.checkpoints.transforms import transform
from releasebuild.conventions import model_files as known
from releasebuild.conventions.adapters import LoraSettings
from releasebuild.conventions.model_files import ADAPTER_CONFIG, CONFIG
from releasebuild.conventions.weight_files import ADAPTER, SAFETENSORS, parse_name
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings import checksums
from releasebuild.formats.text.decoding import decode_text
from releasebuild.formats.text.front_matter import read_front_matter
from releasebuild.formats.weights.tensors.reader import are_equal

_ABOUT_THE_FILES = (f"/{checksums.NAME}*", f"/{checksums.MODEL_SIGNATURE}")
_ONLY_OF_THE_ADAPTER = rb.Patterns([*_ABOUT_THE_FILES, f"/{CONFIG}", f"/{ADAPTER}.*"])
_ONLY_OF_THE_BASE = rb.Patterns([*_ABOUT_THE_FILES, "/README*", "/*_results.json"], ignore_case=True)
_TOKENIZER = rb.Patterns(f"/{name}" for name in (*known.TOKENIZER_FILES, *known.TOKENIZER_EXTRAS))
_VOCABULARY = rb.Patterns(f"/{name}" for name in known.VOCABULARIES)
_TEMPLATE = rb.Patterns(f"/{name}" for name in (*known.CHAT_TEMPLATE_FILES, known.CHAT_TEMPLATE_FOLDER))


def _find(files: Files) -> list[Source]:
    """As for loaders, safetensors come before the same model in PyTorch's format."""
    sources = find_safetensors(files)
    models = {source.naming.model for source in sources}
    return [*sources, *(s for s in find_torch(files) if s.naming.loader_prefix and s.naming.model not in models)]


def _load(source: Source, select: Select) -> Checkpoint:
    is_safetensors = f".{SAFETENSORS}" in posixpath.basename(source.name).lower()
    return (SAFETENSORS_FORMAT if is_safetensors else TORCH_FORMAT).load(source, select)


_EITHER_FORMAT = SourceFormat("model", _find, _load, "")


def write_merged(ctx: rb.Context) -> None:
    adapter_source, adapter_files = _find_adapter(ctx)
    base_source, base_files = _find_base(ctx)
    config = _read_object(base_files[CONFIG]) if CONFIG in base_files else {}
    if config.get("quantization_config") or text_config(config).get("quantization_config"):
        hint = "merge into the base as it was before it was quantised, also for an adapter that was trained with QLoRA"
        raise rb.StepError("describes a quantised model", file=base_files[CONFIG], hint=hint)
    merged = _merge(ctx, base_source, adapter_source, config, adapter_files[ADAPTER_CONFIG])
    source = merged.source
    files = {**_join_companions(ctx, adapter_files, base_files, source.files), **source.files}
    [target] = choose_targets(ctx, [source], files)
    [merged] = transform(ctx, [merged])
    plan = plan_shards(ctx, merged, target, {**ctx.options, "base_model": ctx.options.get("base_model_id")})
    sidecars = choose_sidecars(ctx, files, [source], [plan])
    for key, value in merged.config_changes.items():
        if CONFIG in sidecars:
            ctx.info(f"{CONFIG} gets {key} = {json.dumps(value)}")
        else:
            hint = "set base_model to the base's whole folder, and leave sidecars on"
            ctx.warn(f"the merged model needs {key} = {json.dumps(value)}, but no {CONFIG} is written", hint=hint)
    write_plans(ctx, [plan], sidecars)


def _merge(
    ctx: rb.Context, base_source: Source, adapter_source: Source, config: dict[str, Any], config_file: rb.InputFile
) -> Checkpoint:
    """`config` is the base's, and `config_file` the adapter's."""
    settings = _read_settings(config_file)
    base, adapter = (_load(source, None) for source in (base_source, adapter_source))
    for error in (*base.refused.values(), *adapter.refused.values()):
        raise error

    source = replace(base_source, shards={**base_source.shards, **adapter_source.files, ADAPTER_CONFIG: config_file})
    merger = Merger(base.weights, config, settings, partial(are_equal, paths_of(source.files)))
    try:
        with rb.blame(adapter_source.file, FormatError), blame_pieces(source.files):
            weights, changes, config_changes = merge(merger, adapter.weights)
            skipped = merger.skipped_layers(changes)
    except (TypeError, AttributeError, ArithmeticError, re.error) as error:
        raise rb.StepError(f"has a setting that PEFT could not use: {error}", file=config_file) from None
    if skipped:
        message = f"has no LoRA for modules that its config targets: {listing(skipped, 3)}"
        ctx.warn(message, file=adapter_source.file, hint="the base may have more layers than the one that was trained")
    ctx.info(f"{adapter_source.label} changes {counted(len(changes), 'tensor')}")
    if source.index and "total_parameters" in source.index.metadata and config_changes:
        metadata = {**source.index.metadata, "total_parameters": sum(math.prod(w.shape) for w in weights.values())}
        source = replace(source, index=source.index._replace(metadata=metadata))
    return replace(base, source=source, weights=weights, config_changes=config_changes)


def _find_adapter(ctx: rb.Context) -> tuple[Source, Files]:
    """With the files in its folder, by their paths from there."""
    files = lay_out(ctx, _EITHER_FORMAT)
    sources = _EITHER_FORMAT.sources_in(files)
    adapters = [source for source in sources if source.naming.stem == ADAPTER]
    if len(picked := pick_sources(ctx, adapters)) != 1:
        names = listing([source.file.spelled for source in picked]) or f"no {ADAPTER}.{SAFETENSORS}"
        hint = "give it the folder that PEFT saved, such as run/checkpoint-500. Pick one of several with source"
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
    require_usable(ctx, found[0])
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


def _join_companions(ctx: rb.Context, adapter: Files, base: Files, merged: Files) -> Files:
    """The adapter's files win. A tokenizer or a chat template comes whole from one of the two, so no two mix."""
    used = {file.location for file in merged.values()}
    others = {name: file for name, file in adapter.items() if file.location not in used}
    ours = {name: file for name, file in others.items() if not _is_about_adapter(name, file)}
    for name, file in ours.items():
        if parse_name(name):
            hint = "if the model does not need them, leave the file out with exclude"
            raise rb.StepError("holds weights beside the adapter, which would not be merged", file=file, hint=hint)
    has_tokenizer = any(map(_VOCABULARY.matches, ours))
    settings = read_config(ours.get(known.TOKENIZER_CONFIG))
    has_template = any(map(_TEMPLATE.matches, ours)) or "chat_template" in settings
    exports = _export_folders(base)
    theirs = {
        name: file
        for name, file in base.items()
        if not (_ONLY_OF_THE_BASE.matches(name) or name.startswith(exports) or ("/" not in name and parse_name(name)))
        and not (has_tokenizer and _TOKENIZER.matches(name))
        and not (has_template and _TEMPLATE.matches(name))
    }
    for owner, files, kept in (("adapter", adapter, ours), ("base", base, {**theirs, **ours})):
        if left_out := [name for name in files if name not in kept and name not in merged]:
            ctx.info(f"left out (belongs only to the {owner}): {listing(left_out, 20)}")
    return {**theirs, **ours}


def _is_about_adapter(name: str, file: rb.InputFile) -> bool:
    """PEFT writes a card, with which the Hub would take the merged model for an adapter."""
    if name.lower() == "readme.md":
        with suppress(FormatError):
            return read_front_matter(decode_text(file.path.read_bytes())).get("library_name") == "peft"
    return _ONLY_OF_THE_ADAPTER.matches(name)


def _export_folders(base: Files) -> tuple[str, ...]:
    """Such as `onnx/`: they hold the unmerged model. sentence-transformers numbers those of its further modules."""
    folders = {name.partition("/")[0] for name in base if "/" in name and (parse_name(name) or name.endswith(".xml"))}
    return tuple(f"{folder}/" for folder in folders if not (folder[0].isdigit() and "modules.json" in base))

"""Reads the inputs of `model-check` once, for all its rules, and checks what its options ask for."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing, suggest
from releasebuild.checkpoints.discovery import Source, find_safetensors
from releasebuild.checkpoints.tensor_patterns import TensorPatterns
from releasebuild.checks.model import finite_scan
from releasebuild.checks.model.release import ModelFolder, ModelRelease, Weights
from releasebuild.conventions.architectures.layers import TensorType
from releasebuild.conventions.architectures.layouts import architecture_of
from releasebuild.conventions.model_config import parse_config
from releasebuild.conventions.model_files import CONFIG, TOKENIZER_CONFIG
from releasebuild.conventions.numbering import find_gaps
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.safetensors import read_header
from releasebuild.formats.weights.tensors.tensor import DTYPE_BITS, Tensor

MAX_CONFIG_SIZE = 100_000_000

_CONFIGS = {
    *(CONFIG, "generation_config.json", "adapter_config.json", "model_index.json", "scheduler_config.json"),
    *(TOKENIZER_CONFIG, "tokenizer.json", "special_tokens_map.json", "added_tokens.json", "chat_template.json"),
    *("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"),
    *("modules.json", "vocab.json"),
}
"""The JSON files that loaders open."""

Headers = dict[rb.InputFile, dict[str, Tensor]]


def read_release(ctx: rb.Context) -> ModelRelease:
    # By path, not by name: what matters is which files are beside each other.
    inputs = {posixpath.normpath(file.spelled): file for file in ctx.inputs}
    if not (sources := find_safetensors(inputs)):
        message = "there is no safetensors checkpoint among the inputs, so nothing was checked"
        raise rb.StepError(message, hint="give it the step or the folder that holds the weights")
    folders: dict[str, ModelFolder] = {}
    for path, file in sorted(inputs.items()):
        parent, name = posixpath.split(path)
        folders.setdefault(parent, ModelFolder(parent, {}, inputs)).files[name] = file
    headers: Headers = {}
    found = [_read_weights(source, folders[source.naming.folder], headers) for source in sources]
    whole = [weights for weights in found if not weights.damage]
    for weights in whole:
        weights.folder.checkpoints.append(weights)
    used = [folder for folder in folders.values() if folder.checkpoints or _CONFIGS.intersection(folder.files)]
    unreadable = [finding for folder in used for finding in _read_configs(ctx, folder)]
    _check_options(ctx, found, headers)
    for weights in whole:
        if unchecked := _unchecked(weights):
            ctx.info(f"{weights.file.spelled}: not checked: {unchecked}")
    ctx.info(f"checked {counted(sum(map(len, headers.values())), 'tensor')} in {counted(len(found), 'checkpoint')}")
    return ModelRelease(ctx.inputs, used, whole, [weights for weights in found if weights.damage], unreadable)


def _read_weights(source: Source, folder: ModelFolder, headers: Headers) -> Weights:
    errors = [(source.file, source.problem)] if source.problem else []
    held: dict[str, Mapping[str, Tensor]] = {}
    for shard, file in source.shards.items():
        try:
            with file.open() as stream:
                held[shard] = headers[file] = read_header(stream).tensors
        except FormatError as error:
            errors.append((file, error))
    if source.index and not errors:
        try:
            source.index.check_against(held)
        except FormatError as error:
            errors.append((source.file, error))
    damage = [rb.Finding(str(error), file, hint=error.hint) for file, error in errors]
    tensors = {name: TensorType(t.dtype, t.shape) for each in held.values() for name, t in each.items()}
    if not tensors and not damage:
        damage.append(rb.Finding("is an empty checkpoint: it holds no tensors", source.file))
    for gap in find_gaps(source.index.shards if source.index else source.shards):
        more = f" and the {gap.length - 1:,} after it" if gap.length > 1 else ""
        damage.append(rb.Finding(f"has a gap in the numbering of its shards: missing {gap.first}{more}", source.file))
    return Weights(source, folder, tensors, damage)


def _read_configs(ctx: rb.Context, folder: ModelFolder) -> Iterator[rb.Finding]:
    ctx.progress()
    wanted = _CONFIGS.intersection(folder.files)
    if "tokenizer.json" in wanted or TOKENIZER_CONFIG not in wanted:
        wanted.discard("vocab.json")
    for name in sorted(wanted):
        if (file := folder.files[name]).size > MAX_CONFIG_SIZE:
            ctx.info(f"{file.spelled}: not checked: its content, as it is over {rb.format_size(MAX_CONFIG_SIZE)}")
            continue
        try:
            folder.configs[name] = parse_config(ctx.read(file), is_object=name not in ("modules.json", "vocab.json"))
        except FormatError as error:
            yield rb.Finding(str(error), file, hint=error.hint)


def _unchecked(weights: Weights) -> str | None:
    if not weights.config:
        return f"which tensors it should hold, as no {CONFIG} describes it"
    if weights.ungathered or (weights.known_models and all(model.prefixes for model in weights.known_models)):
        return None
    reason = "has code of its own" if "auto_map" in weights.config else "is not an architecture that model-check knows"
    reason = "has other names for them" if weights.known_models else reason
    return f"its tensors against {CONFIG}, as {architecture_of(weights.config):.60} {reason}"


def _check_options(ctx: rb.Context, checkpoints: list[Weights], headers: Headers) -> None:
    required = TensorPatterns(ctx.options["require_tensors"])
    required.matches(*(names := [name for weights in checkpoints for name in weights.tensors]))
    where = listing(weights.file.spelled for weights in checkpoints)
    for pattern in required.unused:
        message = f"the required tensor {pattern!r} is missing from {where}"
        ctx.check(False, message, hint=suggest(pattern, names, None))
    dtypes = ctx.options.get("dtypes", DTYPE_BITS)
    for file, tensors in headers.items():
        others = [f"{name} ({tensor.dtype})" for name, tensor in tensors.items() if tensor.dtype not in dtypes]
        ctx.check(not others, f"has tensors whose dtype is not {' or '.join(dtypes)}: {listing(others)}", file=file)
    allowed = TensorPatterns(ctx.options["allow_nonfinite"])
    scanned = finite_scan.scan(ctx, headers) if ctx.options["finite"] else {}
    for weights in checkpoints:
        for file in weights.source.shards.values():
            kinds = {name: kind for name, kind in scanned.get(file, {}).items() if not allowed.matches(name)}
            weights.zeros.update(name for name, kind in kinds.items() if kind == finite_scan.ZERO)
            others = [f"{kind} in {name}" for name, kind in sorted(kinds.items()) if kind != finite_scan.ZERO]
            hint = "if a tensor is a mask, list it in allow_nonfinite"
            ctx.check(not others, f"has values that are not finite: {listing(others)}", file=file, hint=hint)

"""One run of `model-check`, which reports all its findings together."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping, Sequence

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing, suggest
from releasebuild.checkpoints.discovery import Files, Source, find_safetensors
from releasebuild.checkpoints.tensor_patterns import TensorPatterns
from releasebuild.checks.findings import report
from releasebuild.checks.model import (
    adapters,
    architecture,
    finite_scan,
    integrity,
    references,
    siblings,
    tensors,
    tokenizer,
)
from releasebuild.checks.model.folder import CONFIG, Folder, Weights, find_folders, parse_documents
from releasebuild.checks.model.rules import Unchecked
from releasebuild.conventions.weight_files import ADAPTER
from releasebuild.formats.findings import Finding
from releasebuild.formats.weights.safetensors import Header

Headers = Mapping[rb.InputFile, Header]


def check_models(ctx: rb.Context) -> None:
    # By path, not by name: what matters is which files lie beside each other.
    inputs = {posixpath.normpath(file.spelled): file for file in ctx.inputs}
    if not (sources := find_safetensors(inputs)):
        raise rb.StepError(
            "there is no safetensors checkpoint among the inputs, so nothing was checked",
            hint="give it the step or the folder that holds the weights",
        )
    found = list(dict.fromkeys(_findings(ctx, inputs, sources)))
    for note in found:
        if isinstance(note, Unchecked):
            ctx.info(f"{note.file}: not checked: {note.what}")
    report(ctx, (finding for finding in found if isinstance(finding, Finding)), ignore=ctx.options["ignore"])


def _findings(ctx: rb.Context, inputs: Files, sources: Sequence[Source]) -> Iterator[Finding | Unchecked]:
    headers: dict[rb.InputFile, Header] = {}
    whole: list[Weights] = []
    for source in sources:
        read, damage = integrity.read_headers(source)
        yield from damage
        if source.index:
            yield from integrity.unreadable_index(source, inputs)
        headers |= read
        if not any(finding.fatal for finding in damage):
            whole.append(Weights(source, {name: t for header in read.values() for name, t in header.tensors.items()}))
    yield from integrity.stale_files(sources)
    yield from _missing_tensors(ctx.options["require_tensors"], sources, headers)
    if "dtypes" in ctx.options:
        yield from _other_dtypes(ctx.options["dtypes"], headers)
    for folder in find_folders(inputs, whole):
        ctx.progress()
        yield from _in_folder(folder)
    if ctx.options["finite"]:
        yield from _in_values(ctx, headers, whole)
    count = sum(len(header.tensors) for header in headers.values())
    ctx.info(f"checked {counted(count, 'tensor')} in {counted(len(sources), 'checkpoint')}")


def _in_folder(folder: Folder) -> Iterator[Finding | Unchecked]:
    yield from parse_documents(folder)
    for weights in folder.checkpoints:
        yield from tensors.wrapper_names(weights)
        yield from adapters.half_loras(weights)
        yield from tensors.wrong_dtype(folder, weights)
        if empty := list(tensors.empty_matrices(weights)):
            yield from empty
        else:
            yield from _in_architecture(folder, weights)
    yield from tokenizer.missing_vocabulary(folder)
    yield from tokenizer.large_tokenizer(folder)
    yield from references.misplaced_weights(folder)
    yield from adapters.broken_adapter(folder)
    yield from references.missing_code(folder)
    yield from references.missing_components(folder)
    yield from references.local_paths(folder)


def _in_architecture(folder: Folder, weights: Weights) -> Iterator[Finding | Unchecked]:
    if CONFIG in folder.documents and weights in folder.models:
        yield from (found := list(architecture.compare_with_config(folder, weights)))
        if any(isinstance(each, Finding) and each.fatal for each in found):
            return
    else:
        yield Unchecked(f"which tensors it should hold, as no {CONFIG} describes it", weights.file)
    # An adapter's config may give each layer its own modules and rank.
    if weights.source.title.stem != ADAPTER:
        stacks, config = siblings.stacks_in(weights.tensors), folder.table(CONFIG)
        odd = siblings.lone_odd_layers(stacks, config, is_quantised=folder.is_quantised)
        yield from (each._replace(file=weights.file) for each in odd)


def _missing_tensors(patterns: Sequence[str], sources: Sequence[Source], headers: Headers) -> Iterator[Finding]:
    required = TensorPatterns(patterns)
    names = [name for header in headers.values() for name in header.tensors]
    for name in names:
        required.matches(name)
    for pattern in required.unused:
        where = listing([source.file.spelled for source in sources])
        message = f"the required tensor {pattern!r} is missing from {where}"
        yield Finding(message, suggest(pattern, names, None), fatal=True)


def _other_dtypes(allowed: Sequence[str], headers: Headers) -> Iterator[Finding]:
    for file, header in headers.items():
        if others := [f"{name} ({t.dtype})" for name, t in header.tensors.items() if t.dtype not in allowed]:
            message = f"has tensors whose dtype is not {' or '.join(allowed)}: {listing(others)}"
            yield Finding(message, fatal=True, file=file.spelled)


def _in_values(ctx: rb.Context, headers: Headers, whole: Sequence[Weights]) -> Iterator[Finding]:
    allowed = TensorPatterns(ctx.options["allow_nonfinite"])
    to_scan = (
        (file, {name: tensor for name, tensor in header.tensors.items() if not allowed.matches(name)})
        for file, header in headers.items()
    )
    scanned = finite_scan.scan(ctx, to_scan)
    for file, kinds in scanned.items():
        if others := [f"{kind} in {name}" for name, kind in sorted(kinds.items()) if kind != finite_scan.ZERO]:
            hint = "if a tensor is a mask, list it in allow_nonfinite"
            yield Finding(f"has values that are not finite: {listing(others)}", hint, fatal=True, file=file.spelled)
    for weights in whole:
        shards = (scanned.get(file, {}) for file in weights.source.shards.values())
        zero = {name for kinds in shards for name, kind in kinds.items() if kind == finite_scan.ZERO}
        yield from tensors.zero_layers(weights, zero)

"""The findings of `model-check`. Each is a failed check, so one run reports them all."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing, suggest
from releasebuild.formats.listings.numbering import find_gaps
from releasebuild.formats.weights.safetensors import Header
from releasebuild.steps.model.checks import finite_scan
from releasebuild.steps.model.weights.checkpoint import header_of, join_shards
from releasebuild.steps.model.weights.discovery import Source, find_safetensors
from releasebuild.steps.model.weights.tensor_patterns import TensorPatterns

Headers = Mapping[rb.InputFile, Header]


def check_models(ctx: rb.Context) -> None:
    # By path, not by name: what matters is which files lie beside each other.
    if not (sources := find_safetensors({posixpath.normpath(file.spelled): file for file in ctx.inputs})):
        raise rb.StepError(
            "there is no safetensors checkpoint among the inputs, so nothing was checked",
            hint="give it the step or the folder that holds the weights",
        )
    headers = {file: header for source in sources for file, header in _check_whole(ctx, source).items()}
    _check_stale(ctx, sources)
    _check_required(ctx, sources, headers)
    if "dtypes" in ctx.options:
        _check_dtypes(ctx, headers)
    if ctx.options["finite"]:
        _check_finite(ctx, headers)
    tensors = sum(len(header.tensors) for header in headers.values())
    ctx.info(f"checked {counted(tensors, 'tensor')} in {counted(len(sources), 'checkpoint')}")


@contextmanager
def _as_finding(ctx: rb.Context) -> Iterator[None]:
    try:
        yield
    except rb.StepError as error:
        for finding in error.messages:
            ctx.check(False, finding.message, file=finding.file, hint=finding.hint)


def _check_whole(ctx: rb.Context, source: Source) -> Headers:
    """Returns the headers that could be read, so that the other checks see as much as there is."""
    with _as_finding(ctx):
        source.require_whole()
    headers = {}
    for shard, file in source.shards.items():
        with _as_finding(ctx):
            headers[shard] = header_of(file)
    if not source.problem and len(headers) == len(source.shards):
        with _as_finding(ctx):
            join_shards(ctx, source, headers)
    for gap in find_gaps(source.index.shards if source.index else source.shards):
        more = f" and the {gap.length - 1:,} after it" if gap.length > 1 else ""
        ctx.check(False, f"has a gap in the numbering of its shards: missing {gap.first}{more}", file=source.file)
    return {source.shards[shard]: header for shard, header in headers.items()}


def _check_stale(ctx: rb.Context, sources: Sequence[Source]) -> None:
    indexes = {source.title: source for source in sources if source.index}
    for source in sources:
        if source.title in indexes and not source.index and not source.problem:
            ctx.check(
                False,
                f"is stale, or {indexes[source.title].name} beside it is: loaders take the single file first",
                file=source.file,
                hint="remove whichever is left over from an earlier save",
            )


def _check_required(ctx: rb.Context, sources: Sequence[Source], headers: Headers) -> None:
    required = TensorPatterns(ctx.options["require_tensors"])
    names = [name for header in headers.values() for name in header.tensors]
    for name in names:
        required.matches(name)
    for pattern in required.unused:
        where = listing([source.file.spelled for source in sources])
        ctx.check(False, f"the required tensor {pattern!r} is missing from {where}", hint=suggest(pattern, names, None))


def _check_dtypes(ctx: rb.Context, headers: Headers) -> None:
    allowed = ctx.options["dtypes"]
    for file, header in headers.items():
        others = [f"{name} ({tensor.dtype})" for name, tensor in header.tensors.items() if tensor.dtype not in allowed]
        ctx.check(not others, f"has tensors whose dtype is not {' or '.join(allowed)}: {listing(others)}", file=file)


def _check_finite(ctx: rb.Context, headers: Headers) -> None:
    allowed = TensorPatterns(ctx.options["allow_nonfinite"])
    to_scan = (
        (file, {name: tensor for name, tensor in header.tensors.items() if not allowed.matches(name)})
        for file, header in headers.items()
    )
    for file, kinds in finite_scan.scan(ctx, to_scan).items():
        ctx.check(
            False,
            f"has values that are not finite: {listing([f'{kind} in {name}' for name, kind in sorted(kinds.items())])}",
            file=file,
            hint="if a tensor is a mask, list it in allow_nonfinite",
        )

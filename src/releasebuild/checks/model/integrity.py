"""Whether each checkpoint's files are all there, and agree with its index."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping, Sequence

import releasebuild.api as rb
from releasebuild.checkpoints.discovery import Files, Source
from releasebuild.checks.model import rules
from releasebuild.checks.model.folder import CONFIG, parse_like_a_loader
from releasebuild.conventions.numbering import find_gaps
from releasebuild.formats.errors import FormatError
from releasebuild.formats.findings import Finding
from releasebuild.formats.weights.safetensors import Header, read_header


def read_headers(source: Source) -> tuple[dict[rb.InputFile, Header], list[Finding]]:
    """The headers that can be read, so that the other checks see as much as there is, and all the damage."""
    headers, findings = {}, [_damage(source.file, source.problem)] if source.problem else []
    for shard, file in source.shards.items():
        try:
            with file.open() as stream:
                headers[shard] = read_header(stream)
        except FormatError as error:
            findings.append(_damage(file, error))
    if not findings:
        findings += _compare_with_index(source, headers)
    for gap in find_gaps(source.index.shards if source.index else source.shards):
        more = f" and the {gap.length - 1:,} after it" if gap.length > 1 else ""
        message = f"has a gap in the numbering of its shards: missing {gap.first}{more}"
        findings.append(rules.DAMAGED(message, source.file.spelled))
    return {source.shards[shard]: header for shard, header in headers.items()}, findings


def _damage(file: rb.InputFile, error: FormatError) -> Finding:
    return rules.DAMAGED(str(error), file.spelled, error.hint)


def _compare_with_index(source: Source, headers: Mapping[str, Header]) -> Iterator[Finding]:
    if not source.index:
        if not any(header.tensors for header in headers.values()):
            yield rules.DAMAGED("is an empty checkpoint: it holds no tensors", source.file.spelled)
        return
    try:
        source.index.check_against({shard: header.tensors for shard, header in headers.items()})
    except FormatError as error:
        yield _damage(source.file, error)
        return
    size = sum(tensor.size for header in headers.values() for tensor in header.tensors.values())
    if (stated := source.index.metadata.get("total_size", size)) != size:
        message = f"states a total_size of {stated!r:.40}, but its tensors take {size} bytes"
        yield rules.TOTAL_SIZE(message, source.file.spelled)


def unreadable_index(source: Source, inputs: Files) -> Iterator[Finding]:
    """Our own reader is more lenient than the loaders. Those that want `metadata` also want a config."""
    try:
        index = parse_like_a_loader(source.file)
    except FormatError as error:
        yield rules.UNREADABLE_CONFIG(str(error), source.file.spelled, error.hint)
    else:
        if index.get("metadata") is None and posixpath.join(source.title.folder, CONFIG) in inputs:
            hint = 'add "metadata": {}, or pass the model through safetensors-reshard'
            yield rules.UNREADABLE_CONFIG("has no metadata, which loaders require", source.file.spelled, hint)


def stale_files(sources: Sequence[Source]) -> Iterator[Finding]:
    indexes = {source.title: source for source in sources if source.index}
    for source in sources:
        if source.title in indexes and not source.index and not source.problem:
            message = f"is stale, or {indexes[source.title].name} beside it is: loaders take the single file first"
            yield rules.STALE(message, source.file.spelled)

"""The task of `webdataset-stats`: measure one shard."""

import hashlib
from collections.abc import Callable, Iterator
from typing import TypedDict

import releasebuild.api as rb
from releasebuild.formats.findings import Finding
from releasebuild.formats.tar.metadata import LabelCounter
from releasebuild.formats.tar.samples import Survey, survey
from releasebuild.formats.tar.scanner import Member, Scanner
from releasebuild.steps.dataset.shards.scanning import scan_shard

_DIGEST_DIGITS = 32  # 128 bits: no chance collision, in half the memory


class Request(TypedDict):
    """All that a measurement depends on. Splits and labels are not here, so changing them scans nothing."""

    shard: rb.InputFile
    metadata: list[str]
    """The extension to take labels from, and perhaps another for a shard that lacks it."""
    category: str | None
    object: str | None
    content: list[str]
    """Extensions to hash."""


class Measurement(TypedDict):
    samples: int
    extensions: dict[str, tuple[int, int]]
    """Count and bytes."""
    labels: list[tuple[str | None, str | None, int]]
    """Category, object, and how many samples have the two."""
    contents: dict[str, str]
    """For each digest, the first member with it."""


def measure_shard(task: rb.Task, request: Request) -> Measurement | None:
    return scan_shard(task, request["shard"], lambda scanner, _: _measure(scanner, request))


def _measure(scanner: Scanner, request: Request) -> tuple[Measurement, list[Finding]]:
    counters = {
        extension: LabelCounter(scanner, request["category"], request["object"]) for extension in request["metadata"]
    }
    readers = _metadata_readers(counters)
    contents: dict[str, str] = {}
    for extension in request["content"]:
        readers[extension] = _hashing(scanner, contents, readers.get(extension))
    result = survey(scanner, readers)
    counter = next((counter for counter in counters.values() if counter.members), None)
    measurement = Measurement(
        samples=result.samples,
        extensions={extension: (total.count, total.size) for extension, total in result.extensions.items()},
        labels=[(*label, count) for label, count in counter.counts.items()] if counter else [],
        contents=contents,
    )
    return measurement, [*result.findings, *_judge_metadata(result, counters)]


def _metadata_readers(counters: dict[str, LabelCounter]) -> dict[str, Callable[[Member], None]]:
    """A fallback extension is parsed only until the preferred one turns up."""
    if len(counters) < 2:
        return {extension: counter.add for extension, counter in counters.items()}
    (first, preferred), (second, fallback) = counters.items()
    return {first: preferred.add, second: lambda member: None if preferred.members else fallback.add(member)}


def _hashing(
    scanner: Scanner, contents: dict[str, str], first: Callable[[Member], None] | None
) -> Callable[[Member], None]:
    def read(member: Member) -> None:
        if first:
            first(member)
        digest = hashlib.sha256()
        for chunk in scanner.chunks(member):
            digest.update(chunk)
        contents.setdefault(digest.hexdigest()[:_DIGEST_DIGITS], member.name)

    return read


def _judge_metadata(result: Survey, counters: dict[str, LabelCounter]) -> Iterator[Finding]:
    for extension, counter in counters.items():
        if counter.members:
            yield from counter.findings()
            if (missing := result.samples - counter.members) > 0:
                yield Finding(f"{missing:,} of its {result.samples:,} samples have no {extension} member")
            return
    if counters and result.samples:
        yield Finding(f"its samples have no {' or '.join(counters)} member")

"""The task of `webdataset-stats`: measure one shard."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from typing import TypedDict

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.data.shards.scanning import scan_shard
from releasebuild.data.splits.checks import EXAMPLES
from releasebuild.formats.findings import Finding
from releasebuild.formats.tar.findings import MemberFindings
from releasebuild.formats.tar.metadata import EMPTY, MAX_METADATA_SIZE, TOO_LARGE, Ends, Labels, judge_for
from releasebuild.formats.tar.scanner import Member, Scanner
from releasebuild.formats.tar.summary import Reader, Summary, summarise

DIGEST_DIGITS = 32
"""Of a SHA-256. 128 bits: no chance collision, in half the memory."""


class Request(TypedDict):
    """All that a measurement depends on. Splits and labels are not here, so changing them scans nothing."""

    shard: rb.InputFile
    metadata: list[str]
    """The extension to take fields from, and perhaps another for a shard that lacks it."""
    category: str | None
    category_member: str | None
    object: str | None
    content: list[str]
    """Extensions to hash."""
    require: list[list[str]]
    """A sample needs one extension of each list."""
    check_members: bool
    ignore: list[str]


class Measurement(TypedDict):
    samples: int
    extensions: dict[str, tuple[int, int]]
    """Count and bytes."""
    labels: list[tuple[str | None, str | None, int]]
    """Category, object, and how many samples have the two."""
    contents: dict[str, str]
    """For each digest, the first member with it."""
    lone_key: str | None
    """Of its only sample, if no end marker follows. Only other shards can show whether that sample is whole."""


def measure_shard(task: rb.Task, request: Request) -> Measurement | None:
    return scan_shard(task, request["shard"], lambda scanner, _: _Meter(scanner, request).run(), request["ignore"])


class _Meter:
    """Reads only the members that something asks for, and a large one only once: a compressed shard cannot go back."""

    def __init__(self, scanner: Scanner, request: Request) -> None:
        self._scanner = scanner
        self._request = request
        self._fields = {extension: Labels(request["category"], request["object"]) for extension in request["metadata"]}
        self._texts = Labels()
        self._contents: dict[str, str] = {}
        self._found = MemberFindings()

    def run(self) -> tuple[Measurement, list[Finding]]:
        result = summarise(self._scanner, self._reader_for)
        used = next((extension for extension, labels in self._fields.items() if labels.members), None)
        fields = self._fields[used] if used else Labels()
        categories = (self._texts if self._request["category_member"] else fields).categories
        samples = range(result.samples)
        pairs = Counter(zip(map(categories.get, samples), map(fields.objects.get, samples), strict=True))
        measurement = Measurement(
            samples=result.samples,
            extensions={extension: (total.count, total.size) for extension, total in result.extensions.items()},
            labels=[(one, id_, count) for (listed, id_), count in pairs.items() for one in listed or [None]],
            contents=self._contents,
            lone_key=result.first_key if result.samples == 1 and not self._scanner.ending.marked else None,
        )
        findings = [*result.findings, *self._found, *fields.findings, *self._texts.findings]
        if self._fields:
            findings += _judge_coverage(result, used or " or ".join(self._fields), fields.members)
        if extension := self._request["category_member"]:
            findings += _judge_coverage(result, extension, self._texts.members)
        return measurement, [*findings, *_judge_required(result, self._request["require"])]

    def _reader_for(self, extension: str) -> Reader | None:
        first, second = self._labelling(extension), self._inspecting(extension)
        if not (first and second):
            return first or second

        def both(member: Member, sample: int) -> None:
            first(member, sample)
            second(member, sample)

        return both

    def _labelling(self, extension: str) -> Reader | None:
        if extension == self._request["category_member"]:
            labels, add, preferred = self._texts, self._texts.add_text, self._texts
        elif extension in self._fields:
            labels, preferred = self._fields[extension], next(iter(self._fields.values()))
            add = labels.add_json
        else:
            return None
        read = self._scanner.read

        def label(member: Member, sample: int) -> None:
            if labels is not preferred and preferred.members:
                return
            if member.size <= MAX_METADATA_SIZE:
                add(member, sample, read(member))
            else:
                labels.members += 1
                labels.findings.add(TOO_LARGE, member)

        return label

    def _inspecting(self, extension: str) -> Reader | None:
        hashed, checked = extension in self._request["content"], self._request["check_members"]
        parsed_anyway = (*self._request["metadata"][:1], self._request["category_member"])
        judge = judge_for(extension) if checked and extension not in parsed_anyway else None

        def inspect(member: Member, sample: int) -> None:
            judged = judge if member.kind == "file" else None
            data = self._read(member, hashed=hashed) if hashed or judged else b""
            if checked and not member.size:
                self._found.add(EMPTY, member)
            elif judged and (fault := judged(data, member.size)):
                self._found.add(fault[0], member, fault[1])

        return inspect if hashed or checked else None

    def _read(self, member: Member, *, hashed: bool) -> bytes:
        """The member, or both ends of a large one."""
        digest, ends = hashlib.sha256(), Ends()
        for chunk in self._scanner.chunks(member) if member.size > MAX_METADATA_SIZE else [self._scanner.read(member)]:
            ends.add(chunk)
            if hashed:
                digest.update(chunk)
        if hashed:
            self._contents.setdefault(digest.hexdigest()[:DIGEST_DIGITS], member.name)
        return bytes(ends)


def _judge_coverage(result: Summary, extension: str, members: int) -> Iterator[Finding]:
    if result.samples and not members:
        yield Finding(f"its samples have no {extension} member")
    elif (missing := result.samples - members) > 0:
        yield Finding(f"{missing:,} of its {result.samples:,} samples have no {extension} member")


def _judge_required(result: Summary, required: list[list[str]]) -> Iterator[Finding]:
    for choices in required:
        if keys := [key for key, extensions in result.shapes.items() if extensions.isdisjoint(choices)]:
            which = f"{'sample' if len(keys) == 1 else 'samples'} {listing(keys, EXAMPLES)}"
            yield Finding(f"has no {' or '.join(choices)} member, which is required, in {which}", fatal=True)

"""The task of `tar-index`: scan one shard and write the files that describe it alone."""

import hashlib
import posixpath
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import BinaryIO, TypedDict

import releasebuild.api as rb
from releasebuild.data.shards.scanning import scan_shard
from releasebuild.formats.errors import FormatError
from releasebuild.formats.findings import Finding
from releasebuild.formats.tar import dali, detic, wids
from releasebuild.formats.tar.entry import refuse_sparse
from releasebuild.formats.tar.findings import MemberFindings, judge_ending, not_a_file
from releasebuild.formats.tar.native import STEM_SUFFIX, SUFFIX, NativeIndex, Stamp
from releasebuild.formats.tar.samples import split_name
from releasebuild.formats.tar.scanner import Ending, Member, Scanner
from releasebuild.formats.tar.suffixes import stem_of
from releasebuild.formats.tar.window import CHUNK_SIZE

TARLOG_FOLDER = "tarindex"

_PLAIN_ONLY = ("wids", "dali", "npy")
_DUPLICATE = Finding("is a duplicate of an earlier member's name; a look-up by name finds the last")


class Request(TypedDict):
    shard: rb.InputFile
    place: str
    formats: list[str]
    naming: str
    members: list[str] | None


class Summary(TypedDict):
    """What the files that describe all shards need."""

    files: int
    """Those that `members` selects."""
    samples: int
    wids: tuple[int, str] | None
    """Its own count of samples, and the shard's MD5."""


def class_of(place: str) -> str:
    return stem_of(posixpath.basename(place))


def index_shard(task: rb.Task, request: Request) -> Summary | None:
    return scan_shard(task, request["shard"], lambda scanner, stream: _index(task, request, scanner, stream))


def _index(task: rb.Task, request: Request, scanner: Scanner, stream: BinaryIO) -> tuple[Summary, list[Finding]]:
    formats = request["formats"]
    if scanner.codec and (refusing := [name for name in _PLAIN_ONLY if name in formats]):
        raise FormatError(
            f"is compressed with {scanner.codec.name}, and {' and '.join(refusing)} can only describe a plain tar file",
            "decompress it, or use the native format",
        )
    members = list(scanner)
    wanted = _matching(members, request["members"])
    files, selected = _regular(members), _regular(wanted)
    findings = [*_judge_members(wanted), *judge_ending(scanner.ending)]
    if not selected:
        findings.append(Finding("has no file that matches members" if files else "is empty: it holds no files"))

    summary = Summary(files=len(selected), samples=_count_samples(selected), wids=None)
    if "wids" in formats:
        count, expected = wids.count_samples(files), _count_samples(files)
        summary["wids"] = count, _md5(stream, task)
        if count != expected:
            message = f"has {count:,} samples for wids, but {expected:,} for webdataset"
            findings.append(Finding(message, "wids also counts hidden files, and files without an extension in ./"))
    for name, content in _render(request, stream, members, selected, scanner.ending):
        with task.output.open(name) as writer:
            writer.write(content)
    return summary, findings


def _render(
    request: Request, stream: BinaryIO, members: Sequence[Member], selected: Sequence[Member], ending: Ending
) -> Iterator[tuple[str, bytes]]:
    place, formats = request["place"], request["formats"]
    if "native" in formats:
        name = stem_of(place) + STEM_SUFFIX if request["naming"] == "stem" else place + SUFFIX
        yield name, NativeIndex.of(Stamp.of(stream), selected).render()
    if "dali" in formats:
        yield f"{stem_of(place)}.idx", dali.render(selected)
    if "npy" in formats:
        stem = class_of(place)
        yield f"tarindex_npy/{stem}_names.npy", detic.render_strings([member.name for member in selected])
        yield f"tarindex_npy/{stem}_offsets.npy", detic.render_offsets(selected, ending)
        yield f"{TARLOG_FOLDER}/{stem}.tarlog", detic.render_tarlog(members, ending)


def _matching(members: Sequence[Member], patterns: Sequence[str] | None) -> Sequence[Member]:
    if patterns is None:
        return members
    matches = rb.Patterns(patterns).matches
    return [member for member in members if matches(member.name.removeprefix("./"))]


def _regular(members: Sequence[Member]) -> list[Member]:
    return [member for member in members if member.kind == "file"]


def _judge_members(members: Sequence[Member]) -> MemberFindings:
    found = MemberFindings()
    names: set[str] = set()
    for member in members:
        if member.kind == "file":
            if member.name in names:
                found.add(_DUPLICATE, member)
            names.add(member.name)
        elif member.kind != "folder":
            refuse_sparse(member)
            found.add(not_a_file(member), member)
    return found


def _count_samples(files: Sequence[Member]) -> int:
    keys = (parts[0] for member in files if (parts := split_name(member.name)))
    return sum(1 for _ in groupby(keys))


def _md5(stream: BinaryIO, task: rb.Task) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    stream.seek(0)
    while chunk := stream.read(CHUNK_SIZE):
        digest.update(chunk)
        task.progress()
    return digest.hexdigest()

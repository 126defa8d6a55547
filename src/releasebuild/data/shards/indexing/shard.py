"""Scans one shard, and writes the files that describe it alone."""

import hashlib
import posixpath
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import BinaryIO, TypedDict

import releasebuild.api as rb
from releasebuild.formats.errors import FormatError
from releasebuild.formats.tar import dali, detic, wids
from releasebuild.formats.tar.entry import refuse_sparse
from releasebuild.formats.tar.native import STEM_SUFFIX, SUFFIX, NativeIndex, Stamp
from releasebuild.formats.tar.samples import split_name
from releasebuild.formats.tar.scanner import Ending, Member, Scanner
from releasebuild.formats.tar.suffixes import stem_of
from releasebuild.formats.tar.summary import Archive
from releasebuild.formats.tar.window import CHUNK_SIZE

TARLOG_FOLDER = "tarindex"

_PLAIN_ONLY = ("wids", "dali", "npy")


class IndexRequest(TypedDict):
    shard: rb.InputFile
    place: str
    formats: list[str]
    naming: str
    members: list[str] | None


class IndexCounts(TypedDict):
    """What the files that describe all shards need."""

    files: int
    """Those that `members` selects."""
    samples: int
    wids: tuple[int, str] | None
    """Its own count of samples, and the shard's MD5."""


def class_of(place: str) -> str:
    return stem_of(posixpath.basename(place))


def index_shard(task: rb.Task, request: IndexRequest, stream: BinaryIO) -> tuple[IndexCounts, Archive]:
    formats, scanner = request["formats"], Scanner(stream, task.progress)
    if scanner.codec and (refusing := [name for name in _PLAIN_ONLY if name in formats]):
        raise FormatError(
            f"is compressed with {scanner.codec.name}, and {' and '.join(refusing)} can only describe a plain tar file",
            "decompress it, or use the native format",
        )
    wanted = members = list(scanner)
    if request["members"]:
        matches = rb.Patterns(request["members"]).matches
        wanted = [member for member in members if matches(member.name.removeprefix("./"))]
    selected = [member for member in wanted if member.kind == "file"]
    skipped = [member for member in wanted if member.kind not in ("file", "folder")]
    for member in skipped:
        refuse_sparse(member)
    path, first = request["shard"].spelled, dict[str, Member]()
    duplicates = [member for member in selected if first.setdefault(member.name, member) is not member]
    archive = Archive(path, scanner.codec, scanner.ending, len(selected), skipped, duplicates, None)

    counts = IndexCounts(files=len(selected), samples=_count_samples(selected), wids=None)
    if "wids" in formats:
        files = [member for member in members if member.kind == "file"]
        count, expected = wids.count_samples(files), _count_samples(files)
        counts["wids"] = count, _md5(stream, task)
        if count != expected:
            message = f"has {count:,} samples for wids, but {expected:,} for webdataset"
            task.warn(message, file=path, hint="wids also counts hidden files, and files without an extension in ./")
    for name, content in _render(request, stream, members, selected, scanner.ending):
        with task.output.open(name) as writer:
            writer.write(content)
    return counts, archive


def _render(
    request: IndexRequest, stream: BinaryIO, members: Sequence[Member], selected: Sequence[Member], ending: Ending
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

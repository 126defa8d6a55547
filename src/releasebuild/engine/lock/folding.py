"""A step's inputs as the lock has them: one by one, or by folder where they are too many to commit."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from hashlib import sha256
from typing import NamedTuple

MOST_SOURCES = 10_000
_MOST_FOLDERS = 256
_MOST_RARE = 100


class InputRecord(NamedTuple):
    name: str
    path: str
    size: int
    sha256: str | None
    """None while the file is yet to be hashed. Such a record is never stored."""
    executable: bool = False
    step: str | None = None
    """The step that wrote it. A change here alone reruns nothing."""


class FolderRecord(NamedTuple):
    """The files of a folder. The deepest folders of a list stand for all that is below them too."""

    path: str
    files: int
    size: int
    sha256: str | None
    """Of their `listing`. None while one of them is yet to be hashed."""


def split(records: Sequence[InputRecord]) -> tuple[Sequence[InputRecord], dict[str, list[InputRecord]]]:
    """Those that stay listed, and the others by folder, as deep as gives a short list.

    Files of a rare kind, such as a README or a table among images, stay listed: they are the ones that git holds, so
    a clone without the data can still judge them.
    """
    sources = [record for record in records if record.step is None] if len(records) > MOST_SOURCES else ()
    if len(sources) <= MOST_SOURCES:
        return records, {}
    kinds = [record.path.rpartition(".")[2] for record in sources]
    counts, rare, room = Counter(kind if "/" not in kind else "" for kind in kinds), set(), _MOST_RARE
    for count, kind in sorted((count, kind) for kind, count in counts.items()):
        if (room := room - count) >= 0:
            rare.add(kind)
    listed = {each.path for each, kind in zip(sources, kinds, strict=True) if (kind if "/" not in kind else "") in rare}
    folders = {record.path.rpartition("/")[0] for record in sources}
    depth = max(folder.count("/") for folder in folders) + 1
    while depth and len(folders) > _MOST_FOLDERS:
        depth -= 1
        folders = {"/".join(folder.split("/")[:depth]) for folder in folders}
    return _grouped(records, lambda record: record.step is not None or record.path in listed, depth)


def fold(records: Sequence[InputRecord]) -> tuple[Sequence[InputRecord], list[FolderRecord]]:
    listed, groups = split(records)
    return listed, [summary(path, files) for path, files in groups.items()]


def fold_like(
    records: Iterable[InputRecord], listed: Iterable[InputRecord], folders: Sequence[FolderRecord]
) -> tuple[list[InputRecord], list[FolderRecord]]:
    """Fold files as some others were folded."""
    paths = {record.path for record in listed}
    kept, groups = _grouped(records, lambda record: record.path in paths, depth_of(folders))
    return kept, [summary(path, files) for path, files in groups.items()]


def depth_of(folders: Iterable[FolderRecord]) -> int:
    return max((folder.path.count("/") + 1 for folder in folders if folder.path != "."), default=0)


def folder_at(path: str, depth: int) -> str:
    """The folder that stands for this file, in a list of that depth."""
    return "/".join(path.split("/")[:-1][:depth]) or "."


def summary(path: str, records: Sequence[InputRecord]) -> FolderRecord:
    _, _, sizes, digests, *_ = zip(*records, strict=True)
    return FolderRecord(path, len(records), sum(sizes), None if None in digests else digest_of(listing(records)))


def listing(records: Iterable[InputRecord]) -> str:
    return "".join([f"{name}\0{path}\0{size}\0{digest}\0{x:d}\0" for name, path, size, digest, x, _ in records])


def digest_of(listing: str) -> str:
    return sha256(listing.encode("utf-8", "surrogateescape")).hexdigest()


def read_listing(text: str) -> list[InputRecord]:
    fields = iter(text.split("\0")[:-1])
    rows = zip(*[fields] * 5, strict=True)
    return [InputRecord(name, path, int(size), digest, x == "1") for name, path, size, digest, x in rows]


def _grouped(
    records: Iterable[InputRecord], stays: Callable[[InputRecord], bool], depth: int
) -> tuple[list[InputRecord], dict[str, list[InputRecord]]]:
    top = cache(lambda folder: folder_at(f"{folder}/", depth))
    kept: list[InputRecord] = []
    groups = defaultdict[str, list[InputRecord]](list)
    for record in records:
        (kept if stays(record) else groups[top(record.path.rpartition("/")[0])]).append(record)
    return kept, dict(sorted(groups.items()))

"""Finds the data in a folder: shards, tables or loose media files."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Literal, NamedTuple

from releasebuild.api.errors import blame
from releasebuild.api.files import InputFile
from releasebuild.checks.shards.archives import check_archive
from releasebuild.conventions.cards import CARD, card_text
from releasebuild.conventions.data_files import (
    MEDIA,
    MEDIA_TABLES,
    ROW_FORMATS,
    Config,
    find_configs,
    holds_rows,
    own_format,
    splits_in_any_case,
)
from releasebuild.conventions.numbering import find_cut_archives, starts_archive
from releasebuild.conventions.splits import split_word
from releasebuild.formats.errors import FormatError
from releasebuild.formats.tar.scanner import Scanner
from releasebuild.formats.tar.suffixes import stem_of, tar_suffix
from releasebuild.formats.tar.summary import summarise
from releasebuild.formats.text.front_matter import read_front_matter
from releasebuild.scaffold import sections
from releasebuild.scaffold.model.candidates import Candidate
from releasebuild.scaffold.tree import FileTree, common_folder, is_within

Kind = Literal["shards", "tables", "media"]

_ILLUSTRATIONS = ("assets", "docs", "figures")
_IMAGE_FOLDERS = ("image", "images", "img", "imgs", "jpegimages", "rgb")
_PORTION = re.compile(r"(?i)(?<![a-z])(batch|chunk|fold|images|part|shard)[-_ ]?[0-9]+$")


class Dataset(NamedTuple):
    kind: Kind
    files: Sequence[str]
    size: int
    declared: Sequence[Config]
    """The `configs` of the dataset's card, if it has any."""

    def outweighs(self, candidates: Sequence[Candidate]) -> bool:
        """A model's folder often holds its training data, which may well be larger."""
        if self.kind != "shards" and any(candidate.is_model for candidate in candidates):
            return False
        return self.size > max(candidate.size for candidate in candidates)


def find_data(top: FileTree, scope: str, candidates: Sequence[Candidate]) -> Dataset | None:
    documents = sections.documents(top.files)
    others = top.without(chain(documents, sections.forbidden(top), *(candidate.paths for candidate in candidates)))
    files = {name: file for name, file in others.files.items() if is_within(name, scope)}
    declared = _declared_configs(top)
    named = {path for config in declared for paths in config.splits.values() for path in paths} & files.keys()
    found: dict[Kind, list[str]] = {
        "shards": _find_shards(files, named),
        "tables": _find_tables(files, named),
        "media": _find_media(files),
    }
    if _only_illustrate(found["media"], found["tables"]):
        del found["media"]
    each = [Dataset(kind, paths, sum(files[p].size for p in paths), declared) for kind, paths in found.items() if paths]
    # Shards are made from the other two, and media come with tables that describe them.
    each.sort(key=lambda data: (data.files[0] in named, data.kind == "shards", data.kind == "media"))
    return each[-1] if each else None


def _only_illustrate(media: Sequence[str], tables: Sequence[str]) -> bool:
    """Beside `train.jsonl` and `test.jsonl`, the rows are the data, and one folder of images is what they point to."""
    splits = {split_word(name) for name in tables if not is_media_table(name)} - {None}
    return len(splits) > 1 and not has_classes(media) and not any(split_word(posixpath.dirname(name)) for name in media)


def _declared_configs(top: FileTree) -> list[Config]:
    """A card that cannot be read is for `release-check` to report."""
    with suppress(FormatError):
        if CARD in top.files and (fields := read_front_matter(card_text(top.files[CARD]))).get("configs"):
            return find_configs(top.files, fields)
    return []


def is_shard_or_table(path: str) -> bool:
    return own_format(path) in ("WebDataset", *ROW_FORMATS)


def is_mostly_data(files: Mapping[str, InputFile]) -> bool:
    """Even in a layout that `datasets` does not know, such as YOLO's or SQuAD's."""
    data = [name for name in files if own_format(name) in (("JSON", *MEDIA) if split_word(name) else MEDIA)]
    return 2 * sum(files[name].size for name in data) > sum(file.size for file in files.values())


def _find_shards(files: Mapping[str, InputFile], named: Collection[str]) -> list[str]:
    """The archives, if they are a dataset rather than somebody's backups."""
    cut = find_cut_archives(files, lambda names: (starts_archive(files[name]) for name in names))
    pieces = {name for archive in cut for name in archive.pieces}
    archives = [name for name in files if tar_suffix(name) and name not in pieces]
    nested = [name for name in archives if "/" in name or name in named]
    if len(nested) * 2 > len(archives) and not any(map(split_word, set(archives).difference(nested))):
        archives = nested
    stems = [re.sub("[0-9]+", "0", stem_of(posixpath.basename(name))) for name in archives]
    is_numbered = len(set(stems)) < len(stems) or any(stem == "0" or stem.endswith("-0-of-0") for stem in stems)
    if is_numbered or any(split_word(name) and "0" in stem for name, stem in zip(archives, stems, strict=True)):
        return archives
    smallest = min((files[name] for name in archives), key=lambda file: file.size, default=None)
    return archives if smallest and _holds_samples(smallest) else []


def _holds_samples(archive: InputFile) -> bool:
    """Shards with a fault are still shards, and the gate must see them. Other archives hold no sample, or odd files."""
    with blame(archive, FormatError), archive.open() as stream:
        found = summarise(Scanner(stream))
    is_regular = all(total.count > 1 for total in found.extensions.values())
    return found.samples > 0 and (not check_archive(found) or is_regular or bool(split_word(archive.name)))


def _find_tables(files: Mapping[str, InputFile], named: Collection[str]) -> list[str]:
    """Those of one format, if they are named like splits or are most of what there is."""
    by_format = defaultdict(list)
    for name, file in files.items():
        if (kind := own_format(name)) in ROW_FORMATS and holds_rows(file):
            by_format[kind].append(name)
    if declared := [name for names in by_format.values() for name in names if name in named]:
        return declared

    def weight(names: Sequence[str]) -> tuple[bool, int]:
        has_splits = any(split_word(name) in ("train", "training") for name in names)
        return has_splits, sum(files[name].size for name in names)

    tables = max(by_format.values(), key=weight, default=[])
    has_splits, size = weight(tables)
    is_parquet = "Parquet" in by_format and tables is by_format["Parquet"]
    return tables if has_splits or is_parquet or 2 * size > sum(file.size for file in files.values()) else []


def _find_media(files: Mapping[str, InputFile]) -> list[str]:
    """Images, sounds or videos, if they are the bulk of the files and something labels them."""
    media = [name for name in files if own_format(name) in MEDIA and name.partition("/")[0] not in _ILLUSTRATIONS]
    if not media:
        return []
    [(depth, _)] = Counter(name.count("/") for name in media).most_common(1)
    media = [name for name in media if "/" in name or not depth]
    keys = {posixpath.splitext(name)[0] for name in media}
    samples = [name for name in files if posixpath.splitext(name)[0] in keys]
    if 2 * len(samples) <= len(files) or len(keys) < 2:
        return []
    has_table = any(own_format(name) in ROW_FORMATS and posixpath.splitext(name)[0] not in keys for name in files)
    return samples if has_table or len(samples) > len(media) or has_classes(media) else []


def has_classes(paths: Collection[str]) -> bool:
    """Whether the files lie in several folders that are not the splits'. One class may well be `train`.

    What lies beside `images` is another part of each sample, such as `masks`; and `fold1` or `part_2` is a portion.
    """
    names = {posixpath.basename(posixpath.dirname(path)) for path in paths}
    if any(name.lower() in _IMAGE_FOLDERS for name in names) or all(map(_PORTION.search, names)):
        return False
    return len(names) > 1 and 2 * sum(map(bool, map(split_word, names))) <= len(names)


def is_media_table(path: str) -> bool:
    return posixpath.basename(path) in MEDIA_TABLES


def meant_splits(paths: Collection[str], *, keep_others: bool = False) -> dict[str, list[str]]:
    """The Hub ignores a file that is named after no split. With `keep_others` it founds a split of its own."""
    splits, root = defaultdict(list, splits_in_any_case(paths)), common_folder(paths)
    # Some splits may have folders, and others only files.
    if splits and (named := list(filter(split_word, set(paths).difference(*splits.values())))):
        for split, found in meant_splits(named).items():
            splits[split] += found
    for path in sorted(set(paths).difference(*splits.values())) if keep_others else ():
        start = re.split(r"[/.]|[-_]?[0-9]", path[len(root) :].lstrip("/"))[0]
        splits[re.sub(r"\W", "_", start) or "other"].append(path)
    return {split: sorted(found) for split, found in splits.items() if found}

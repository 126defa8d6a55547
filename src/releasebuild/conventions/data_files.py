"""Which files the Hub and `datasets.load_dataset` take for a dataset's data, and in which splits.

Paths are relative to the dataset's folder, where its card lies.
"""

import codecs
import fnmatch
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from glob import has_magic
from typing import Any, NamedTuple

import releasebuild.api as rb
from releasebuild.conventions.splits import splits_by_name
from releasebuild.formats.errors import FormatError

_MEDIA = {
    "images": "apng bmp dib eps fits gif grib ico jfif jp2 jpe jpeg jpg pbm pgm png pnm ppm psd tga tif tiff webp",
    "audio": "aiff au caf flac m4v mp3 mpg ogg opus raw wav webm wma wmv",
    "video": "avi mkv mov mp4 mpeg",
    "meshes": "glb gltf ply stl",
    "PDF": "pdf",
    "NIfTI": "nii",
    "structures": "cif mmcif pdb",
}
_OTHERS = {
    "Arrow": "arrow",
    "CSV": "csv",
    "CoNLL": "conll conllu",
    "FASTA": "fa faa fasta fna",
    "FASTQ": "fastq fq",
    "HDF5": "h5 hdf5",
    "JSON": "json jsonl ndjson",
    "Lance": "lance",
    "Parquet": "geoparquet gpq parquet",
    "TSV": "tsv",
    "Vortex": "vortex",
    "WebDataset": "tar",
    "XML": "xml",
    "ZIP": "zip",
    "tasks": "md toml",
    "text": "txt",
}
FORMATS = {suffix: name for name, suffixes in (_MEDIA | _OTHERS).items() for suffix in suffixes.split()}
"""The format that each suffix stands for, but for the rarest."""
MEDIA = frozenset(_MEDIA)
ROW_FORMATS = ("Parquet", "JSON", "CSV", "TSV")
"""The tables that releasebuild reads."""
TABLES = frozenset(("Arrow", *ROW_FORMATS))
MEDIA_TABLES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
"""They describe the media files beside them."""

_COMPRESSED = ("bz2", "gz", "gzip", "lz4", "xz", "zst", "zstd")
_LANCE_SUFFIXES = ("idx", "manifest", "txn")
"""Taken as data, though they stand for no format."""
_PREFERRED = ("csv", "json", "jsonl", "arrow", "vortex", "lance", "parquet")
"""Of suffixes that are equally common, the last wins."""
_NEVER_DATA = ("README.md", "config.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json")
_SPLIT_NAME = re.compile(r"\w+(\.\w+)*")
_SHARD_STEM = re.compile(r"(train|val|valid|validation|dev|test)[-_]?\d*|(.*[-_])?0\d*")
_CHUNK_SIZE = 1 << 16


class Config(NamedTuple):
    """A subset of a dataset, which loads on its own."""

    name: str
    splits: dict[str, list[str]]
    """The files that the loader reads, in its order. A file that two patterns match is there twice."""
    settings: Mapping[str, Any]
    """Its entry in the card's `configs`, if any."""
    unmatched: Sequence[str] = ()
    """Patterns in `data_files` that match no data, so that loading fails."""
    unused: Sequence[str] = ()
    """Patterns in `data_files` that match no data, beside others of their split that do."""


def find_configs(paths: Iterable[str], front_matter: Mapping[str, Any] | None = None) -> list[Config]:
    """What the loader reads, given the card's front matter. Raises `FormatError` if it would refuse `configs`."""
    paths = sorted(paths)
    if entries := (front_matter or {}).get("configs"):
        if not isinstance(entries, list) or not all(isinstance(e, dict) and "config_name" in e for e in entries):
            raise FormatError("configs must be a list of entries that each have a config_name")
        return [_declared(entry, paths) for entry in entries]
    splits = {split: list(filter(is_data, found)) for split, found in find_splits(paths).items()}
    return [Config("default", {split: _of_one_format(found) for split, found in splits.items()}, {})]


def find_splits(paths: Iterable[str]) -> dict[str, list[str]]:
    """The splits that names suggest. Any file can found one, data or not, and files in none are left out."""
    return splits_by_name(filter(_is_visible, paths))


def splits_in_any_case(paths: Iterable[str]) -> dict[str, list[str]]:
    """The same, whatever the letter case, and with no file in two splits."""
    lowered = defaultdict(list)
    for path in paths:
        lowered[path.lower()].append(path)
    splits = find_splits(lowered).items()
    return {split: [path for name in found for path in lowered.pop(name, ())] for split, found in splits}


def is_data(path: str) -> bool:
    """Any suffix counts, not only the last: `0.tar.index` is a shard."""
    return any(
        suffix in FORMATS or suffix in _LANCE_SUFFIXES or (suffix.isupper() and FORMATS.get(suffix.lower()) in MEDIA)
        for suffix in suffixes_of(path)
    )


def format_of(paths: Iterable[str]) -> str | None:
    """The format in which the loader reads a split of these files: that of the commonest suffix."""
    counts = Counter(
        (posixpath.basename(path) not in MEDIA_TABLES, suffix)
        for path in paths
        for suffix in suffixes_of(path.lower())
        if suffix in FORMATS
    )
    ranks = [
        (is_own, count, _PREFERRED.index(suffix) if suffix in _PREFERRED else -1, suffix)
        for (is_own, suffix), count in counts.items()
    ]
    return FORMATS[max(ranks)[-1]] if ranks else None


def own_format(path: str) -> str | None:
    """What a file is, by its last suffix apart from compression."""
    suffixes = [suffix for suffix in suffixes_of(path.lower()) if suffix not in _COMPRESSED]
    return FORMATS.get(suffixes[-1]) if suffixes else None


def suffixes_of(path: str) -> list[str]:
    return posixpath.basename(path).split(".")[1:]


def card_delimiter(settings: Mapping[str, Any], file: rb.InputFile) -> str:
    """Where a CSV or TSV file is split, given its entry in the card's `configs`."""
    usual = "\t" if own_format(file.name) == "TSV" else ","
    mark = str(settings.get("delimiter") or settings.get("sep") or usual).replace(r"\t", "\t")
    if len(mark) != 1 or mark in '"\r\n':
        raise rb.StepError(f"cannot be split at {mark!r}, the card's sep: it must be one character", file=file)
    return mark


def holds_rows(file: rb.InputFile) -> bool:
    """False for a `.json` file that is one document, as settings and statistics are. No other file is opened."""
    if not (name := posixpath.basename(file.name).lower()).endswith(".json"):
        return True
    with file.open() as stream:
        head = stream.read(_CHUNK_SIZE).removeprefix(codecs.BOM_UTF8).lstrip()
        if re.match(rb"\[\s*\{", head) or not head.startswith((b"{", b"[")):
            return True
        while b"\n" not in head and (chunk := stream.read(_CHUNK_SIZE)):
            head = head[-64:] + chunk
        first, _, rest = (head + stream.read(64)).strip().partition(b"\n")
    if rest and not first.startswith(b"["):
        return first.rstrip().endswith(b"}")
    # One row looks like a document, and a list of texts like a list of classes. Only the name can tell.
    return _SHARD_STEM.fullmatch(name.removesuffix(".json")) is not None


def _of_one_format(paths: Sequence[str]) -> list[str]:
    chosen = format_of(paths)
    kept = {chosen, "ZIP"} | ({"CSV", "TSV"} if chosen in ("CSV", "TSV") else set())
    return [
        path
        for path in paths
        if any(FORMATS.get(suffix) in kept for suffix in suffixes_of(path.lower()))
        or (chosen in MEDIA and path.endswith(MEDIA_TABLES))
    ]


def _declared(entry: Mapping[str, Any], paths: Sequence[str]) -> Config:
    name, folder = str(entry["config_name"]), posixpath.normpath(str(entry.get("data_dir") or "."))
    start = "" if folder == "." else f"{folder}/"
    if entry.get("data_files") is None:
        found = find_splits(path.removeprefix(start) for path in paths if path.startswith(start))
        splits = {split: [start + path for path in listed if is_data(path)] for split, listed in found.items()}
        return Config(name, splits, entry, [] if any(splits.values()) else [f"{start}**"])
    splits = {}
    unmatched: list[str] = []
    unused: list[str] = []
    for split, written in _patterns(entry["data_files"]).items():
        # What lies elsewhere cannot be judged.
        if patterns := [posixpath.normpath(start + pattern) for pattern in written if "://" not in pattern]:
            matches = [[path for path in _glob(pattern, paths) if is_data(path)] for pattern in patterns]
            splits[split] = [path for found in matches for path in found]
            for pattern in (pattern for pattern, found in zip(patterns, matches, strict=True) if not found):
                (unused if splits[split] and has_magic(pattern) else unmatched).append(pattern)
    return Config(name, splits, entry, unmatched, unused)


def _patterns(data_files: Any) -> dict[str, list[str]]:
    if patterns := _texts(data_files):
        return {"train": patterns}
    entries = data_files if isinstance(data_files, list) else []
    by_split = {
        entry["split"]: patterns
        for entry in entries
        if isinstance(entry, dict) and entry.keys() == {"split", "path"} and (patterns := _texts(entry["path"]))
        if isinstance(entry["split"], str) and _SPLIT_NAME.fullmatch(entry["split"])
    }
    if not by_split or len(by_split) < len(entries):
        raise FormatError(
            "data_files must be a pattern, a list of patterns, or a list of entries with a split and a path",
            "each split is listed once, and its name has only letters, digits and underscores",
        )
    return by_split


def _texts(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return values if all(isinstance(text, str) for text in values) else []


def _glob(pattern: str, paths: Sequence[str]) -> list[str]:
    parts = pattern.split("/")
    if any("**" in part and part != "**" for part in parts):
        raise FormatError(f"the pattern {pattern} has ** beside other characters", "write **/* instead")
    start = re.split(r"[*?\[]", pattern)[0]
    return [
        path
        for path in paths
        if path.startswith(start) and _fits(path.split("/"), parts) and _is_visible(path, pattern)
    ]


def _fits(names: Sequence[str], parts: Sequence[str]) -> bool:
    if not (names and parts):
        return not (names or parts)
    if parts[0] == "**":
        return len(parts) == 1 or any(_fits(names[skipped:], parts[1:]) for skipped in range(len(names)))
    return fnmatch.fnmatchcase(names[0], parts[0]) and _fits(names[1:], parts[1:])


def _is_visible(path: str, pattern: str = "") -> bool:
    """Dot files, `__folders` and the files that describe a dataset count only for a pattern that spells them out."""
    base = posixpath.basename(path)
    return (base not in _NEVER_DATA or base == posixpath.basename(pattern)) and _special(path) == _special(pattern)


def _special(path: str) -> tuple[int, int]:
    return f"/{path}".count("/."), f"/{posixpath.dirname(path)}".count("/__")

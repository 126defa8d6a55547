"""Samples as the `webdataset` loader sees them: runs of consecutive files whose names share a key."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from releasebuild.formats.compression.decompress import ZSTD
from releasebuild.formats.errors import FormatError
from releasebuild.formats.findings import Finding
from releasebuild.formats.tar.findings import MemberFindings, judge_ending, not_a_file, raise_fatal
from releasebuild.formats.tar.header import FILES
from releasebuild.formats.tar.scanner import Ending, Member, Scanner

Value = TypeVar("Value")

_SORT = "write each sample's members together, for example with tar --sort=name"
_NO_LITTER = "on macOS, pack with COPYFILE_DISABLE=1 and --exclude .DS_Store"

_REPEATED_EXTENSION = Finding("is a duplicate: its sample has that extension already, so the loader raises", fatal=True)
_REPEATED_KEY = Finding("is not next to the rest of its sample, so the loader yields that key twice", _SORT)
_NO_EXTENSION = Finding("has no extension, so the loader skips it")
_HIDDEN_SKIPPED = Finding("is a hidden file, which the loader skips", _NO_LITTER)
_HIDDEN_LOADED = Finding("is a hidden file, which the loader takes for a sample", _NO_LITTER)
_APPLEDOUBLE = Finding("is a macOS AppleDouble file, which the loader takes for a sample", _NO_LITTER, fatal=True)


def split_name(name: str) -> tuple[str, str] | None:
    """A file's key and its extension, which the loader then lower-cases. None if the loader skips the file."""
    dot = name.find(".", name.rfind("/") + 1)
    if dot < 1 or (name[0] == "_" and _is_reserved(name)):
        return None
    key = name[:dot]
    if key[-1] == "/" or "\n" in key:
        # The loader's pattern wants the key to end in text without a dot. Here that text reaches back into a folder.
        reach = key[:-1].partition("\n")[0].rfind("/") + 1
        if "." in key[reach:]:
            return None
    return key, name[dot + 1 :]


def _is_reserved(name: str) -> bool:
    """Whether the first component is like `__x__`, the convention for what is not a sample."""
    first = name.partition("/")[0]
    return first.startswith("__") and first.endswith("__", 2)


def group(members: Iterable[Member], load: Callable[[Member], Value]) -> Iterator[tuple[str, dict[str, Value]]]:
    """Each sample's key, and by extension what `load` makes of its members."""
    key, sample = "", dict[str, Value]()
    for member in members:
        if member.kind in FILES and (parts := split_name(member.name)):
            if parts[0] != key:
                if sample:
                    yield key, sample
                key, sample = parts[0], {}
            if (extension := parts[1].lower()) in sample:
                raise FormatError(f"{member} {_REPEATED_EXTENSION.message}")
            sample[extension] = load(member)
    if sample:
        yield key, sample


def scan_samples(scanner: Scanner, load: Callable[[Member], Value]) -> Iterator[tuple[str, dict[str, Value]]]:
    """Like `group`, but the last sample is held back until the shard is known to be whole."""
    last, common = None, None
    for following in group(scanner, load):
        if last:
            common = set(last[1]) if common is None else common.intersection(last[1])
            yield last
        last = following
    key, sample = last or ("", {})
    raise_fatal(judge_last_sample(scanner.ending, key, (common or set()).difference(sample)))
    if last:
        yield last


def judge_last_sample(ending: Ending, key: str, lacking: Collection[str]) -> Iterator[Finding]:
    """`lacking` are the extensions that every sample has but the last."""
    if lacking and not ending.marked:
        yield Finding(
            f"is truncated at offset {ending.offset}: it has no end-of-archive marker, "
            f"and its last sample, {key}, lacks {', '.join(sorted(lacking))}",
            fatal=True,
        )
    else:
        yield from judge_ending(ending)


@dataclass(slots=True)
class Total:
    count: int = 0
    size: int = 0


@dataclass(frozen=True)
class Survey:
    """What the loader gets from a shard."""

    samples: int
    files: int
    """Regular files, those that the loader skips included."""
    first_key: str | None
    extensions: dict[str, Total]
    findings: list[Finding]


def survey(scanner: Scanner, readers: Mapping[str, Callable[[Member], None]] | None = None) -> Survey:
    """Scan a shard to its end. A member whose extension is in `readers` is given to that one while it can be read."""
    reader_for = (readers or {}).get
    found = MemberFindings()
    totals: dict[str, Total] = {}
    keys: dict[str, None] = {}
    samples, skipped_files, key, extensions = 0, 0, "", set[str]()
    for member in scanner:
        name, kind, size, _, _, _ = member
        if not (parts := split_name(name)) or kind not in FILES:
            skipped_files += kind in FILES
            _note_skipped(member, found)
            continue
        extension = parts[1].lower()
        if parts[0] != key:
            samples, key, extensions = samples + 1, parts[0], set()
            if key in keys or key[-1] == "/":
                found.add(_odd_key_finding(name, key), member)
            keys[key] = None
        elif extension in extensions:
            found.add(_REPEATED_EXTENSION, member)
        extensions.add(extension)
        if not (total := totals.get(extension)):
            total = totals[extension] = Total()
        total.count += 1
        total.size += size
        if reader := reader_for(extension):
            reader(member)
    lacking = sorted({extension for extension, total in totals.items() if total.count == samples - 1} - extensions)
    findings = [*found, *_judge_whole(scanner, samples, key, lacking)]
    files = skipped_files + sum(total.count for total in totals.values())
    return Survey(samples, files, next(iter(keys), None), totals, findings)


def _note_skipped(member: Member, found: MemberFindings) -> None:
    if member.kind == "folder" or _is_reserved(member.name):
        return
    if member.kind not in FILES:
        found.add(not_a_file(member), member)
    else:
        found.add(_HIDDEN_SKIPPED if member.name.rpartition("/")[2].startswith(".") else _NO_EXTENSION, member)


def _odd_key_finding(name: str, key: str) -> Finding:
    if not key.endswith("/"):
        return _REPEATED_KEY
    return _APPLEDOUBLE if name.startswith("._", len(key)) else _HIDDEN_LOADED


def _judge_whole(scanner: Scanner, samples: int, last_key: str, lacking: list[str]) -> Iterator[Finding]:
    ending, codec = scanner.ending, scanner.codec
    if not samples:
        yield Finding("is empty: it holds no samples", fatal=True)
    yield from judge_last_sample(ending, last_key, lacking)
    # zstd reaches the loader through the zstd program, which reads every stream.
    if codec and codec is not ZSTD and ending.first_stream_end is not None:
        yield Finding(
            f"is several concatenated {codec.name} streams, and the loader stops after the first, "
            f"at offset {ending.first_stream_end}",
            "decompress it, and compress it again in one piece",
            fatal=True,
        )

"""Samples as the `webdataset` loader sees them: runs of consecutive files whose names share a key."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from releasebuild.formats.compression.decompress import ZSTD
from releasebuild.formats.errors import FormatError
from releasebuild.formats.findings import Finding, Rule
from releasebuild.formats.tar.findings import MemberFindings, judge_ending, not_a_file, raise_fatal
from releasebuild.formats.tar.header import FILES
from releasebuild.formats.tar.scanner import Ending, Member, Scanner

Value = TypeVar("Value")
Reader = Callable[[Member, int], None]
"""Takes a member, and the number of its sample."""

_SORT = "write each sample's members together, for example with tar --sort=name"
_ONE_PIECE = "decompress it, and compress it again in one piece"
_NO_LITTER = "on macOS, pack with COPYFILE_DISABLE=1 and --exclude .DS_Store"

_REPEATED_EXTENSION = Finding("is a duplicate: its sample has that extension already, so the loader raises", fatal=True)
_REPEATED_KEY = Finding("has the key of an earlier sample, so the loader yields that key twice", _SORT)
_APART = Rule("members-apart", hint=_SORT)("lies apart from the rest of its sample, which the loader yields in parts")
_ZSTD_FRAMES = Rule("zstd-frames", fatal=False, hint=_ONE_PIECE)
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
    reader: Reader | None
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
    shapes: dict[str, set[str]]
    """The extensions of each sample, by its key."""
    findings: list[Finding]


def survey(scanner: Scanner, reader_for: Callable[[str], Reader | None] = lambda _: None) -> Survey:
    """Scan a shard to its end. Each member is given to its extension's reader while it can be read."""
    found = MemberFindings()
    totals: dict[str, Total] = {}
    shapes: dict[str, set[str]] = {}
    repeats: list[tuple[Member, set[str], set[str]]] = []
    last, skipped_files, key = -1, 0, ""
    extensions, shape = set[str](), set[str]()
    for member in scanner:
        name, kind, size, _, _, _ = member
        if not (parts := split_name(name)) or kind not in FILES:
            skipped_files += kind in FILES
            _note_skipped(member, found)
            continue
        extension = parts[1].lower()
        if parts[0] != key:
            if extensions != shape:  # samples that are alike share one set
                shape = extensions
            shapes[key] = shape
            last, key, extensions = last + 1, parts[0], set()
            if key[-1] == "/":
                found.add(_APPLEDOUBLE if name.startswith("._", len(key)) else _HIDDEN_LOADED, member)
            elif key in shapes:
                repeats.append((member, shapes[key], extensions))
        elif extension in extensions:
            found.add(_REPEATED_EXTENSION, member)
        extensions.add(extension)
        if not (total := totals.get(extension)):
            total = totals[extension] = Total(reader_for(extension))
        total.count += 1
        total.size += size
        if total.reader:
            total.reader(member, last)
    shapes[key] = extensions
    del shapes[""]
    for member, earlier, later in repeats:
        found.add(_APART if earlier.isdisjoint(later) else _REPEATED_KEY, member)
    lacking = {extension for extension, total in totals.items() if total.count == last} - extensions
    findings = [*found, *_judge_whole(scanner, last + 1, key, lacking)]
    files = skipped_files + sum(total.count for total in totals.values())
    return Survey(last + 1, files, next(iter(shapes), None), totals, shapes, findings)


def _note_skipped(member: Member, found: MemberFindings) -> None:
    if member.kind == "folder" or _is_reserved(member.name):
        return
    if member.kind not in FILES:
        found.add(not_a_file(member), member)
    else:
        found.add(_HIDDEN_SKIPPED if member.name.rpartition("/")[2].startswith(".") else _NO_EXTENSION, member)


def _judge_whole(scanner: Scanner, samples: int, last_key: str, lacking: set[str]) -> Iterator[Finding]:
    ending, codec = scanner.ending, scanner.codec
    if not samples:
        yield Finding("is empty: it holds no samples", fatal=True)
    yield from judge_last_sample(ending, last_key, lacking)
    if codec and ending.first_stream_end is not None:
        stops = f"stops after the first, at offset {ending.first_stream_end}"
        if codec is ZSTD:  # before 3.14 it reaches the loader through the zstd program, which reads every frame
            yield _ZSTD_FRAMES(f"is several zstd frames, and on Python 3.14 the loader {stops}")
        else:
            yield Finding(
                f"is several concatenated {codec.name} streams, and the loader {stops}", _ONE_PIECE, fatal=True
            )

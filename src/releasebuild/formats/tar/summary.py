"""One pass over a shard: how many samples and members the `webdataset` loader gets, and what it would trip over."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from releasebuild.formats.compression.decompress import ZSTD
from releasebuild.formats.findings import Finding, Rule
from releasebuild.formats.tar.findings import MemberFindings, not_a_file
from releasebuild.formats.tar.header import FILES
from releasebuild.formats.tar.samples import REPEATED_EXTENSION, is_reserved, judge_last_sample, split_name
from releasebuild.formats.tar.scanner import Member, Scanner

Reader = Callable[[Member, int], None]
"""Takes a member, and the number of its sample."""

_SORT = "write each sample's members together, for example with tar --sort=name"
_ONE_PIECE = "decompress it, and compress it again in one piece"
_NO_LITTER = "on macOS, pack with COPYFILE_DISABLE=1 and --exclude .DS_Store"

_REPEATED_KEY = Finding("has the key of an earlier sample, so the loader yields that key twice", _SORT)
_APART = Rule("members-apart", hint=_SORT)("lies apart from the rest of its sample, which the loader yields in parts")
_ZSTD_FRAMES = Rule("zstd-frames", fatal=False, hint=_ONE_PIECE)
_NO_EXTENSION = Finding("has no extension, so the loader skips it")
_HIDDEN_SKIPPED = Finding("is a hidden file, which the loader skips", _NO_LITTER)
_HIDDEN_LOADED = Finding("is a hidden file, which the loader takes for a sample", _NO_LITTER)
_APPLEDOUBLE = Finding("is a macOS AppleDouble file, which the loader takes for a sample", _NO_LITTER, fatal=True)


@dataclass(slots=True)
class Total:
    """Of the members with one extension."""

    extension: str
    reader: Reader | None
    count: int = 0
    size: int = 0


@dataclass(frozen=True)
class Summary:
    """What the loader gets from a shard."""

    samples: int
    files: int
    """Regular files, those that the loader skips included."""
    first_key: str | None
    extensions: dict[str, Total]
    shapes: dict[str, set[str]]
    """The extensions of each sample, by its key."""
    findings: list[Finding]


def summarise(scanner: Scanner, reader_for: Callable[[str], Reader | None] = lambda _: None) -> Summary:
    """Scan a shard to its end. Each member is given to its extension's reader while it can be read."""
    found = MemberFindings()
    totals: dict[str, Total] = {}
    by_spelling: dict[str, Total] = {}
    shapes: dict[str, set[str]] = {}
    repeats: list[tuple[Member, set[str], set[str]]] = []
    last, skipped_files, key = -1, 0, ""
    extensions, shape = set[str](), set[str]()
    for member in scanner:
        name, kind, size, _, _, _ = member
        # If a known extension follows the first dot, `split_name` would cut there too, and the call can be spared.
        own_key, _, spelling = name.partition(".")
        total = by_spelling.get(spelling)
        if not (total and spelling and own_key and kind == "file") or name[0] == "_":
            if not (parts := split_name(name)) or kind not in FILES:
                skipped_files += kind in FILES
                _note_skipped(member, found)
                continue
            own_key, spelling = parts
            if not (total := totals.get(extension := spelling.lower())):
                total = totals[extension] = Total(extension, reader_for(extension))
            by_spelling[spelling] = total
        if own_key != key:
            if extensions != shape:  # samples that are alike share one set
                shape = extensions
            shapes[key] = shape
            last, key, extensions = last + 1, own_key, {total.extension}
            if key[-1] == "/":
                found.add(_APPLEDOUBLE if name.startswith("._", len(key)) else _HIDDEN_LOADED, member)
            elif key in shapes:
                repeats.append((member, shapes[key], extensions))
        elif total.extension in extensions:
            found.add(REPEATED_EXTENSION, member)
        else:
            extensions.add(total.extension)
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
    return Summary(last + 1, files, next(iter(shapes), None), totals, shapes, findings)


def _note_skipped(member: Member, found: MemberFindings) -> None:
    if member.kind == "folder" or is_reserved(member.name):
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

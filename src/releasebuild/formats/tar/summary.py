"""One pass over a shard: how many samples and members the `webdataset` loader gets, and what it would trip over."""

from collections.abc import Callable
from dataclasses import dataclass

from releasebuild.formats.compression.decompress import Codec
from releasebuild.formats.tar.header import FILES
from releasebuild.formats.tar.samples import is_reserved, split_name
from releasebuild.formats.tar.scanner import Ending, Member, Scanner

Reader = Callable[[Member, int], None]
"""Takes a member, and the number of its sample."""


@dataclass(slots=True)
class Total:
    """Of the members with one extension."""

    extension: str
    reader: Reader | None
    count: int = 0
    size: int = 0


@dataclass(frozen=True)
class Archive:
    """A tar file that was scanned to its end."""

    path: str
    codec: Codec | None
    ending: Ending
    files: int
    """Regular files, those that the loader skips included."""
    skipped: list[Member]
    duplicates: list[Member]
    cut_sample: str | None
    """What shows that it ends inside its last sample."""


@dataclass(frozen=True)
class Summary(Archive):
    """What the loader gets from a shard."""

    samples: int
    first_key: str | None
    extensions: dict[str, Total]
    shapes: dict[str, set[str]]
    """The extensions of each sample, by its key."""
    hidden: list[tuple[Member, bool]]
    """Each with whether the loader takes it for a sample."""
    repeats: list[tuple[Member, set[str], set[str]]]
    """The first member of a sample whose key came before, with the extensions of the earlier sample and its own."""


def summarise(scanner: Scanner, reader_for: Callable[[str], Reader | None] = lambda _: None, path: str = "") -> Summary:
    """Scan a shard to its end. Each member is given to its extension's reader while it can be read."""
    skipped: list[Member] = []
    duplicates: list[Member] = []
    hidden: list[tuple[Member, bool]] = []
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
                _note_skipped(member, skipped, hidden)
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
                hidden.append((member, True))
            elif key in shapes:
                repeats.append((member, shapes[key], extensions))
        elif total.extension in extensions:
            duplicates.append(member)
        else:
            extensions.add(total.extension)
        total.count += 1
        total.size += size
        if total.reader:
            total.reader(member, last)
    shapes[key] = extensions
    del shapes[""]
    lacking = {extension for extension, total in totals.items() if total.count == last} - extensions
    files = skipped_files + sum(total.count for total in totals.values())
    archive = path, scanner.codec, scanner.ending, files, skipped, duplicates, scanner.ending.cut_sample(key, lacking)
    return Summary(*archive, last + 1, next(iter(shapes), None), totals, shapes, hidden, repeats)


def _note_skipped(member: Member, skipped: list[Member], hidden: list[tuple[Member, bool]]) -> None:
    if member.kind == "folder" or is_reserved(member.name):
        return
    if member.kind in FILES and member.name.rpartition("/")[2].startswith("."):
        hidden.append((member, False))
    else:
        skipped.append(member)

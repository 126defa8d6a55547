"""Samples as the `webdataset` loader sees them: runs of consecutive files whose names share a key."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from releasebuild.formats.errors import FormatError
from releasebuild.formats.tar.header import FILES
from releasebuild.formats.tar.scanner import CONCATENATE, Member, Scanner

Value = TypeVar("Value")

DUPLICATE = "is a duplicate: its sample has that extension already, so the loader fails"


def split_name(name: str) -> tuple[str, str] | None:
    """A file's key and its extension, which the loader then lower-cases. None if the loader skips the file."""
    dot = name.find(".", name.rfind("/") + 1)
    if dot < 1 or (name[0] == "_" and is_reserved(name)):
        return None
    key = name[:dot]
    if key[-1] == "/" or "\n" in key:
        # The loader's pattern wants the key to end in text without a dot. Here that text reaches back into a folder.
        reach = key[:-1].partition("\n")[0].rfind("/") + 1
        if "." in key[reach:]:
            return None
    return key, name[dot + 1 :]


def is_reserved(name: str) -> bool:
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
                raise FormatError(f"{member} {DUPLICATE}")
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
    if message := scanner.ending.cut_sample(key, (common or set()).difference(sample)):
        raise FormatError(message)
    if message := scanner.ending.unread_members():
        raise FormatError(message, CONCATENATE)
    if last:
        yield last

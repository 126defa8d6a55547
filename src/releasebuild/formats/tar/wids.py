"""The shard list of `wids`, whose own tar reader knows only the basic header."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from releasebuild.formats.errors import FormatError
from releasebuild.formats.tar.header import Member, encode_name


def count_samples(files: Sequence[Member]) -> int:
    """How many samples wids finds, which is what it must be told. Raises if it would misread the shard."""
    names: set[str] = set()
    for member in files:
        if member.extension:
            raise FormatError(
                f"{member} needs a {member.extension}, and wids reads neither long names nor extended headers",
                "pack it with tar --format=ustar, names of at most 100 bytes and members under 8 GiB",
            )
        if encode_name(member.name) != member.name.encode(errors="ignore"):
            raise FormatError(f"{member} has a name that is not UTF-8, which wids cannot decode")
        if member.name in names:
            raise FormatError(f"{member} is a duplicate, which makes wids give later samples the wrong members")
        names.add(member.name)
    return sum(1 for _ in groupby(_key(member.name) for member in files if "." in member.name))


def misread_in(path: str, base: str) -> str | None:
    """The first character of a shard's path that would lead wids elsewhere. It puts a remote URL into a shell line."""
    special = [r"[?#\t\r\n]", r";(?!.*/)"]
    if not base:
        special += [r"^ ", r"^[a-zA-Z][a-zA-Z0-9+.-]*:"]
    elif re.match(r"(ht|f)tps?://", base):
        special += [r"[\s%'\[\]{}]"]
    elif "://" in base:
        special += ["'"]
    return found[0][-1] if (found := re.search("|".join(special), path)) else None


def shard_list(shards: Iterable[tuple[str, int, str, int]]) -> dict[str, Any]:
    """The document, from each shard's URL, sample count, MD5 and size."""
    entries = [dict(zip(("url", "nsamples", "md5sum", "filesize"), shard, strict=True)) for shard in shards]
    return {"__kind__": "wids-shard-index-v1", "wids_version": 1, "shardlist": entries}


def _key(name: str) -> str:
    """The name up to the first dot of the last component that has one."""
    component = name.rfind("/", 0, name.rindex(".")) + 1
    return name[: name.index(".", component)]

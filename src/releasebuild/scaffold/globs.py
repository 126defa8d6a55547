"""Short patterns for a set of files, which a spec and a dataset card read alike."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from releasebuild.api.patterns import Patterns
from releasebuild.scaffold.tree import common_folder, is_within

_SUFFIX = re.compile(r"(\.[a-z]\w*)?(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)


def globs(wanted: Collection[str], among: Collection[str], *, wide: bool = False) -> list[str]:
    """Patterns that match all the wanted paths and no other. `wide` ones also take later files of other names."""
    wanted, folder = set(wanted), common_folder(wanted)
    near = [path for path in among if is_within(path, folder)]
    others = [path for path in near if path not in wanted]
    for guess in _guesses(folder, wanted, wide=wide):
        matches = Patterns([f"/{guess}"]).matches
        if all(map(matches, wanted)) and not any(map(matches, others)):
            return [guess]
    # By subfolder, else by suffix, else by what stands before the numbers.
    for key in (lambda name: name[: name.find("/") + 1], suffix_of, _start_of):
        groups = defaultdict(list)
        for path in sorted(wanted):
            groups[key(path[len(folder) :].lstrip("/"))].append(path)
        if len(groups) > 1:
            return [glob for group in groups.values() for glob in globs(group, near, wide=wide)]
    return sorted(map(_plain, wanted))


def suffix_of(path: str) -> str:
    """Such as `.parquet` or `.jsonl.gz`."""
    match = _SUFFIX.search(posixpath.basename(path))
    return match[0] if match else ""


def _plain(text: str) -> str:
    """Readers of patterns differ on how to escape a special character, but agree that `?` matches it."""
    return re.sub(r"[*\[\\]", "?", text)


def _start_of(name: str) -> str:
    return re.split("[0-9]", name)[0]


def _guesses(folder: str, wanted: Collection[str], *, wide: bool) -> Iterator[str]:
    names = [posixpath.basename(path) for path in wanted]
    suffix = suffix_of(names[0])
    below = "**/" if any(posixpath.dirname(path) != folder for path in wanted) else ""
    start = posixpath.join(_plain(folder), below)
    if wide and suffix:
        yield f"{start}*{_plain(suffix)}"
    if len(names) > 1 or re.search("[0-9]", names[0].removesuffix(suffix)):
        shared = posixpath.commonprefix([name.removesuffix(suffix) for name in names])
        for prefix in (_start_of(shared), shared.rstrip("0123456789")):
            yield f"{start}{_plain(prefix)}*{_plain(suffix)}"

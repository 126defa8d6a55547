"""Names of files inside a release: relative, with `/` between folders."""

import re
from collections import Counter
from collections.abc import Iterable

from releasebuild.formats.errors import FormatError

# NUL, and the surrogates that stand for no byte of a name on disk.
_IMPOSSIBLE = r"[\0\ud800-\udc7f\udd00-\udfff]"


def inner_name(path: str) -> str:
    """The path without `./` or doubled slashes. Raises unless it names something below the folder it starts from."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/"):
        raise FormatError(f"{path!r} is an absolute path, which leads outside the folder")
    if ".." in parts:
        raise FormatError(f"{path!r} climbs outside the folder with '..'")
    if not parts or re.search(_IMPOSSIBLE, path):
        raise FormatError(f"{path!r} is not a file name")
    return "/".join(parts)


def folders_of(names: Iterable[str]) -> set[str]:
    """Every folder that these files need, at any depth."""
    folders: set[str] = set()
    for name in names:
        while (name := name.rpartition("/")[0]) and name not in folders:
            folders.add(name)
    return folders


def refuse_clashes(names: Iterable[str]) -> None:
    """Raise unless files with these names can all exist in one folder."""
    counts = Counter(names)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise FormatError(f"two files would be named {repeated[0]}")
    if both := counts.keys() & folders_of(counts):
        raise FormatError(f"{min(both)} would be both a file and a folder")

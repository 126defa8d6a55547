"""Names of files inside a release: relative, with `/` between folders."""

from collections.abc import Iterable

from releasebuild.formats.errors import FormatError


def inner_name(path: str) -> str:
    """The path without `./` or doubled slashes. Raises unless it names something below the folder it starts from."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/"):
        raise FormatError(f"{path!r} is an absolute path, which leads outside the folder")
    if ".." in parts:
        raise FormatError(f"{path!r} climbs outside the folder with '..'")
    if not parts or "\0" in path:
        raise FormatError(f"{path!r} is not a file name")
    return "/".join(parts)


def refuse_clashes(names: Iterable[str]) -> None:
    """Raise unless files with these names can all exist in one folder."""
    files: set[str] = set()
    folders: set[str] = set()
    for name in names:
        if name in files:
            raise FormatError(f"two files would be named {name}")
        files.add(name)
        while (name := name.rpartition("/")[0]) and name not in folders:
            folders.add(name)
    if both := files & folders:
        raise FormatError(f"{min(both)} would be both a file and a folder")


def name_bytes(name: str) -> bytes:
    """The bytes that the name has on disk, which need not be UTF-8."""
    return name.encode("utf-8", "surrogateescape")

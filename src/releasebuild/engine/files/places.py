"""Where a path is on this machine, and when two spellings are one place."""

import os
from collections.abc import Iterator

from releasebuild.spec.model import SpecFile

PRIVATE_PREFIX = ".releasebuild"
"""Starts the name of every state folder, staging folder and temporary file."""


class Places:
    """A *key* is a path with the links of its folders resolved, but not a link at its end."""

    def __init__(self, spec: SpecFile) -> None:
        self.root, self.location = spec.root, spec.locate
        self._folders: dict[str, str] = {}

    def folder_key(self, path: str) -> str:
        """The key of a folder, ending in a slash. It need not exist. `realpath` is slow, so each is resolved once."""
        if path not in self._folders:
            self._folders[path] = os.path.realpath(self.location(path or ".")).rstrip("/") + "/"
        return self._folders[path]

    def key(self, path: str) -> str:
        folder, slash, name = path.rpartition("/")
        if not slash:  # it may be a name from `[paths]`
            folder, slash, name = self.location(path).rpartition("/")
        return self.folder_key(folder + slash) + name

    def spelled_key(self, path: str) -> str:
        """The absolute path with no link resolved, ending in a slash."""
        return os.path.normpath(self.location(path)).rstrip("/") + "/"

    def exists(self, path: str) -> bool:
        return os.path.lexists(self.location(path))


def folders_above(path: str) -> Iterator[str]:
    """As spelled, innermost first."""
    while path := path.rpartition("/")[0]:
        yield path

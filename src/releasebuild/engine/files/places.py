"""Tells when two spellings of a path are one place."""

import os

PRIVATE_PREFIX = ".releasebuild"
"""Starts the name of every state folder, staging folder and temporary file."""


class Places:
    """A *key* is a path with the links of its folders resolved, but not a link at its end."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._folders: dict[str, str] = {}

    def location(self, path: str) -> str:
        if path.startswith("/"):
            return path
        return self.root if path == "." else f"{self.root.rstrip('/')}/{path}"

    def folder_key(self, path: str) -> str:
        """The key of a folder, ending in a slash. It need not exist. `realpath` is slow, so each is resolved once."""
        if path not in self._folders:
            self._folders[path] = os.path.realpath(self.location(path)).rstrip("/") + "/"
        return self._folders[path]

    def key(self, path: str) -> str:
        folder, slash, name = path.rpartition("/")
        return self.folder_key(folder + slash) + name

    def spelled_key(self, path: str) -> str:
        """The absolute path with no link resolved, ending in a slash."""
        return os.path.normpath(self.location(path)).rstrip("/") + "/"

    def exists(self, path: str) -> bool:
        return os.path.lexists(self.location(path))

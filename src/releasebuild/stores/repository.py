"""A store that has commits and tags."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from releasebuild.api.store import LockedFile, Progress, Store


class Repository(Store):
    """The files of one commit. Each has a checksum on record."""

    @abstractmethod
    def at(self, revision: str | None) -> Repository:
        """The same repository at a branch, tag or commit as it is now."""

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def require(self) -> None:
        """Raise unless it exists."""

    @abstractmethod
    def commit(
        self, files: Sequence[LockedFile], deletions: Sequence[str], message: str, progress: Progress, *, private: bool
    ) -> Repository:
        """Change the branch all at once, unless it has moved, and return its new state. Creates the repository."""

    @abstractmethod
    def tag(self, name: str, *, move: bool) -> None: ...

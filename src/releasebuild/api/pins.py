"""Steps whose files come from elsewhere. The lock pins the source, so that every build gets the same bytes."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from releasebuild.api.step import Step

if TYPE_CHECKING:
    from pathlib import Path

    from releasebuild.api.store import Store


class Remote(ABC):
    """What a `PinnedStep` works with. In `run`, it is `ctx.remote`."""

    options: Mapping[str, Any]
    root: Path
    """The spec's folder."""
    jobs: int
    pin: Any
    """What was last saved for this origin. None at first, and in a `run` under `--update`."""

    @abstractmethod
    def save_pin(self, pin: object) -> None:
        """Write JSON data to the lock now. It survives a failure, a kill and `clean`. Only `run` may call this."""

    @property
    @abstractmethod
    def scratch(self) -> Path:
        """A folder for partial files, on the output's file system. It stays until the step has succeeded."""

    @abstractmethod
    def progress(self, advance: int = 0, *, total: int | None = None) -> None:
        """As `Task.progress`."""

    @abstractmethod
    def open_store(self, url: str) -> AbstractContextManager[Store]:
        """The store at a URL, built in or from a plugin."""


class PinnedStep(Step):
    """A step that brings files from elsewhere. `run` gets what `ctx.remote.pin` says, or saves a new pin."""

    produces = "folder"
    needs_inputs = False
    origin: str
    """Set it in `configure`, to where the files come from. It goes into the lock. Another origin gets a new pin."""

    @abstractmethod
    def changes(self, remote: Remote) -> Sequence[str]:
        """Ask the source, and say how it differs from the pin. `build --update` and `check --remote` call this."""

    @abstractmethod
    def restore(self, remote: Remote, name: str, sha256: str) -> Path:
        """Get one pinned output into `remote.scratch`, for a build that lacks it. Several threads call this."""


def without_secrets(url: str) -> str:
    """The URL without a user, a password or a query. On the Hub, `@` names a revision."""
    return url if url.startswith("hf://") else re.sub(r"(?s)^([\w+.-]+://)(?:[^/?]*@)?([^?]*).*", r"\1\2", url)

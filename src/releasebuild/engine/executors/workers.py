"""What the engine asks of the place where work runs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from releasebuild.engine.files.stamps import Stamp
from releasebuild.engine.report.events import Progress
from releasebuild.threads import Pool, Value

Argument = TypeVar("Argument")


class Workers(ABC):
    jobs: int
    """How much runs at once on this machine: `-j`."""

    @property
    def slots(self) -> int:
        """How many calls of `run` can work at once, just now."""
        return self.jobs

    def pool(self) -> Pool:
        """Threads from which to call `run`: as many as keep the workers busy."""
        return Pool(self.slots)

    @abstractmethod
    def run(
        self,
        function: Callable[[Argument, Progress], Value],
        argument: Argument,
        progress: Progress,
        *,
        reads: Mapping[str, Stamp],
        isolate: bool,
    ) -> Value:
        """Call a module-level function somewhere, and wait for it.

        `progress` is called every so often, and the work is dropped if it raises. `reads` has the files that the
        function reads, by path, which must be the same files wherever it runs. `isolate` says that it holds the GIL,
        and has enough like it for a process of its own to pay.
        """

    def await_files(self, locations: Sequence[str], progress: Progress) -> None:  # noqa: B027 (they are there at once)
        """Return once the files that a worker wrote can be seen here."""

    @abstractmethod
    def close(self) -> None:
        """Stop all work, without waiting for it."""

"""The files that a step reads and writes."""

from __future__ import annotations

import io
import json
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from pathlib import Path


@dataclass(frozen=True, slots=True)
class InputFile:
    """One input of a step. Under `--from` it may be absent: then `location`, `path` and `open` fetch it first."""

    name: str
    """What it is called in an archive or a copy, with `/` between folders."""
    spelled: str
    """Its path as the spec spells it: relative to the spec's folder, or absolute if typed so. Safe to record."""
    location: str
    """Its absolute path, links unresolved: `path` as a string, which is cheaper for many files."""
    size: int
    executable: bool

    @property
    def path(self) -> Path:
        from pathlib import Path  # a thirtieth of a build with nothing to do

        return Path(self.location)

    @property
    def place(self) -> str:
        """Its absolute path, for working out names. Unlike `location`, it never fetches the file."""
        return self.location

    @property
    def absent(self) -> bool:
        """Whether its bytes are not on this machine. Its size and digest are known even so."""
        return False

    def renamed(self, name: str) -> InputFile:
        return InputFile(name, self.spelled, self.location, self.size, self.executable)

    def open(self) -> BinaryIO:
        return open(self.location, "rb")

    def __reduce__(self) -> tuple[object, ...]:
        # Several times as fast as a frozen dataclass's own way, and a task may carry 100,000 of these.
        return InputFile, (self.name, self.spelled, self.location, self.size, self.executable)


class Writer(io.BufferedIOBase):
    """A staged binary file, hashed as it is written. It cannot seek."""

    path: Path
    """Where it is staged. Once closed, it can be read back from there."""
    size: int
    sha256: str
    """Set when it is closed."""


class Output(ABC):
    """Where a step writes. Nothing gets its final name before the whole step has succeeded.

    `name` is a `/`-separated path inside a folder output, and is left out for a file output.
    """

    @property
    @abstractmethod
    def destination(self) -> Path:
        """The absolute path that the output will have. Never write there."""

    @abstractmethod
    def open(self, name: str | None = None, *, executable: bool = False) -> Writer:
        """Start a file."""

    @abstractmethod
    def path(self, name: str | None = None) -> Path:
        """A staged path with the final base name, for code that wants a path. What it writes is hashed afterwards.

        For a folder output and no `name`, it is a folder, and every file put below it is an output.
        """

    @abstractmethod
    def copy(self, file: InputFile, name: str | None = None) -> Writer:
        """Copy an input with its executable bit. One pass gives both digests. Returns the closed writer.

        The copy of an absent file stays absent, if the step's last build wrote the same bytes.
        """

    def adopt(self, path: str | os.PathLike[str], sha256: str, name: str | None = None) -> None:
        """Hand over a finished file from `Remote.scratch`, whose digest you have checked. The commit moves it.

        `path` may also be the file's destination, if that has the right bytes already.
        """
        raise NotImplementedError

    @abstractmethod
    def reserve(self, size: int) -> None:
        """Fail now if the destination's file system lacks room for outputs of this total size."""

    def write_json(self, value: object, name: str | None = None) -> Writer:
        """Write indented JSON, keys in the order given. Returns the closed writer."""
        text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n"
        with self.open(name) as writer:
            # The stray bytes of a name that is not UTF-8 become \udcXX, which is also JSON's escape for them.
            writer.write(text.encode("utf-8", "backslashreplace"))
        return writer

"""`read_samples`: the samples of a shard, in order."""

import os
from collections.abc import Iterator
from typing import Any, BinaryIO, Protocol, TypeAlias

from releasebuild.formats.tar.entry import naming, read_content
from releasebuild.formats.tar.random_access import FileContent, reader_for
from releasebuild.formats.tar.samples import scan_samples
from releasebuild.formats.tar.scanner import Member, Scanner

Sample: TypeAlias = dict[str, Any]
"""`__key__`, a string, and the bytes of each member by its extension in lower case."""


class _InputFile(Protocol):
    """A step's input, whose class lies in a layer above."""

    @property
    def location(self) -> str: ...

    @property
    def spelled(self) -> str: ...


Shard: TypeAlias = str | os.PathLike[str] | _InputFile


def locate(shard: Shard) -> tuple[str, str]:
    """Its absolute path, and what to call it in an error."""
    if isinstance(shard, str | os.PathLike):
        return os.path.abspath(shard), os.fspath(shard)
    return shard.location, shard.spelled


def read_samples(shard: Shard | BinaryIO) -> Iterator[Sample]:
    """The samples of a plain or compressed shard, as the `webdataset` loader yields them before decoding.

    `shard` is a path, a step's input, or a buffered binary file, which may be a pipe. A damaged shard raises
    `FormatError` where the damage is reached. For a compressed one that may be the end, where its checksum is.
    """
    if hasattr(shard, "read"):
        file: Any = shard
        yield from _read(file, None, str(getattr(file, "name", "the shard")))
    else:
        path, label = locate(shard)
        with open(path, "rb") as file:
            yield from _read(file, path, label)


def _read(file: BinaryIO, path: str | None, label: str) -> Iterator[Sample]:
    with naming(label):
        scanner = Scanner(file)
        # A sparse member is read from its first header, which the scan has passed by then.
        read_again = reader_for(FileContent(path), scanner.codec) if path else None

        def load(member: Member) -> bytes:
            return read_content(read_again, member) if read_again and member.kind != "file" else scanner.read(member)

        for key, members in scan_samples(scanner, load):
            yield {"__key__": key, **members}

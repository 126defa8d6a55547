"""What is wrong with a shard that can still be scanned to its end. Fatal is what loses data or crashes a reader."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from releasebuild.formats.compression.decompress import Codec
from releasebuild.formats.errors import FormatError
from releasebuild.formats.findings import Finding
from releasebuild.formats.tar.header import BLOCK, Member
from releasebuild.formats.tar.scanner import Ending
from releasebuild.formats.tar.suffixes import is_misnamed

_USUAL_RECORD_SIZE = 20 * BLOCK


class MemberFindings:
    """Findings about members. Each is told once, with its first member and a count, however many members share it."""

    def __init__(self) -> None:
        self._first: dict[Finding, str] = {}
        self._counts: Counter[Finding] = Counter()

    def add(self, finding: Finding, member: Member, detail: str = "") -> None:
        if finding not in self._first:
            self._first[finding] = f"{member} {finding.message}{detail}"
        self._counts[finding] += 1

    def __iter__(self) -> Iterator[Finding]:
        for finding, message in self._first.items():
            others = self._counts[finding] - 1
            yield finding._replace(message=f"{message} (and {others:,} more like it)" if others else message)


def raise_fatal(findings: Iterable[Finding]) -> None:
    for finding in findings:
        if finding.fatal:
            raise FormatError(finding.message, finding.hint)


def named(file: str, error: FormatError) -> FormatError:
    """For a reader that users call: no step stands between them to add the file's name and show the hint."""
    return FormatError(f"{file}: {error}; {error.hint}" if error.hint else f"{file}: {error}")


@contextmanager
def naming(file: str) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise named(file, error) from None


def not_a_file(member: Member) -> Finding:
    hint = "pack with tar --dereference --hard-dereference" if member.kind.endswith("link") else None
    return Finding(f"is a {member.kind}, not a regular file, so readers skip it", hint)


def judge_name(name: str, codec: Codec | None) -> Iterator[Finding]:
    if is_misnamed(name, codec):
        content, suffix = (f"compressed with {codec.name}", codec.tar_suffixes[0]) if codec else ("plain tar", ".tar")
        yield Finding(f"is {content}, which its suffix does not say", f"rename it to end in {suffix}")


def judge_ending(ending: Ending) -> Iterator[Finding]:
    if not ending.marked:
        yield Finding(
            f"has no end-of-archive marker at offset {ending.offset}, so it may be truncated",
            "close the tar writer before the shard is published",
        )
    if ending.hidden_header is not None:
        yield Finding(
            f"has members after the end-of-archive marker, from offset {ending.hidden_header}, which readers never see",
            "if archives were concatenated with cat, join them with tar --concatenate instead",
            fatal=True,
        )
    elif ending.trailing_data:
        yield Finding(f"has trailing data after the end-of-archive marker at offset {ending.offset}")
    elif _has_unexplained_zeros(ending):
        yield Finding(
            f"has only zeros from offset {ending.offset} on, {ending.length - ending.offset:,} bytes, "
            "so it may be truncated",
            "an unfinished download into a preallocated file looks like this",
        )


def _has_unexplained_zeros(ending: Ending) -> bool:
    """Writers pad to a whole record, which is 20 blocks or a power of two."""
    padding = ending.length - ending.offset - 2 * BLOCK
    return padding >= max(_USUAL_RECORD_SIZE, ending.length & -ending.length)

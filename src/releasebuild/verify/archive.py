"""Verifying an archive against its own manifest, as a stream."""

from collections.abc import Iterator
from typing import BinaryIO

from releasebuild.api.errors import Message
from releasebuild.engine.report.events import Progress
from releasebuild.formats.compression import decompress
from releasebuild.formats.errors import FormatError
from releasebuild.formats.hashing import sha256_alongside
from releasebuild.formats.listings import manifest
from releasebuild.formats.listings.names import inner_name
from releasebuild.formats.tar.header import BLOCK, is_header
from releasebuild.formats.tar.scanner import Ending, Member, Scanner
from releasebuild.formats.tar.suffixes import tar_suffix
from releasebuild.threads import Pool
from releasebuild.verify.report import Verification, compare


def is_archive(path: str) -> bool:
    """By content or by name, so that a damaged archive is not taken for a bad checksum list."""
    with open(path, "rb") as file:
        head = file.read(BLOCK)
    return is_header(head) or decompress.detect_codec(head) is not None or tar_suffix(path) is not None


def verify_archive(file: BinaryIO, path: str, progress: Progress, *, pinned: bool) -> Verification:
    """`pinned` says that the caller checks the digest of the whole, which vouches for an archive with no manifest."""
    with Pool(1) as pool:
        scanner = Scanner(file, progress)
        members = (member for member in scanner if member.kind != "folder")
        try:
            prefix, entries = _read_manifest(scanner, next(members, None))
        except FormatError:
            if pinned:
                return Verification(path, verified=[path])
            raise
        found = _hash_members(scanner, members, pool)
    _check_ending(scanner.ending)
    expected = {prefix + entry.path: (entry.size, entry.sha256) for entry in entries}
    # A folder can pick up stray files in many innocent ways, but an archive cannot.
    unlisted = [name for name in found if name not in expected]
    errors = [Message(f"holds {name}, which its manifest does not list", path) for name in unlisted]
    return compare(path, expected, found, unlisted, errors)


def _read_manifest(scanner: Scanner, first: Member | None) -> tuple[str, list[manifest.Entry]]:
    """The folder that the manifest's paths start from, and its entries."""
    folder, slash, base = inner_name(first.name).rpartition("/") if first else ("", "", "")
    if first is None or base != manifest.NAME:
        hint = "give the digest that it was published with, as --sha256"
        raise FormatError(f"does not start with a {manifest.NAME}, so there is nothing to compare with", hint)
    try:
        manifest.refuse_oversize(first.size)
        return folder + slash, manifest.parse(scanner.read(first))
    except FormatError as error:
        raise FormatError(f"{first.name}: {error}", error.hint) from None


def _hash_members(scanner: Scanner, members: Iterator[Member], pool: Pool) -> dict[str, tuple[int, str] | None]:
    """Each member's size and digest, or None for a link or anything else that is not a file."""
    found: dict[str, tuple[int, str] | None] = {}
    for member in members:
        name = inner_name(member.name)
        if name in found:
            raise FormatError(f"holds {name} twice")
        is_file = member.kind == "file"
        found[name] = (member.size, sha256_alongside(scanner.chunks(member), pool.submit)) if is_file else None
    return found


def _check_ending(ending: Ending) -> None:
    if not ending.marked:
        raise FormatError("is truncated: it has no end-of-archive marker", "download it again")
    if ending.trailing_data:
        raise FormatError("has data after the end of the archive, which its manifest does not cover")

"""Verifying the files in a folder against a checksum list, or against the manifest of an unpacked archive."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress

from releasebuild.api.errors import Message
from releasebuild.engine.files.hashing import hash_file
from releasebuild.engine.files.walk import files_below
from releasebuild.engine.report.events import Meter, Progress
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings import checksums, manifest
from releasebuild.posix import cpu_count
from releasebuild.stores.transfer import in_parallel
from releasebuild.verify.report import Verification, compare, is_never_extra


def own_listing(folder: str) -> str | None:
    """The path of the file in a folder that says what it should hold."""
    usual = checksums.find_list(os.listdir(folder or os.curdir), manifest.NAME)
    return usual and os.path.join(folder, usual)


def listing_above(path: str) -> tuple[str, str] | None:
    """The nearest list in a folder above that covers a file or folder, and the name that it has there."""
    folder, part = os.path.split(os.path.abspath(path))
    while True:
        with suppress(FormatError, OSError):  # not every manifest.json is ours
            listing = own_listing(folder)
            if listing and listing != os.path.abspath(path) and _within(_load(listing), part):
                return listing if os.path.isabs(path) else os.path.relpath(listing), part
        folder, name = os.path.split(folder)
        if not name:
            return None
        part = f"{name}/{part}"


def verify_listing(path: str, part: str, meter: Meter, *, pinned: bool = False) -> Verification:
    """`part` is the subfolder or the one file to verify, as the list names it.

    If the list is `pinned` to a trusted digest, a manifest that it does not cover cannot vouch for further files.
    """
    folder, own_name = os.path.split(path)
    expected = _load(path)
    expected.pop(own_name, None)  # a list cannot cover itself, though `sha256sum * > SHA256SUMS` tries to
    top = os.path.join(folder, part) or os.curdir
    present = [os.path.join(part, name) for name in files_below(top)] if os.path.isdir(top) else []
    unlisted = {name for name in present if name not in expected and not is_never_extra(name, own_name)}
    if manifest.NAME not in (own_name, *expected):  # an unpacked archive may hold a list of only some of its files
        with suppress(FormatError, OSError):
            more = _load(os.path.join(folder, manifest.NAME))
            if own_name in more:
                expected = {**more, **expected}
                unlisted -= set() if pinned else {manifest.NAME, *more}
    expected = _within(expected, part) if part else expected
    found, unreadable = _hash_all(folder, expected, meter)
    errors = [Message(f"cannot be read: {why}", os.path.join(folder, name)) for name, why in sorted(unreadable.items())]
    expected = {name: digest for name, digest in expected.items() if name not in unreadable}  # neither changed nor gone
    return compare(path, expected, found, unlisted, errors)


def _within(entries: dict[str, str], part: str) -> dict[str, str]:
    return {name: digest for name, digest in entries.items() if f"{name}/".startswith(f"{part}/")}


def _load(path: str) -> dict[str, str]:
    if not os.path.isfile(path):  # opening a FIFO would block
        raise FormatError("is not a regular file")
    if os.path.basename(path) != manifest.NAME:
        return checksums.load(path)
    with open(path, "rb") as file:
        manifest.refuse_oversize(os.fstat(file.fileno()).st_size)
        return {entry.path: entry.sha256 for entry in manifest.parse(file.read())}


def _hash_all(folder: str, names: Iterable[str], meter: Meter) -> tuple[dict[str, str | None], dict[str, str | None]]:
    """The digest of each name that is there, with None for what is not a file. And why the others cannot be read."""
    found: dict[str, str | None] = {}
    unreadable: dict[str, str | None] = {}
    sizes = {}
    for name in names:
        try:
            status = os.stat(os.path.join(folder, name))
            found[name] = None
            if stat.S_ISREG(status.st_mode):  # opening a FIFO would block
                sizes[name] = status.st_size
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            unreadable[name] = error.strerror

    def read(name: str, progress: Progress) -> None:
        try:
            found[name] = hash_file(os.path.join(folder, name), progress)
        except OSError as error:
            unreadable[name] = error.strerror

    meter.extend(sum(sizes.values()))
    in_parallel(read, sizes, meter.advance, cpu_count())
    return found, unreadable

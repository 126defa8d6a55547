"""Telling what kind of thing was downloaded, and verifying it accordingly."""

import os
import stat
from collections.abc import Callable
from functools import partial

from releasebuild.api.errors import Message, ReleaseError
from releasebuild.engine.files.hashing import hash_file
from releasebuild.engine.report.events import Meter, Reporter
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings import checksums, manifest
from releasebuild.threads import Pool
from releasebuild.verify.archive import is_archive, verify_archive
from releasebuild.verify.folder import listing_above, own_listing, verify_listing
from releasebuild.verify.report import Verification, check_pinned_digest, reported


def verify(path: str, sha256: str | None, reporter: Reporter) -> Verification:
    """Verify a folder, a list, an archive or a listed file. `sha256` is the digest of the list or the archive."""
    meter = Meter(reporter, "verify", "hashing", [])
    part = ""
    if os.path.isdir(path):
        path, part = _listing_of(path)
    elif not stat.S_ISREG(os.stat(path).st_mode):
        raise ReleaseError(Message("is not a regular file or a folder", path))
    elif is_archive(path):
        return _verify_archive(path, sha256, meter)
    elif not _is_listing(path):
        path, part = _listing_of_file(path)
    return _pinned(path, sha256, meter, partial(verify_listing, path, part, meter, pinned=bool(sha256)))


def _listing_of(folder: str) -> tuple[str, str]:
    """The list that covers a folder, and the folder's name in it."""
    own = own_listing(folder)
    # A subfolder of a release may have a manifest.json that is none of ours.
    if not (own and _is_listing(own)) and (above := listing_above(folder)):
        return above
    if own is None:
        hint = "if the checksum file has another name or place, or this is an archive's folder, give that file's path"
        raise ReleaseError(Message(f"has no SHA256SUMS and no {manifest.NAME}", folder, hint=hint))
    return own, ""


def _listing_of_file(path: str) -> tuple[str, str]:
    """With no list in sight, the file is taken for one after all, so that the error says why it is none."""
    if above := listing_above(path):
        return above
    if (beside := own_listing(os.path.dirname(path))) and _is_listing(beside) and not os.path.samefile(beside, path):
        raise ReleaseError(Message(f"is no checksum file, and {beside} does not list it", path))
    return path, ""


def _is_listing(path: str) -> bool:
    """By its name or by how it starts."""
    if os.path.basename(path).lower() in checksums.USUAL_NAMES or not os.path.isfile(path):
        return True
    with open(path, "rb") as file:
        head = file.read(1 << 14)
    if os.path.basename(path) == manifest.NAME:
        return b'"files"' in head and b'"sha256"' in head
    try:
        return bool(checksums.parse(head if len(head) < 1 << 14 else head.rpartition(b"\n")[0]))
    except FormatError:
        return False


def _verify_archive(path: str, sha256: str | None, meter: Meter) -> Verification:
    """An archive that a list names must have that digest too."""
    above = None if sha256 else listing_above(path)
    if above and not (listed := verify_listing(*above, meter)).verified:
        return listed
    meter.extend(os.path.getsize(path))
    with open(path, "rb") as file:
        contents = partial(verify_archive, file, path, meter.advance, pinned=bool(sha256 or above))
        return _pinned(path, sha256, meter, contents)


def _pinned(path: str, sha256: str | None, meter: Meter, verify_contents: Callable[[], Verification]) -> Verification:
    """What the contents show, while the file itself is hashed."""
    with Pool(1) as pool:
        meter.extend(os.path.getsize(path) if sha256 else 0)
        hashing = pool.submit(hash_file, path, meter.advance) if sha256 else None
        report = reported(path, verify_contents)
        return check_pinned_digest(report, sha256, pool.result(hashing)) if sha256 and hashing else report

"""Telling what kind of thing was downloaded, and verifying it accordingly."""

import os
import stat
from dataclasses import replace

from releasebuild.api.errors import Message, ReleaseError, blame
from releasebuild.engine.executors.threads import Pool
from releasebuild.engine.files.hashing import hash_file
from releasebuild.engine.report.events import Meter, Reporter
from releasebuild.formats.errors import FormatError
from releasebuild.verify.archive import is_archive, verify_archive
from releasebuild.verify.folder import find_listing, verify_listing
from releasebuild.verify.report import Report


def verify(path: str, sha256: str | None, reporter: Reporter) -> Report:
    """Verify a folder, a checksum list or an archive. `sha256` is the digest that the list or the archive must have."""
    if os.path.isdir(path):
        path = find_listing(path)
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise ReleaseError(Message("is not a regular file or a folder", path))
    meter = Meter(reporter, "verify", "hashing", [])
    if sha256 is None:
        return _verify_contents(path, meter, pinned=False)
    meter.extend(os.path.getsize(path))
    with Pool(1) as pool:
        hashing = pool.submit(hash_file, path, meter.advance)
        report = _verify_contents(path, meter, pinned=True)
        actual = pool.result(hashing)
    if actual != sha256:
        mismatch = Message(f"has the SHA-256 {actual}, not {sha256}", path, hint="download it again")
        return replace(report, errors=[mismatch, *report.errors])
    # An archive without a manifest has only its own digest to vouch for it.
    return Report(path, verified=[path]) if report == Report(path) else report


def _verify_contents(path: str, meter: Meter, *, pinned: bool) -> Report:
    try:
        with blame(path, FormatError):
            return verify_archive(path, meter, pinned=pinned) if is_archive(path) else verify_listing(path, meter)
    except ReleaseError as error:
        return Report(path, errors=error.messages)

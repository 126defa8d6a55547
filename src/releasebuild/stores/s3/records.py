"""What the headers of an object prove about its bytes."""

import base64
from typing import Any

from releasebuild.api.store import Checksum, LockedFile

NOTE = "releasebuild-sha256"
"""Metadata with a file's SHA-256 and, if it has parts, the digest of their digests, which is all a server records."""


def is_record_of(head: Any, file: LockedFile) -> bool | None:
    """None if the server has no record to go by."""
    if recorded := whole_checksum(head):
        return recorded.digest == file.sha256
    composite = head.get("ChecksumSHA256", "").partition("-")[0] or etag_of(head)
    return note_of(head) == f"{file.sha256} {composite}" or None


def whole_checksum(head: Any) -> Checksum | None:
    """That of an upload in parts is a digest of digests. Not every server marks it, but its ETag or our note does."""
    recorded = head.get("ChecksumSHA256")
    if not recorded or "-" in recorded + etag_of(head) or recorded in note_of(head):
        return None
    return Checksum(base64.b64decode(recorded).hex())


def note_of(head: Any) -> str:
    return str(head.get("Metadata", {}).get(NOTE, ""))


def etag_of(head: Any) -> str:
    return str(head.get("ETag", "")).strip('"')

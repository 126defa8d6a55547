"""Placeholder files: what a failed download or checkout leaves where the real file should be."""

from releasebuild.formats.errors import COPY_AGAIN, FormatError

HEAD_SIZE = 256
"""How many of a file's first bytes are enough to tell."""
LFS_POINTER = "is a Git LFS pointer, not the file itself"
FETCH_FROM_LFS = "fetch it with: git lfs pull"


def is_lfs_pointer(head: bytes) -> bool:
    return head.removeprefix(b"\xef\xbb\xbf").startswith(b"version https://git-lfs.github.com/spec/")


def reject_placeholder_file(head: bytes) -> None:
    """Raise if a binary file that starts with these bytes is empty, a Git LFS pointer or a web page."""
    if not head:
        raise FormatError("is empty (0 bytes)", COPY_AGAIN)
    if is_lfs_pointer(head):
        raise FormatError(LFS_POINTER, FETCH_FROM_LFS)
    if head.removeprefix(b"\xef\xbb\xbf").lstrip().lower().startswith((b"<!doctype html", b"<html", b"<?xml")):
        raise FormatError("is an HTML or XML page, probably the error page of a download", COPY_AGAIN)

"""Checksum lists that no longer describe the files beside them."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import releasebuild.api as rb
from releasebuild.checks.release import rules
from releasebuild.formats.errors import FormatError
from releasebuild.formats.findings import Finding
from releasebuild.formats.listings import checksums
from releasebuild.formats.text.decoding import decode_text

_BY_LENGTH = {32: "md5", 40: "sha1", 56: "sha224", 64: "sha256", 96: "sha384", 128: "sha512"}
_WORD = "|".join([*_BY_LENGTH.values(), "b2", "check"])
_LIST_NAME = re.compile(rf"(?:(?P<about>.+)(?P<dot>[-_.]))?(?P<word>{_WORD})(?P<sums>[-_]?sums?)?(?:\.txt)?")
_DIGEST = re.compile(r"\b[0-9a-f]{32,128}\b", re.IGNORECASE)
_HEAD_SIZE = 8192
_CHUNK_SIZE = 1024**2


class _Entry(NamedTuple):
    listing: rb.InputFile
    file: rb.InputFile
    algorithm: str
    digest: str


def stale_checksums(ctx: rb.Context, files: Sequence[rb.InputFile]) -> Iterator[Finding]:
    by_location = {os.path.normpath(file.location): file for file in files}
    entries = []
    for listing in files:
        try:
            algorithm, digests = _read(listing)
        except FormatError as error:
            yield rules.STALE_CHECKSUMS(str(error), listing.spelled, error.hint)
            continue
        if not digests:
            continue
        folder = _folder_of(listing, digests)
        for name, digest in digests.items():
            location = os.path.normpath(os.path.join(folder, name))
            if (file := by_location.get(location)) and file is not listing:
                entries.append(_Entry(listing, file, algorithm, digest))
            elif not file and not os.path.exists(location):
                yield rules.STALE_CHECKSUMS(f"lists {name}, which is missing", listing.spelled)
    hashed = ctx.map(
        hash_file, [{"file": e.file, "algorithm": e.algorithm} for e in entries if e.algorithm != "sha256"]
    )
    for listing, file, algorithm, digest in entries:
        if digest != (ctx.digest(file) if algorithm == "sha256" else next(hashed)):
            yield rules.STALE_CHECKSUMS(f"does not have the digest that {listing.name} lists", file.spelled)


def hash_file(task: rb.Task, item: Mapping[str, Any]) -> str:
    digest = hashlib.new(str(item["algorithm"]), usedforsecurity=False)
    with item["file"].open() as stream:
        while chunk := stream.read(_CHUNK_SIZE):
            task.progress()
            digest.update(chunk)
    return digest.hexdigest()


def _read(file: rb.InputFile) -> tuple[str, Mapping[str, str]]:
    """The algorithm and the entries. A file that is only named somewhat like a list has none, and is no mistake."""
    base = os.path.basename(file.location)
    if base.lower() in checksums.USUAL_NAMES:
        return "sha256", checksums.load(file.location)
    if not (match := _LIST_NAME.fullmatch(base.lower())):
        return "", {}
    with file.open() as stream:
        head = decode_text(stream.read(_HEAD_SIZE), errors="replace").strip()
    first = _DIGEST.search(head)
    algorithm = "blake2b" if match["word"] == "b2" else _BY_LENGTH.get(len(first[0]), "") if first else ""
    if not first or not algorithm:
        return "", {}
    if first[0] == head and match["dot"] == ".":  # `data.zip.md5`, which holds nothing but the digest
        subject = base[: match.end("about")]
        found = os.path.exists(os.path.join(os.path.dirname(file.location), subject))
        return algorithm, {subject: head.lower()} if found else {}
    try:
        return algorithm, checksums.load(file.location, algorithm)
    except FormatError:
        return "", {}


def _folder_of(listing: rb.InputFile, digests: Mapping[str, str]) -> str:
    """Its own, unless it was made in the folder above: `checksums/md5sums.txt` that lists `data/a.zip`."""
    own = os.path.dirname(listing.location)
    if os.path.basename(listing.location).lower() in checksums.USUAL_NAMES:
        return own
    folders = (own, os.path.dirname(own))
    return next((f for f in folders if any(os.path.exists(os.path.join(f, name)) for name in digests)), own)

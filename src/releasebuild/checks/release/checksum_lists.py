"""Checksum lists that no longer describe the files beside them."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.checks.release.reading import Item, learn, peek
from releasebuild.checks.release.reading.audit import Audit, Findings, ReleaseRule
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings import checksums
from releasebuild.formats.text.decoding import decode_text

_BY_LENGTH = {32: "md5", 40: "sha1", 56: "sha224", 64: "sha256", 96: "sha384", 128: "sha512"}
_WORD = "|".join([*_BY_LENGTH.values(), "b2", "check"])
_LIST_NAME = re.compile(rf"(?:(?P<about>.+)(?P<dot>[-_.]))?(?P<word>{_WORD})(?P<sums>[-_]?sums?)?(?:\.txt)?")
_DIGEST = re.compile(r"\b[0-9a-f]{32,128}\b", re.IGNORECASE)
_HEAD_SIZE = 8192
_CHUNK_SIZE = 1024**2
_MOST_IN_LOCK = 64 * 1024
"""A longer list is read each time, since its entries would swell the lock."""


class StaleChecksums(ReleaseRule):
    """A list of MD5, SHA-1, SHA-2 or BLAKE2 sums names a missing file, or has a wrong digest.

    Lists are known by names such as `SHA256SUMS`, `md5sum.txt`, `checksums.txt` and `data.zip.md5`.
    """

    name = "stale-checksums"
    hint = "write the list again, last of all, with a sha256sums step"

    def check(self, release: Audit) -> Findings:
        ctx = release.ctx
        inputs = {os.path.normpath(file.place): file for file in release.inputs}
        entries = []
        lists = [file for file in release.files if _LIST_NAME.fullmatch(os.path.basename(file.place).lower())]
        known = peek(ctx, _read_list, (file for file in lists if file.size <= _MOST_IN_LOCK))
        for listing in lists:
            content = known[listing] if listing in known else _read_list(listing)
            if "error" in content:
                yield rb.Finding(content["error"], listing, hint=content["hint"])
            folder = _folder_of(listing.place, content, lambda p: p in inputs or os.path.exists(p))
            for name, digest in content.get("digests", {}).items():
                path = os.path.normpath(os.path.join(folder, name))
                if (file := inputs.get(path)) and file is not listing and not release.allows(file.name):
                    entries.append((listing, {"file": file, "algorithm": content["algorithm"]}, digest))
                elif not (file or os.path.exists(path) or content.get("bare")):
                    yield rb.Finding(f"lists {name}, which is missing", listing)
        hashed = iter(learn(ctx, hash_file, [item for _, item, _ in entries if item["algorithm"] != "sha256"]))
        for listing, item, digest in entries:
            if digest != (ctx.digest(item["file"]) if item["algorithm"] == "sha256" else next(hashed)):
                yield rb.Finding(f"does not have the digest that {listing.name} lists", item["file"])


def hash_file(task: rb.Task, item: Item) -> str:
    digest = hashlib.new(str(item["algorithm"]), usedforsecurity=False)
    with item["file"].open() as stream:
        while chunk := stream.read(_CHUNK_SIZE):
            task.progress()
            digest.update(chunk)
    return digest.hexdigest()


def _read_list(file: rb.InputFile) -> dict[str, Any]:
    """Its `algorithm` and `digests`, or an `error`. A file that is only named somewhat like a list has neither."""
    name = os.path.basename(file.place)
    with file.open() as stream:
        head = decode_text(stream.read(_HEAD_SIZE), errors="replace").strip()
    first, match = _DIGEST.search(head), _LIST_NAME.fullmatch(name.lower())
    algorithm, is_usual = "sha256", name.lower() in checksums.USUAL_NAMES
    if not is_usual:
        if not (first and match and (match["word"] == "b2" or len(first[0]) in _BY_LENGTH)):
            return {}
        algorithm = "blake2b" if match["word"] == "b2" else _BY_LENGTH[len(first[0])]
        if first[0] == head and match["dot"] == ".":  # `data.zip.md5`, which holds nothing but the digest
            return {"algorithm": algorithm, "digests": {name[: match.end("about")]: head.lower()}, "bare": True}
    try:
        return {"algorithm": algorithm, "digests": checksums.load(file.location, algorithm)}
    except FormatError as error:
        return {"error": str(error), "hint": error.hint} if is_usual else {}


def _folder_of(listing: str, content: Mapping[str, Any], exists: Callable[[str], bool]) -> str:
    """Its own, unless it was made in the folder above: `checksums/md5sums.txt` that lists `data/a.zip`."""
    own, name = os.path.split(os.path.normpath(listing))
    if name.lower() in checksums.USUAL_NAMES or content.get("bare"):
        return own
    names = content.get("digests", ())
    return next((f for f in (own, os.path.dirname(own)) if any(exists(os.path.join(f, name)) for name in names)), own)

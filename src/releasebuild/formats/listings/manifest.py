"""`manifest.json`, the first member of a packed archive: the size and digest of every other member."""

import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings.names import inner_name
from releasebuild.formats.text.decoding import decode_text

NAME = "manifest.json"
MAX_SIZE = 256 * 1024**2


class Entry(NamedTuple):
    path: str
    """Relative to the manifest, so it holds wherever the archive is unpacked."""
    size: int
    sha256: str


def render(entries: Iterable[Entry]) -> bytes:
    """JSON with one file per line."""
    quoted = json.JSONEncoder().encode  # of a string, several times as fast as of a dict
    lines = ",\n".join(
        f'  {{"path": {quoted(path)}, "size": {size}, "sha256": "{sha256}"}}' for path, size, sha256 in entries
    )
    data = f'{{"files": [\n{lines}\n]}}\n'.encode()
    refuse_oversize(len(data))
    return data


def parse(data: bytes) -> list[Entry]:
    """Raises unless there is an entry and every entry is whole."""
    refuse_oversize(len(data))
    text = decode_text(data)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"is not valid JSON: {error}") from None
    files = document.get("files") if isinstance(document, dict) else None
    if not isinstance(files, list) or not files:
        raise FormatError("lists no files, so it verifies nothing")
    entries: dict[str, Entry] = {}
    for number, fields in enumerate(files, 1):
        entry = _parse_entry(number, fields)
        if entries.setdefault(entry.path, entry) != entry:
            raise FormatError(f"lists {entry.path} twice, with different contents")
    return list(entries.values())


def refuse_oversize(size: int) -> None:
    if size > MAX_SIZE:
        raise FormatError(f"is larger than the limit of {MAX_SIZE >> 20} MiB for a manifest")


def _parse_entry(number: int, fields: object) -> Entry:
    match fields:
        case {"path": str(path), "size": int(size), "sha256": str(digest)} if re.fullmatch("[0-9a-fA-F]{64}", digest):
            return Entry(inner_name(path), size, digest.lower())
    raise FormatError(f"entry {number} does not have a path, a size and a sha256")

"""The contents of a shard's members: how the loaders decode them, and how much of one is held in memory."""

import json
from collections.abc import Callable
from typing import Any

MAX_METADATA_SIZE = 16 << 20
TOO_LARGE = f"is larger than the limit of {MAX_METADATA_SIZE >> 20} MiB for metadata"

_LAST_CHUNKS = 15
_decode_prefix = json.JSONDecoder().raw_decode


def decode_json(data: bytes) -> Any:
    """`json.loads`, which on a small document spends half its time looking for a byte order mark and white space."""
    try:
        text = data.decode()
        document, end = _decode_prefix(text)
        if text[end:] in ("", "\n"):
            return document
    except ValueError:
        pass
    return json.loads(data)


DECODERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(("txt", "text", "transcript"), bytes.decode),
    **dict.fromkeys(("cls", "cls2", "index", "inx", "id"), int),
    **dict.fromkeys(("json", "jsn"), decode_json),
}
"""By the last part of the extension, as both loaders choose them."""


class Ends:
    """Of a file that arrives in chunks, the first and as many of the last as may follow the end of a picture."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def add(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        del self._chunks[1:-_LAST_CHUNKS]

    def __bytes__(self) -> bytes:
        return b"".join(self._chunks)

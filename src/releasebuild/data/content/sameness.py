"""When two rows count as the same: ids, letter case and spacing aside. Each row gets a hash of 8 bytes."""

import posixpath
import re
import string
from collections.abc import Sequence
from hashlib import sha256
from itertools import pairwise
from typing import Any

from releasebuild.data.content.batches import Batch
from releasebuild.data.rows.fields import leaves

NOT_JUDGED = bytes(8)

_OWN_ID = re.compile(r"(?i)(^|\.)_?(id|idx|index|uid|uuid|guid|split|__key__|__index_level_0__|Unnamed: 0)$")
_SOME_ID = re.compile(r"(?i:(^|[._ -])(\w?u?id|idx|index|key|row|number|no))$|[a-z](Id|ID)$")
_UUID = re.compile(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_COUNTER = re.compile(r"[^\s.]*?([0-9]{1,18})")
_SENTENCE = re.compile(r"([^\W\d]+\W? ){4}|[^\x00-\x7f]{12}")
_MASKS = re.compile(r"(?i)(^|[/_])(masks?|labels?|annotations?|segs?\b|seg_?m\w+|depth|gt|ground_?truth)[/_.]")
# The marks in an encoded row become control characters, so that it is UTF-8.
_FOLD = bytes.maketrans(
    string.ascii_uppercase.encode() + bytes(range(0xF8, 0xFD)), string.ascii_lowercase.encode() + b"\1\2\3\4\5"
)
_SPACES = string.whitespace.encode()
_ROWS_SEEN = 1000
_LONGEST_CATEGORY = 60


def id_fields(first: Batch) -> list[str] | None:
    """The paths of a table's ids, from its first rows. None if the rows have only numbers and categories."""
    from releasebuild.data.rows.arrays import flat_arrays

    assert first.table is not None
    fields = {path: values[:_ROWS_SEEN].to_pylist() for path, values, _ in flat_arrays(first.table[:_ROWS_SEEN])}
    ids = [p for p in fields if _is_id(p, fields[p]) or (p.endswith(".path") and f"{p[:-4]}bytes" in fields)]
    return ids if any(_is_content(values) for path, values in fields.items() if path not in ids) else None


def _is_id(path: str, values: Sequence[Any]) -> bool:
    """An `image_id` that many rows share is part of what they say."""
    texts = [str(value) for value in values if type(value) is int or (isinstance(value, str) and len(value) < 100)]
    if len(texts) < len(values) or "[]" in path or _OWN_ID.search(path):
        return _OWN_ID.search(path) is not None
    numbers = [int(found[1]) for text in texts if (found := _COUNTER.fullmatch(text))]
    counts_up = len(numbers) == len(texts) > 4 and all(after == before + 1 for before, after in pairwise(numbers))
    return counts_up or (
        len(set(texts)) > 0.9 * len(texts) and bool(_SOME_ID.search(path) or _UUID.fullmatch(texts[0]))
    )


def _is_content(values: Sequence[Any]) -> bool:
    """Media, sentences, or texts that seldom repeat."""
    if isinstance(values[0], bytes):
        return True
    texts = [value for value in values if isinstance(value, str) and re.search(r"[^\W\d]{2}", value)]
    distinct = set(texts)
    if 10 * len(distinct) <= len(texts) and all(len(text) <= _LONGEST_CATEGORY for text in distinct):
        return False  # such as the answers to choose from in a survey
    if 2 * sum(bool(_SENTENCE.search(text, 0, 500)) for text in texts) > len(values):
        return True
    return 2 * len(distinct) > len(values) and (len(distinct) >= 20 or all(" " in text for text in texts))


def row_hashes(batch: Batch, ids: Sequence[str] | None) -> bytes:
    """Joined. `ids` are those of a table."""
    if batch.table is None:
        return b"".join(_sample_hash(*sample, is_loose=batch.part["kind"] == "files") for sample in batch.samples)
    if ids is None:
        return b""
    from releasebuild.data.rows.digests import encoded_rows

    return b"".join(map(_hash, encoded_rows(batch.table, ids)))


def _sample_hash(key: str, sample: dict[str, Any], *, is_loose: bool) -> bytes:
    """Loose masks and settings are not judged: they may well be equal."""
    if is_loose and (sample.keys() == {"json"} or _MASKS.search(key)):
        return NOT_JUDGED
    name = _stem(key)
    kept = sorted(
        (path, sha256(value).hexdigest() if isinstance(value, bytes) else str(value), isinstance(value, bytes))
        for path, value in leaves(sample)
        if not ("." in path and (_OWN_ID.search(path) or (isinstance(value, str) and _stem(value) == name)))
    )
    if not any(is_bytes or _SENTENCE.search(text, 0, 500) for _, text, is_bytes in kept):
        return NOT_JUDGED
    return _hash("\1".join(f"{path}\2{text}" for path, text, _ in kept).encode(errors="replace"))


def _stem(path: str) -> str:
    return posixpath.basename(path).partition(".")[0]


def _hash(row: bytes) -> bytes:
    if not (row := row.translate(_FOLD, _SPACES)).isascii():
        row = "".join(row.decode().casefold().split()).encode()
    return sha256(row).digest()[:8]

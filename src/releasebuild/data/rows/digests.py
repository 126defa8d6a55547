"""A row's digest and key, by which findings and `remove` lists name it.

The digest follows the values, not the file: the order of columns does not count, a null is the same as no field, a
class is its name, and 7, 7.0 and "7" are one value. Users keep digests in lists, so this must never change.
"""

from collections.abc import Collection, Iterator
from hashlib import sha256
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from releasebuild.data.rows.arrays import plain, with_class_names

DIGEST_SIZE = 16
"""How much of a SHA-256 is kept."""
DIGEST = np.dtype(f"S{DIGEST_SIZE}")
Digests = NDArray[np.bytes_]
KEY_COLUMN = b"releasebuild.key"
"""Under this name, a Parquet file's metadata can say which column identifies a row."""

# UTF-8 has none of these bytes, so text needs no escapes.
_OBJECT, _LIST, _ITEM, _VALUE, _END = b"\xf8", b"\xf9", b"\xfa", b"\xfb", b"\xfc"
_BYTES = pa.large_binary()

Part: TypeAlias = pa.Array | pa.Scalar


def row_digests(batch: pa.Table) -> Digests:
    """NumPy drops zeros at the end of an item, so use `hex_digests` to show them."""
    return np.frombuffer(b"".join([sha256(row).digest()[:DIGEST_SIZE] for row in encoded_rows(batch)]), DIGEST)


def hex_digests(digests: Digests) -> list[str]:
    return digests.tobytes().hex(" ", DIGEST_SIZE).split()


def row_keys(batch: pa.Table, key: str | None = None) -> list[str]:
    """The text in the column `key`, or in the one that the file names. A row without one has its digest, in hex."""
    key = key or (batch.schema.metadata or {}).get(KEY_COLUMN, b"").decode(errors="replace")
    if key not in batch.column_names or pa.types.is_nested((values := plain(batch[key])).type):
        return hex_digests(row_digests(batch))
    keys: list[str] = scalar_texts(values).to_pylist()
    if all(keys):
        return keys
    return [own or digest for own, digest in zip(keys, hex_digests(row_digests(batch)), strict=True)]


def encoded_rows(batch: pa.Table, skip: Collection[str] = ()) -> Iterator[bytes]:
    """The bytes that a digest is taken of, less the fields with the paths in `skip`."""
    batch = with_class_names(batch)
    parts = [part for name in sorted(batch.column_names) for part in _field(name, name, plain(batch[name]), skip)]
    offsets, data = _joined(parts, len(batch))
    whole = data.to_pybytes()
    return (whole[start:end] for start, end in pairwise(offsets.tolist()))


def scalar_texts(values: pa.Array) -> pa.Array:
    """A whole number has no fraction, NaN is null, and bytes are their SHA-256."""
    if pa.types.is_binary(values.type):
        digests = [None if data is None else sha256(data).hexdigest() for data in values.to_pylist()]
        return pa.array(digests, pa.string())
    if not pa.types.is_floating(values.type):
        return values.cast(pa.string())
    is_whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
    whole, others = pc.if_else(is_whole, values, None), pc.if_else(pc.or_(is_whole, pc.is_nan(values)), None, values)
    return pc.coalesce(whole.cast(pa.int64()).cast(pa.string()), others.cast(pa.string()))


def _field(name: str, path: str, values: pa.Array, skip: Collection[str]) -> list[Part]:
    """What a field adds to each row, in parts that are joined only once."""
    if path in skip:
        return []
    inner: list[Part] = []
    if pa.types.is_struct(values.type):
        start = _OBJECT
        for key, child in sorted(zip((f.name for f in values.type), values.flatten(), strict=True), key=lambda f: f[0]):
            inner += _field(key, f"{path}.{key}", child, skip)
    elif pa.types.is_list(values.type):
        start, items = _LIST, values.flatten()
        offsets, data = _joined([pa.scalar(_ITEM, _BYTES), *_field("", f"{path}[]", items, skip)], len(items))
        # The items of a list lie side by side, so other offsets into the same bytes join them.
        ends = np.cumsum(np.append(0, values.value_lengths().fill_null(0).to_numpy()))
        inner.append(pa.Array.from_buffers(_BYTES, len(values), [None, pa.py_buffer(offsets[ends]), data]))
    else:
        start, values = _VALUE, scalar_texts(values)
        inner.append(values.cast(_BYTES))
    marks = pa.scalar(name.encode() + start, _BYTES), pa.scalar(_END, _BYTES)
    opening, closing = (pc.if_else(values.is_valid(), mark, None) if values.null_count else mark for mark in marks)
    return [opening, *inner, closing]


def _joined(parts: list[Part], count: int) -> tuple[NDArray[np.int64], pa.Buffer]:
    """Where each row starts, and the bytes of all rows."""
    nothing = pa.scalar(b"", _BYTES)
    rows = pc.binary_join_element_wise(*parts, pa.repeat(nothing, count), nothing, null_handling="replace")
    _, offsets, data = rows.buffers()
    return np.frombuffer(offsets, np.int64, count + 1), data or pa.py_buffer(b"")

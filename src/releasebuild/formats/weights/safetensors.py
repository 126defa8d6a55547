"""The safetensors header: read and checked, or laid out for writing."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Any, BinaryIO, NamedTuple

from releasebuild.formats.errors import COPY_AGAIN, FormatError
from releasebuild.formats.impostors import HEAD_SIZE, reject_placeholder_file
from releasebuild.formats.text.strict_json import parse_object
from releasebuild.formats.weights.tensors.tensor import (
    DTYPE_BITS,
    MAX_DIMENSIONS,
    Storage,
    Tensor,
    Weight,
    are_counts,
    is_valid_name,
)

MAX_HEADER_SIZE = 100_000_000
METADATA_KEY = "__metadata__"
_LENGTH_SIZE = 8
_ALIGNMENT = 8

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode


class Header(NamedTuple):
    tensors: dict[str, Tensor]
    """In the order of their data."""
    metadata: dict[str, str]


def looks_like_safetensors(head: bytes) -> bool:
    return head[_LENGTH_SIZE - 2 : _LENGTH_SIZE] == b"\0\0" and head[_LENGTH_SIZE:].lstrip().startswith(b"{")


def read_header(file: BinaryIO) -> Header:
    """Read the header, and check that its tensors cover the rest of the file exactly. No tensor data is read."""
    file_size = file.seek(0, os.SEEK_END)
    file.seek(0)
    data_start = _LENGTH_SIZE + _header_length(file.read(HEAD_SIZE), file_size)
    file.seek(_LENGTH_SIZE)
    try:
        entries = parse_object(file.read(data_start - _LENGTH_SIZE).decode(), "its header")
    except UnicodeDecodeError:
        raise FormatError("its header is not UTF-8") from None
    metadata = _parse_metadata(entries.pop(METADATA_KEY, None))
    # Each entry is freed as its tensor is made, so that a large header is not held twice.
    tensors = [(name, _parse_entry(name, entries.pop(name), data_start)) for name in list(entries)]
    tensors.sort(key=lambda pair: (pair[1].storage.offset, pair[1].size))
    _check_coverage(tensors, data_start, file_size)
    return Header(dict(tensors), metadata)


def _header_length(head: bytes, file_size: int) -> int:
    reject_placeholder_file(head)
    if file_size < _LENGTH_SIZE:
        raise FormatError(f"is truncated: {file_size} bytes cannot hold a safetensors header")
    length = int.from_bytes(head[:_LENGTH_SIZE], "little")
    if length > MAX_HEADER_SIZE and head.startswith((b"PK\x03\x04", b"\x80\x02")):
        raise FormatError("is a ZIP archive or a pickle, not safetensors", "torch-zip-convert reads PyTorch files")
    if length > MAX_HEADER_SIZE:
        raise FormatError(
            f"is not valid safetensors: a header of {length:,} bytes exceeds the limit of {MAX_HEADER_SIZE:,}"
        )
    if _LENGTH_SIZE + length > file_size:
        raise _truncated(file_size, _LENGTH_SIZE + length)
    return length


def _parse_metadata(metadata: object) -> dict[str, str]:
    if metadata is None:
        return {}
    if not isinstance(metadata, dict) or not all(
        isinstance(value, str) and is_valid_name(key + value) for key, value in metadata.items()
    ):
        raise FormatError(f"its header's {METADATA_KEY} is not a table of strings")
    return metadata


def _parse_entry(name: str, entry: Any, data_start: int) -> Tensor:
    if not is_valid_name(name):
        raise FormatError(f"the tensor name {name!r} is not valid Unicode")
    if not isinstance(entry, dict):
        raise FormatError(f"the header's entry for {name!r} does not describe a tensor")
    dtype, shape, offsets = entry.get("dtype"), entry.get("shape", ""), entry.get("data_offsets", "")
    if not isinstance(dtype, str) or dtype not in DTYPE_BITS:
        raise FormatError(f"tensor {name!r} has the unknown dtype {dtype!r:.40}")
    if not are_counts(shape):
        raise FormatError(f"tensor {name!r} has no valid shape")
    if len(shape) > MAX_DIMENSIONS:
        raise FormatError(f"tensor {name!r} exceeds the limit of {MAX_DIMENSIONS} dimensions")
    if not are_counts(offsets) or len(offsets) != 2 or offsets[0] > offsets[1]:
        raise FormatError(f"tensor {name!r} has no valid data_offsets")
    size = offsets[1] - offsets[0]
    if math.prod(shape) * DTYPE_BITS[dtype] != 8 * size:
        raise FormatError(f"tensor {name!r} has a size of {size:,} bytes, which does not fit {dtype} of shape {shape}")
    return Tensor(dtype, tuple(shape), size, Storage(data_start + offsets[0], size))


def _check_coverage(tensors: Iterable[tuple[str, Tensor]], position: int, file_size: int) -> None:
    previous = None
    for name, tensor in tensors:
        if tensor.storage.offset > position:
            raise FormatError(f"has a gap of {tensor.storage.offset - position:,} bytes before tensor {name!r}")
        if tensor.storage.offset < position:
            raise FormatError(f"the data of tensors {previous!r} and {name!r} overlap")
        previous, position = name, position + tensor.size
    if position > file_size:
        raise _truncated(file_size, position)
    if position < file_size:
        raise FormatError(f"has {file_size - position:,} trailing bytes that belong to no tensor")


def _truncated(size: int, expected: int) -> FormatError:
    return FormatError(f"is truncated: it has {size:,} bytes, and its header needs {expected:,}", COPY_AGAIN)


def name_problem(name: str) -> FormatError | None:
    if name and name != METADATA_KEY and is_valid_name(name):
        return None
    return FormatError(f"a tensor would be named {name!r}, which safetensors cannot hold", "leave it out with drop")


class HeaderEntry(NamedTuple):
    """A tensor's part of a header that is to be written, lacking only the offsets."""

    text: bytes
    dtype: str
    size: int

    @classmethod
    def of(cls, name: str, tensor: Tensor | Weight) -> HeaderEntry:
        shape = ",".join(map(str, tensor.shape))
        text = f',{_to_json(name)}:{{"dtype":"{tensor.dtype}","shape":[{shape}],"data_offsets":'
        return cls(text.encode(), tensor.dtype, tensor.size)


def data_order(dtype: str) -> int:
    """A sort key that puts the widest types first, which is all that aligns the tensors of a file."""
    return -DTYPE_BITS[dtype]


def encode_header(entries: Iterable[HeaderEntry], metadata: Mapping[str, str]) -> bytes:
    """All that precedes the data, which must follow in the order of the entries, stably sorted by `data_order`."""
    ordered = sorted(entries, key=lambda entry: data_order(entry.dtype))
    ends = accumulate(entry.size for entry in ordered)
    body = b"".join(
        b"%b[%d,%d]}" % (entry.text, end - entry.size, end) for entry, end in zip(ordered, ends, strict=True)
    )
    header = b'{"%b":%b%b}' % (METADATA_KEY.encode(), _to_json(metadata).encode(), body)
    header += b" " * (-len(header) % _ALIGNMENT)
    return len(header).to_bytes(_LENGTH_SIZE, "little") + header

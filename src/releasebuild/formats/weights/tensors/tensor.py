"""The description of a tensor. It holds no data, and survives a trip through JSON."""

from __future__ import annotations

from typing import Any, NamedTuple

MAX_DIMENSIONS = 32

DTYPE_BITS = {
    dtype: bits
    for bits, dtypes in {
        4: "F4",
        6: "F6_E2M3 F6_E3M2",
        8: "BOOL U8 I8 F8_E5M2 F8_E4M3 F8_E8M0 F8_E4M3FNUZ F8_E5M2FNUZ",
        16: "I16 U16 F16 BF16",
        32: "I32 U32 F32",
        64: "C64 F64 I64 U64",
    }.items()
    for dtype in dtypes.split()
}
"""The element types, as safetensors spells them."""


class Storage(NamedTuple):
    """A run of bytes in a file."""

    offset: int
    size: int
    deflated_size: int | None = None
    """How many bytes the file holds for it, if it is compressed."""
    crc: int | None = None


class StridedView(NamedTuple):
    """How to get the values of a tensor that is not stored as little-endian, row-major bytes."""

    item_size: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In items."""
    big_endian: bool = False
    conjugated: bool = False
    negated: bool = False


class Tensor(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    size: int
    """The bytes that its values take in row-major order."""
    storage: Storage
    start: int = 0
    """Where its first element lies in the storage, in bytes."""
    layout: StridedView | None = None

    @classmethod
    def from_json(cls, row: list[Any]) -> Tensor:
        dtype, shape, size, storage, start, layout = row
        if layout is not None:
            item_size, items, strides, *flags = layout
            layout = StridedView(item_size, tuple(items), tuple(strides), *flags)
        return cls(dtype, tuple(shape), size, Storage(*storage), start, layout)


def are_counts(values: Any) -> bool:
    """Whether a value from a file is a list or tuple of integers that a shape, a stride or an offset may hold."""
    return type(values) in (list, tuple) and all(type(value) is int and 0 <= value < 2**63 for value in values)


def is_valid_name(name: str) -> bool:
    """Whether UTF-8 can encode it. JSON escapes and pickles can both spell a lone surrogate."""
    return name.isascii() or not any("\ud800" <= character <= "\udfff" for character in name)

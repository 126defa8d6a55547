"""Put a strided, byte-swapped or lazily negated tensor in row-major order, one tile at a time.

Whole rows of a transposed tensor are scattered over all of its storage, so going row by row reads the storage again
and again. A tile is long in both the storage's order and the result's: each byte is read and written about once.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from releasebuild.formats.weights.tensors.storage import read_exactly
from releasebuild.formats.weights.tensors.tensor import StridedView, row_major_strides

TILE_SIZE = 4 << 20
_READ_COST = 4096
"""One more system call takes about as long as reading this many bytes more."""
_CACHE_LINE = 64

Runs = Iterator[tuple[int, memoryview]]


class _Reads(NamedTuple):
    """How to fetch a tile: one read of `span` bytes for each index of the `outer` axes."""

    outer: list[int]
    number: int
    span: int

    @property
    def cost(self) -> int:
        return self.number * (self.span + _READ_COST)


def gather(fd: int, offset: int, dtype: str, layout: StridedView) -> Iterator[Runs]:
    """For each tile of the tensor whose first element is at `offset`, yield its runs: (place in the result, bytes)."""
    item = layout.item_size
    axes = [(size, stride * item) for size, stride in zip(layout.shape, layout.strides, strict=True) if size != 1]
    shape, strides = zip(*(axes or [(1, item)]), strict=True)
    result_strides = row_major_strides(shape, item)
    tile = _choose_tile(shape, strides, item)
    for corner in itertools.product(*(range(0, size, step) for size, step in zip(shape, tile, strict=True))):
        extents = [min(step, size - first) for step, size, first in zip(tile, shape, corner, strict=True)]
        values = _read_tile(fd, offset + _dot(corner, strides), extents, strides, item)
        _resolve(values.reshape(-1), dtype, layout)
        yield _runs(values, shape, _dot(corner, result_strides), result_strides)


def _choose_tile(shape: Sequence[int], strides: Sequence[int], item: int) -> list[int]:
    """Grow a tile along the storage's innermost axes and the result's in turn, for as long as it stays small."""
    tile = [1] * len(shape)
    orders = [_innermost_first(strides), list(reversed(range(len(shape))))]
    while orders:
        order = orders.pop(0)
        axis = next((axis for axis in order if tile[axis] < shape[axis]), None)
        if axis is None:
            break
        grown = [*tile[:axis], min(2 * tile[axis], shape[axis]), *tile[axis + 1 :]]
        reads = _plan_reads(grown, strides, item)
        if max(math.prod(grown) * item, reads.number * reads.span, reads.cost // 8) <= TILE_SIZE:
            tile = grown
            orders.append(order)
    return tile


def _plan_reads(extents: Sequence[int], strides: Sequence[int], item: int) -> _Reads:
    """The cheapest way, from one read per element to one read that takes in every gap."""
    order = _innermost_first(strides)
    plans = [_Reads(order, math.prod(extents), item)]
    for axis in order:
        outer, number, span = plans[-1]
        plans.append(_Reads(outer[1:], number // extents[axis], span + (extents[axis] - 1) * strides[axis]))
    return min(plans, key=lambda plan: plan.cost)


def _read_tile(fd: int, offset: int, extents: Sequence[int], strides: Sequence[int], item: int) -> NDArray[Any]:
    reads = _plan_reads(extents, strides, item)
    # Rows that lie a power of two apart evict each other from the CPU's cache while they are transposed.
    step = pitch = reads.span + _CACHE_LINE
    buffer_strides = list(strides)
    for axis in reversed(reads.outer):
        buffer_strides[axis] = step
        step *= extents[axis]
    buffer = memoryview(bytearray(reads.number * pitch))
    offsets = _offsets(offset, [(extents[axis], strides[axis]) for axis in reads.outer])
    for place, position in zip(range(0, len(buffer), pitch), offsets, strict=True):
        buffer[place : place + reads.span] = read_exactly(fd, position, reads.span)
    values: NDArray[Any] = np.ndarray(extents, f"<u{item}", buffer, strides=buffer_strides)
    return values.copy()


def _resolve(values: NDArray[Any], dtype: str, layout: StridedView) -> None:
    """Apply the layout's flags in place. Floats are handled as bits, so a NaN keeps its payload."""
    parts = values.view("<u4") if dtype == "C64" else values
    if layout.big_endian:
        parts.byteswap(inplace=True)
    sign = parts.dtype.type(1 << (8 * parts.itemsize - 1))
    if layout.conjugated:
        parts[1::2] ^= sign
    if layout.negated and dtype.startswith(("I", "U")):
        np.negative(parts, out=parts)
    elif layout.negated:
        parts ^= sign


def _runs(values: NDArray[Any], shape: Sequence[int], position: int, strides: Sequence[int]) -> Runs:
    """Cut a tile into the pieces that are contiguous in the result."""
    last_partial = max((axis for axis, size in enumerate(shape) if values.shape[axis] < size), default=0)
    positions = _offsets(position, list(zip(values.shape, strides, strict=True))[:last_partial])
    data = values.reshape(-1).view("u1").data
    length = len(data) // len(positions)
    return ((start, data[index * length : (index + 1) * length]) for index, start in enumerate(positions))


def _offsets(first: int, axes: Sequence[tuple[int, int]]) -> list[int]:
    """The offset of every index of these (size, stride) axes, the last axis fastest."""
    offsets = [first]
    for size, stride in axes:
        offsets = [offset + index * stride for offset in offsets for index in range(size)]
    return offsets


def _innermost_first(strides: Sequence[int]) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: (strides[axis], -axis))


def _dot(index: Sequence[int], strides: Sequence[int]) -> int:
    return sum(position * stride for position, stride in zip(index, strides, strict=True))

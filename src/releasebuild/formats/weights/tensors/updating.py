"""Apply an adapter's update to a weight, a few rows at a time. The result has the same bits on every CPU."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.tensors.casting import NUMPY_DTYPES
from releasebuild.formats.weights.tensors.storage import rechunk
from releasebuild.formats.weights.tensors.tensor import Update, Weight

Read: TypeAlias = Callable[[Weight], Iterator[bytes]]
"""Yields a weight's bytes as they are stored."""
Array: TypeAlias = NDArray[Any]

BLOCK_ELEMENTS = 1 << 16
"""In float64, a block and its delta stay in the CPU's cache."""
_FLOAT64_BITS = 53


def updated(name: str, weight: Weight, update: Update, read: Read) -> Iterator[memoryview]:
    """The new values in float64, so that casting them is the only rounding that shows."""
    operands = [np.frombuffer(b"".join(read(each)), NUMPY_DTYPES[each.dtype]) for each in update.operands]
    if not all(np.isfinite(operand).all() for operand in operands):
        raise FormatError(f"holds NaN or infinity for {name}", "training may have diverged: take an earlier checkpoint")
    if update.kind == "lora":
        blocks = _with_lora(weight, update, read, *operands)
    elif update.kind == "rows":
        blocks = _with_rows(weight, update, read, *operands)
    else:
        blocks = (old + update.scale * operands[0][rows, None].astype("f8") for rows, old in _blocks(weight, read))
    return (block.data for block in blocks)


def _blocks(weight: Weight, read: Read) -> Iterator[tuple[slice, Array]]:
    """The stored values as a matrix, with all axes but the first flattened."""
    columns, dtype = math.prod(weight.shape[1:]), NUMPY_DTYPES[weight.pieces[0].tensor.dtype]
    count = max(BLOCK_ELEMENTS // columns, 1)
    for number, data in enumerate(rechunk(read(weight), count * columns * dtype.itemsize)):
        yield slice(number * count, (number + 1) * count), np.frombuffer(data, dtype).astype("f8").reshape(-1, columns)


def _with_rows(weight: Weight, update: Update, read: Read, values: Array) -> Iterator[Array]:
    numbers, values = np.array(update.rows), values.reshape(len(update.rows), -1)
    for rows, block in _blocks(weight, read):
        inside = (numbers >= rows.start) & (numbers < rows.stop)
        block[numbers[inside] - rows.start] = values[inside]
        yield block


def _with_lora(
    weight: Weight, update: Update, read: Read, a: Array, b: Array, magnitude: Array | None = None
) -> Iterator[Array]:
    rank = update.operands[0].shape[0]
    a, b = a.reshape(rank, -1), b.reshape(-1, rank)
    left, right = (a.T, b.T) if update.transposed else (b, a)
    right = _on_a_grid(right.T, rank).T

    def sums() -> Iterator[tuple[slice, Array]]:
        for rows, block in _blocks(weight, read):
            block += _on_a_grid(update.scale * left[rows].astype("f8"), rank) @ right
            yield rows, block

    if magnitude is None:
        yield from (block for _, block in sums())
    elif update.transposed:  # DoRA sets the length of each output, which here is a column
        factors = _factors(magnitude, sum(np.square(block).sum(axis=0) for _, block in sums()))
        yield from (block * factors for _, block in sums())
    else:
        for rows, block in sums():
            yield block * _factors(magnitude[rows], np.square(block).sum(axis=1))[:, None]


def _factors(magnitude: Array, squares: Any) -> Array:
    """An output whose weights are all zero stays so."""
    return np.asarray(magnitude.astype("f8") / np.sqrt(np.where(squares, squares, 1)))


def _on_a_grid(vectors: Array, rank: int) -> Array:
    """Round each vector to whole multiples of a power of two, to about the precision of float32.

    The dot product of two such vectors is exact in float64. So it does not depend on the order in which a BLAS
    kernel adds, or on whether the CPU fuses a multiplication with an addition.
    """
    bits = (_FLOAT64_BITS - (rank - 1).bit_length()) // 2
    vectors = vectors.astype("f8")
    _, exponents = np.frexp(np.abs(vectors).max(axis=1, keepdims=True))
    step = np.ldexp(1.0, exponents - bits)
    return np.asarray(np.rint(vectors / step) * step)

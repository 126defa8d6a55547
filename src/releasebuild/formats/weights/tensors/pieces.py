"""A tensor whose values may lie in several files, as training on many ranks leaves it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.tensors.tensor import DTYPE_BITS, Tensor


class Piece(NamedTuple):
    file: str
    tensor: Tensor
    corner: tuple[int, ...]
    """The index that its first element has in the whole."""

    @property
    def box(self) -> Box:
        return tuple((first, first + size) for first, size in zip(self.corner, self.tensor.shape, strict=True))


Box = tuple[tuple[int, int], ...]
"""Where something starts and ends along each axis."""


class Update(NamedTuple):
    """What an adapter does to a weight. It is computed as the weight is read."""

    kind: Literal["lora", "sum", "rows"]
    operands: tuple[Weight, ...]
    """A LoRA's A, B and perhaps DoRA's magnitudes; or what to add; or the values of the new rows."""
    scale: float = 1.0
    transposed: bool = False
    rows: tuple[int, ...] = ()


class Weight(NamedTuple):
    """It holds no data, and survives a trip through JSON. Equal weights are tied: they are the same stored values."""

    dtype: str
    """Pieces that hold other floats are cast to it as they are read."""
    shape: tuple[int, ...]
    pieces: tuple[Piece, ...]
    """In row-major order of their corners. Those with one box are replicas, which must be equal."""
    update: Update | None = None

    @classmethod
    def whole(cls, file: str, tensor: Tensor) -> Weight:
        return cls(tensor.dtype, tensor.shape, (Piece(file, tensor, (0,) * len(tensor.shape)),))

    @classmethod
    def from_json(cls, row: list[Any]) -> Weight:
        dtype, shape, pieces, update = row
        if update:
            kind, operands, scale, transposed, rows = update
            update = Update(kind, tuple(map(cls.from_json, operands)), scale, transposed, tuple(rows))
        pieces = tuple(Piece(file, Tensor.from_json(tensor), tuple(at)) for file, tensor, at in pieces)
        return cls(dtype, tuple(shape), pieces, update)

    @property
    def files(self) -> list[str]:
        """All that its values come from."""
        weights = (self, *(self.update.operands if self.update else ()))
        return list({piece.file: None for weight in weights for piece in weight.pieces})

    @property
    def size(self) -> int:
        return math.prod(self.shape) * DTYPE_BITS[self.dtype] // 8

    @property
    def frame(self) -> tuple[int, ...]:
        """The shape that the pieces tile. Those of one dimension are runs of the flattened tensor."""
        return (math.prod(self.shape),) if self.pieces and len(self.pieces[0].corner) == 1 else self.shape


def join(dtype: str, shape: Sequence[int], pieces: Iterable[Piece]) -> Weight:
    """Check that the pieces cover every element once, replicas aside. An error's text follows the tensor's name."""
    filled = sorted((piece for piece in pieces if piece.tensor.size), key=lambda piece: piece.corner)
    weight = Weight(dtype, tuple(shape), tuple(filled))
    frame = weight.frame
    for piece in filled:
        if not len(piece.corner) == len(piece.tensor.shape) == len(frame) or any(
            first < 0 or end > size for (first, end), size in zip(piece.box, frame, strict=True)
        ):
            raise FormatError(
                f"has the shape {list(shape)}, which its piece in {piece.file} does not fit: "
                f"{list(piece.tensor.shape)} at {list(piece.corner)}"
            )
        if piece.tensor.dtype != filled[0].tensor.dtype:
            raise FormatError(
                f"is {filled[0].tensor.dtype} in {filled[0].file}, but {piece.tensor.dtype} in {piece.file}"
            )
    boxes = {piece.box: piece.file for piece in filled}
    if len(boxes) > 1 and DTYPE_BITS[dtype] < 8:
        raise FormatError(f"is in pieces, and the elements of {dtype} are too narrow to be joined")
    if weight.size:
        _check_tiling(list(boxes.items()), frame, ())
    return weight


def _check_tiling(boxes: Sequence[tuple[Box, str]], frame: Sequence[int], index: tuple[int, ...]) -> None:
    """Slice along the next axis wherever a box starts or ends: each slab must be tiled by the boxes that span it."""
    axis = len(index)
    if not boxes:
        raise FormatError(f"has no piece for its element {[*index] + [0] * (len(frame) - axis)}")
    if axis == len(frame):
        if len(boxes) > 1:
            raise FormatError(f"has pieces in {boxes[0][1]} and {boxes[1][1]} that overlap at {list(index)}")
        return
    starting = defaultdict(list)
    for entry in boxes:
        starting[entry[0][axis][0]].append(entry)
    spanning: list[tuple[Box, str]] = []
    for first, _ in pairwise(sorted({0, frame[axis], *(edge for box, _ in boxes for edge in box[axis])})):
        spanning = [entry for entry in spanning if entry[0][axis][1] > first] + starting[first]
        _check_tiling(spanning, frame, (*index, first))

"""Where the values of a tensor lie, in one file or in pieces. No description holds data, and each survives JSON."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from releasebuild.formats.errors import FormatError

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

Box = tuple[tuple[int, int], ...]
"""Where something starts and ends along each axis."""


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
    def without_storage(cls, dtype: str, shape: tuple[int, ...]) -> Tensor:
        return cls(dtype, shape, math.prod(shape) * DTYPE_BITS[dtype] // 8, Storage(0, 0))

    @classmethod
    def from_json(cls, row: list[Any]) -> Tensor:
        dtype, shape, size, storage, start, layout = row
        if layout is not None:
            item_size, items, strides, *flags = layout
            layout = StridedView(item_size, tuple(items), tuple(strides), *flags)
        return cls(dtype, tuple(shape), size, Storage(*storage), start, layout)


def row_major_strides(shape: Sequence[int], item: int) -> list[int]:
    return [item * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def are_counts(values: Any) -> bool:
    """Whether a value from a file is a list or tuple of integers that a shape, a stride or an offset may hold."""
    return type(values) in (list, tuple) and all(type(value) is int and 0 <= value < 2**63 for value in values)


def is_valid_name(name: str) -> bool:
    """Whether UTF-8 can encode it. JSON escapes and pickles can both spell a lone surrogate."""
    return name.isascii() or not any("\ud800" <= character <= "\udfff" for character in name)


class Piece(NamedTuple):
    file: str
    tensor: Tensor
    corner: tuple[int, ...]
    """The index that its first element has in the whole."""

    @property
    def box(self) -> Box:
        return tuple((first, first + size) for first, size in zip(self.corner, self.tensor.shape, strict=True))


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


class PieceError(FormatError):
    """Only the reader knows in which of a weight's files the fault lies."""

    def __init__(self, message: str, hint: str | None, file: str) -> None:
        super().__init__(message, hint)
        self.file = file


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Name the file, unless the error names one already."""
    try:
        yield
    except PieceError:
        raise
    except FormatError as error:
        raise PieceError(str(error), error.hint, name) from None


def join(dtype: str, shape: Sequence[int], pieces: Iterable[Piece]) -> Weight:
    """Check that the pieces cover every element once, replicas aside. An error's text follows the tensor's name."""
    filled = sorted((piece for piece in pieces if piece.tensor.size), key=lambda piece: piece.corner)
    weight = Weight(dtype, tuple(shape), tuple(filled))
    frame = weight.frame
    for piece in filled:
        fits = len(piece.corner) == len(piece.tensor.shape) == len(frame)
        if not fits or any(first < 0 or end > size for (first, end), size in zip(piece.box, frame, strict=True)):
            place = f"{list(piece.tensor.shape)} at {list(piece.corner)}"
            raise FormatError(f"has the shape {list(shape)}, which its piece in {piece.file} does not fit: {place}")
        if piece.tensor.dtype != (usual := filled[0].tensor.dtype):
            raise FormatError(f"is {usual} in {filled[0].file}, but {piece.tensor.dtype} in {piece.file}")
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

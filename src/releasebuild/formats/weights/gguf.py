"""The header of a GGUF file, read and checked. No tensor data is read."""

import math
import os
import re
import struct
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

from releasebuild.formats.errors import COPY_AGAIN, FormatError, LimitError
from releasebuild.formats.impostors import HEAD_SIZE, reject_placeholder_file
from releasebuild.formats.weights.tensors.tensor import MAX_DIMENSIONS

MAGIC = b"GGUF"
MAX_ENTRIES = 200_000
"""Of keys, and of tensors."""
MAX_STRINGS = 5_000_000
"""In all arrays together. The largest vocabularies have a fifth of that, with their merges."""
MAX_TEXT_SIZE = 100_000_000
"""Of all keys, names and single strings together."""

_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_PART = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5})(\.gguf)", re.IGNORECASE | re.DOTALL)


class BlockType(NamedTuple):
    """So many values are stored in so many bytes. `scales` are the offsets of a block's factors."""

    name: str
    values: int
    size: int
    scales: tuple[int, ...] = ()
    scale_dtype: str = "F16"


BLOCK_TYPES = {
    0: BlockType("F32", 1, 4),
    1: BlockType("F16", 1, 2),
    2: BlockType("Q4_0", 32, 18, (0,)),
    3: BlockType("Q4_1", 32, 20, (0, 2)),
    6: BlockType("Q5_0", 32, 22, (0,)),
    7: BlockType("Q5_1", 32, 24, (0, 2)),
    8: BlockType("Q8_0", 32, 34, (0,)),
    10: BlockType("Q2_K", 256, 84, (80, 82)),
    11: BlockType("Q3_K", 256, 110, (108,)),
    12: BlockType("Q4_K", 256, 144, (0, 2)),
    13: BlockType("Q5_K", 256, 176, (0, 2)),
    14: BlockType("Q6_K", 256, 210, (208,)),
    16: BlockType("IQ2_XXS", 256, 66, (0,)),
    17: BlockType("IQ2_XS", 256, 74, (0,)),
    18: BlockType("IQ3_XXS", 256, 98, (0,)),
    19: BlockType("IQ1_S", 256, 50, (0,)),
    20: BlockType("IQ4_NL", 32, 18, (0,)),
    21: BlockType("IQ3_S", 256, 110, (0,)),
    22: BlockType("IQ2_S", 256, 82, (0,)),
    23: BlockType("IQ4_XS", 256, 136, (0,)),
    24: BlockType("I8", 1, 1),
    25: BlockType("I16", 1, 2),
    26: BlockType("I32", 1, 4),
    27: BlockType("I64", 1, 8),
    28: BlockType("F64", 1, 8),
    29: BlockType("IQ1_M", 256, 56),
    30: BlockType("BF16", 1, 2),
    34: BlockType("TQ1_0", 256, 54, (52,)),
    35: BlockType("TQ2_0", 256, 66, (64,)),
    39: BlockType("MXFP4", 32, 17, (0,), "F8_E8M0"),
    40: BlockType("NVFP4", 64, 36),
    41: BlockType("Q1_0", 128, 18, (0,)),
}
"""ggml's types by number, except those that exist only in memory."""


class GgufArray(NamedTuple):
    """An array among the metadata. Its items are not kept."""

    length: int


class GgufTensor(NamedTuple):
    dtype: str
    """Such as `Q4_K`, or `type 137` for one that is newer than this reader."""
    shape: tuple[int, ...]
    """In torch's order, which is the reverse of the file's."""
    offset: int
    """From the start of the file."""
    size: int | None
    """In bytes, if the type is known."""


class GgufHeader(NamedTuple):
    metadata: dict[str, Any]
    """Numbers, booleans, strings and `GgufArray`s."""
    tensors: dict[str, GgufTensor]
    big_endian: bool


def read_gguf(file: BinaryIO) -> GgufHeader:
    """Read the header, and check that every tensor has its own bytes inside the file."""
    reader = _HeaderReader(file)
    tensor_count, key_count = reader.count("tensors", MAX_ENTRIES), reader.count("keys", MAX_ENTRIES)
    metadata = _unique([(reader.text(), reader.value()) for _ in range(key_count)], "key")
    tensors = _unique([reader.tensor() for _ in range(tensor_count)], "tensor")
    alignment = metadata.get("general.alignment", 32)
    if type(alignment) is not int or alignment <= 0 or alignment.bit_count() != 1:
        raise FormatError(f"its general.alignment is {alignment!r:.40}, which is not a power of 2")
    start = file.tell() + -file.tell() % alignment
    previous, end = None, 0
    for name, tensor in sorted(tensors.items(), key=lambda pair: (pair[1].offset, pair[1].size or 0)):
        if tensor.offset % alignment:
            raise FormatError(f"the data of tensor {name!r:.80} do not start at a multiple of {alignment} bytes")
        if tensor.offset < end:
            raise FormatError(f"the data of tensors {previous!r:.80} and {name!r:.80} overlap")
        previous, end = name, tensor.offset + (1 if tensor.size is None else tensor.size)
    if tensors and start + end > reader.size:
        raise FormatError(
            f"is truncated: it has {reader.size:,} bytes, and its tensors need {start + end:,}", COPY_AGAIN
        )
    placed = {name: tensor._replace(offset=start + tensor.offset) for name, tensor in tensors.items()}
    return GgufHeader(metadata, placed, reader.order == ">")


def part_names(name: str, metadata: Mapping[str, Any]) -> list[str]:
    """The names of all files of this file's model, in order. llama.cpp finds the parts of a split model by name."""
    number, count = metadata.get("split.no", 0), metadata.get("split.count", 1)
    if type(number) is not int or type(count) is not int:
        raise FormatError("its split.no or split.count is not a whole number")
    if count <= 1:
        return [name]
    if not (match := _PART.fullmatch(name)) or (int(match[2]), int(match[3])) != (number + 1, count):
        hint = f"llama.cpp needs a name that ends in -{number + 1:05}-of-{count:05}.gguf"
        raise FormatError(f"is part {number + 1} of {count} of a split model, but its name does not say so", hint)
    return [f"{match[1]}-{each:05}-of-{match[3]}{match[4]}" for each in range(1, count + 1)]


def _unique(pairs: list[tuple[str, Any]], noun: str) -> dict[str, Any]:
    found = {}
    for name, value in pairs:
        if name in found:
            raise FormatError(f"has the {noun} {name!r:.80} twice")
        found[name] = value
    return found


class _HeaderReader:
    """Checks each length against the file's size before it reads, so a wrong one costs no memory."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.size = file, file.seek(0, os.SEEK_END)
        self._strings = self._text_size = 0
        file.seek(0)
        reject_placeholder_file(head := file.read(HEAD_SIZE))
        if not MAGIC.startswith(head[:4]):
            raise FormatError("is not a GGUF file: it does not start with GGUF")
        self.order = ">" if head[4:6] == b"\0\0" else "<"
        file.seek(4)
        if (version := self.number("I")) not in (2, 3):
            raise LimitError(f"is GGUF version {version}, and only versions 2 and 3 can be read", "convert it again")

    def _require(self, size: int) -> int:
        if self.file.tell() + size > self.size:
            raise FormatError(
                f"is truncated or damaged: its header goes past the end, at byte {self.size:,}", COPY_AGAIN
            )
        return size

    def number(self, code: str) -> Any:
        return struct.unpack(self.order + code, self.file.read(self._require(struct.calcsize(code))))[0]

    def count(self, what: str, limit: int) -> int:
        """Of things that each start with a length of 8 bytes."""
        count: int = self.number("Q")
        self._require(8 * count)
        if count > limit:
            raise LimitError(f"has more {what} than the limit of {limit:,}")
        return count

    def text(self) -> str:
        self._text_size += (size := self._require(self.number("Q")))
        if self._text_size > MAX_TEXT_SIZE:
            raise LimitError(f"has more text in its header than the limit of {MAX_TEXT_SIZE:,} bytes")
        return self.file.read(size).decode(errors="replace")

    def value(self) -> Any:
        if (kind := self.number("I")) == _STRING:
            return self.text()
        if kind != _ARRAY:
            return self.number(self._code(kind))
        if (kind := self.number("I")) == _STRING:
            return GgufArray(self._skip_strings())
        length = self.number("Q")
        self.file.seek(self._require(length * struct.calcsize(self._code(kind))), os.SEEK_CUR)
        return GgufArray(length)

    def _code(self, kind: int) -> str:
        if kind not in _NUMBERS:
            raise FormatError(f"is damaged: a value has the type {kind}, which llama.cpp cannot read", COPY_AGAIN)
        return _NUMBERS[kind]

    def _skip_strings(self) -> int:
        self._strings += (count := self.count("strings in its arrays", MAX_STRINGS))
        if self._strings > MAX_STRINGS:
            raise LimitError(f"has more strings in its arrays than the limit of {MAX_STRINGS:,}")
        length, position = struct.Struct(f"{self.order}Q"), self.file.tell()
        for _ in range(count):
            if position + 8 > self.size:
                position += 8
                break
            self.file.seek(position)
            position += 8 + length.unpack(self.file.read(8))[0]
        self.file.seek(self._require(position - self.file.tell()), os.SEEK_CUR)
        return count

    def tensor(self) -> tuple[str, GgufTensor]:
        name = self.text()
        if (rank := self.number("I")) > MAX_DIMENSIONS:
            raise FormatError(f"tensor {name!r:.80} exceeds the limit of {MAX_DIMENSIONS} dimensions")
        shape = tuple(reversed([self.number("Q") for _ in range(rank)]))
        kind, offset = self.number("I"), self.number("Q")
        if not (block := BLOCK_TYPES.get(kind)):
            return name, GgufTensor(f"type {kind}", shape, offset, None)
        if (shape or (1,))[-1] % block.values:
            raise FormatError(f"the rows of tensor {name!r:.80} do not fill whole blocks of {block.name}")
        return name, GgufTensor(block.name, shape, offset, math.prod(shape) // block.values * block.size)

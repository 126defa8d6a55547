"""Which other files an ONNX model keeps its weights in.

This walks the protobuf's fields and seeks over the weights, since the `onnx` package would load them all.
"""

from __future__ import annotations

import math
import os
import posixpath
from collections.abc import Iterator
from typing import BinaryIO

from releasebuild.formats.errors import COPY_AGAIN, FormatError, LimitError
from releasebuild.formats.impostors import HEAD_SIZE, reject_placeholder_file
from releasebuild.formats.weights.tensors.tensor import MAX_DIMENSIONS

MAX_FIELDS = 5_000_000
MAX_DEPTH = 100
MAX_TEXT_SIZE = 4096

_WAYS_TO_TENSORS = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
"""For each message of `onnx.proto`, the numbers of its fields that can lead to a tensor."""
_IR_VERSION, _GRAPH, _OPSET = 1, 7, 8
_DIMS, _DATA_TYPE, _STRING_DATA, _EXTERNAL_DATA, _DATA_LOCATION = 1, 2, 6, 13, 14
_PLAIN_LISTS = (7, 8, 9)
"""An attribute's floats, integers or strings. A forest of trees has millions."""
_ITEM_SIZES = {1: 4, 2: 1, 3: 1, 4: 2, 5: 2, 6: 4, 7: 8, 9: 1, 10: 2, 11: 8, 12: 4, 13: 8, 16: 2}


def external_data(file: BinaryIO) -> dict[str, int]:
    """The least size in bytes of each file that the model needs, by its path from the model's folder."""
    reject_placeholder_file(file.read(HEAD_SIZE))
    reader = _ProtobufReader(file)
    whole = range(file.seek(0, os.SEEK_END))
    top = dict(reader.fields(whole))
    # The operator sets follow the graph, so a file that ends right after it lacks them.
    if not isinstance(top.get(_GRAPH), range) or (_OPSET not in top and top.get(_IR_VERSION) not in (1, 2)):
        raise FormatError("is truncated, or is not an ONNX model: it lacks a graph or its operator sets", COPY_AGAIN)
    needed: dict[str, int] = {}
    for tensor in reader.tensors("model", whole):
        if place := _external_place(reader, tensor):
            needed[place[0]] = max(needed.get(place[0], 0), place[1])
    return needed


def _external_place(reader: _ProtobufReader, tensor: range) -> tuple[str, int] | None:
    """The file that holds a tensor's data, and where they end in it."""
    dims: list[int] = []
    numbers, entries = {}, {}
    for number, value in reader.fields(tensor):
        if number == _STRING_DATA:
            return None
        if isinstance(value, int):
            numbers[number] = value
            if number == _DIMS and len(dims) < MAX_DIMENSIONS:
                dims.append(value)
        elif number == _EXTERNAL_DATA:
            pair = dict(reader.fields(value))
            entries[reader.text(pair.get(1))] = reader.text(pair.get(2))
    if numbers.get(_DATA_LOCATION) != 1:
        return None
    path = posixpath.normpath(entries.get("location", ""))
    if path.partition("/")[0] in ("", ".", ".."):
        raise FormatError(f"names the external data {path!r:.200}, which is not a file in its folder")
    size = math.prod(dims) * _ITEM_SIZES.get(numbers.get(_DATA_TYPE, 0), 0)
    texts = entries.get("offset", "0"), entries.get("length", "0")
    if not all(text.isascii() and text.isdigit() and len(text) < 20 for text in texts):
        raise FormatError(f"has no valid offset and length for its external data in {path!r:.200}")
    return path, int(texts[0]) + (int(texts[1]) or size)


class _ProtobufReader:
    """A message, like any value with a length, is the `range` of its bytes in the file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._fields = file, 0

    def tensors(self, kind: str, message: range, depth: int = 0) -> Iterator[range]:
        if depth > MAX_DEPTH:
            raise LimitError(f"is nested deeper than the limit of {MAX_DEPTH} levels")
        for number, value in self.fields(message):
            if kind == "attribute" and number in _PLAIN_LISTS:
                return
            if isinstance(value, range) and (inner := _WAYS_TO_TENSORS[kind].get(number)):
                yield from [value] if inner == "tensor" else self.tensors(inner, value, depth + 1)

    def fields(self, message: range) -> Iterator[tuple[int, int | range]]:
        position = message.start
        while position < message.stop:
            self._fields += 1
            if self._fields > MAX_FIELDS:
                raise LimitError(f"has more fields than the limit of {MAX_FIELDS:,}")
            self._file.seek(position)
            number, wire_type = divmod(self._varint(), 8)
            if not number or wire_type not in (0, 1, 2, 5):
                raise FormatError(f"is damaged, or is not an ONNX model: byte {position:,} starts no field", COPY_AGAIN)
            value = self._varint() if wire_type in (0, 2) else 8 if wire_type == 1 else 4
            start = self._file.tell()
            if (position := start + (value if wire_type else 0)) > message.stop:
                problem = f"a field needs {position:,} bytes, and only {message.stop:,} are there"
                raise FormatError(f"is truncated or damaged: {problem}", COPY_AGAIN)
            yield number, range(start, position) if wire_type else value

    def text(self, value: int | range | None) -> str:
        if not isinstance(value, range):
            return ""
        if len(value) > MAX_TEXT_SIZE:
            raise LimitError(f"has a path of external data that exceeds the limit of {MAX_TEXT_SIZE:,} bytes")
        self._file.seek(value.start)
        return self._file.read(len(value)).decode(errors="replace")

    def _varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            if not (byte := self._file.read(1)):
                break
            value |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                return value
        raise FormatError(f"is truncated or damaged: the number at byte {self._file.tell():,} has no end", COPY_AGAIN)

"""Look for NaN, infinity and tensors of zeros, on every core however few files they are in."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypedDict

import numpy as np

import releasebuild.api as rb
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.gguf import BLOCK_TYPES
from releasebuild.formats.weights.tensors.finite import CAN_BE_NONFINITE, find_nonfinite
from releasebuild.formats.weights.tensors.storage import CHUNK_SIZE, read_exactly
from releasebuild.formats.weights.tensors.tensor import DTYPE_BITS

BATCH_SIZE = 256 << 20
"""About how many bytes one task scans."""
ZERO = "zero"

_WORSE = (ZERO, "", "infinity", "NaN")
"""A tensor is the last of these that any of its pieces is. Ordinary values have no word."""
_BLOCKS = {block.name: block for block in BLOCK_TYPES.values() if block.scales}

Extent = tuple[str, str, int, int]
"""A tensor's name and dtype, and the offset and size of its bytes."""


class _Batch(TypedDict):
    file: rb.InputFile
    pieces: str
    """Extents, as JSON text."""


def scan(ctx: rb.Context, tensors: Mapping[rb.InputFile, Iterable[Extent]]) -> dict[rb.InputFile, dict[str, str]]:
    """For each file, the tensors that hold `"NaN"` or `"infinity"`, or nothing but `ZERO`."""
    batches = [batch for file, extents in tensors.items() for batch in _batches(file, extents)]
    ctx.progress(total=sum(file.size for file in tensors))
    found: dict[rb.InputFile, dict[str, str]] = {file: {} for file in tensors}
    for batch, kinds in zip(batches, ctx.map(_scan_batch, batches), strict=True):
        held = found[batch["file"]]
        for name, *_ in json.loads(batch["pieces"]):
            held[name] = max(held.get(name, ZERO), kinds.get(name, ""), key=_WORSE.index)
    return {file: {name: kind for name, kind in held.items() if kind} for file, held in found.items()}


def _batches(file: rb.InputFile, extents: Iterable[Extent]) -> list[_Batch]:
    groups: defaultdict[int, list[Extent]] = defaultdict(list)
    for name, dtype, start, size in extents:
        if dtype in CAN_BE_NONFINITE or dtype in _BLOCKS:
            for offset, length in _split(start, size, dtype, BATCH_SIZE):
                groups[offset // BATCH_SIZE].append((name, dtype, offset, length))
    return [_Batch(file=file, pieces=json.dumps(pieces)) for pieces in groups.values()]


def _split(start: int, size: int, dtype: str, most: int) -> Iterable[tuple[int, int]]:
    """The offsets and sizes of pieces that hold whole values, or whole blocks."""
    step = most - most % _BLOCKS[dtype].size if dtype in _BLOCKS else most
    return ((start + done, min(step, size - done)) for done in range(0, size, step))


def _scan_batch(task: rb.Task, batch: _Batch) -> dict[str, str]:
    kinds = {}
    with rb.blame(batch["file"], FormatError), batch["file"].open() as stream:
        for name, dtype, start, size in json.loads(batch["pieces"]):
            kind = ZERO
            for offset, length in _split(start, size, dtype, CHUNK_SIZE):
                kind = max(kind, _kind(read_exactly(stream.fileno(), offset, length), dtype), key=_WORSE.index)
                task.progress(length)
            if kind:
                kinds[name] = kind
    return kinds


def _kind(chunk: bytes, dtype: str) -> str:
    # Quantised values are integers. Only their scales can be NaN.
    if block := _BLOCKS.get(dtype):
        dtype, width = block.scale_dtype, DTYPE_BITS[block.scale_dtype] // 8
        chunk = (
            np.frombuffer(chunk, f"<u{width}")
            .reshape(-1, block.size // width)[:, [at // width for at in block.scales]]
            .tobytes()
        )
    # The sign is shifted out, since weights that were multiplied by zero keep theirs.
    may_be_zero = not any(chunk[:64].translate(None, b"\0\x80"))
    is_zero = may_be_zero and not (np.frombuffer(chunk, f"<u{DTYPE_BITS[dtype] // 8}") << 1).any()
    return find_nonfinite(chunk, dtype) or (ZERO if is_zero else "")

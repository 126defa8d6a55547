"""Look for NaN, infinity and tensors of zeros, on every core however few files they are in."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import releasebuild.api as rb
from releasebuild.checks.model.equality import Shards
from releasebuild.checks.model.reading.tensor_table import fold, unfold
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.gguf import BLOCK_TYPES, read_gguf
from releasebuild.formats.weights.safetensors import read_header
from releasebuild.formats.weights.tensors.finite import CAN_BE_NONFINITE, find_nonfinite
from releasebuild.formats.weights.tensors.storage import CHUNK_SIZE, read_exactly
from releasebuild.formats.weights.tensors.tensor import DTYPE_BITS

BATCH_SIZE = 256 << 20
"""About how many bytes one task scans."""
ZERO = "zero"

_WORSE = (ZERO, "", "infinity", "NaN")
"""A tensor is the last of these that any of its pieces is. Ordinary values have no word."""
_BLOCKS = {block.name: block for block in BLOCK_TYPES.values() if block.scales}


def learn_values(ctx: rb.Context, checkpoints: Sequence[Shards]) -> list[dict[str, str]]:
    """For each checkpoint, the tensors that hold `"NaN"` or `"infinity"`, or nothing but `ZERO`."""
    return list(map(unfold, ctx.learn("values", checkpoints, partial(_scan, ctx))))


def _scan(ctx: rb.Context, checkpoints: Sequence[Shards]) -> Iterator[list[Any]]:
    found: dict[rb.InputFile, dict[str, str]] = {file: {} for shards in checkpoints for file in shards}
    batches = [(file, pieces) for file in found for pieces in _batches(file)]
    ctx.progress(total=sum(file.size for file in found))
    results = ctx.map(_scan_batch, [{"file": file, "pieces": json.dumps(pieces)} for file, pieces in batches])
    for (file, pieces), kinds in zip(batches, results, strict=True):
        for name, *_ in pieces:
            found[file][name] = max(found[file].get(name, ZERO), kinds.get(name, ""), key=_WORSE.index)
    for shards in checkpoints:
        yield fold({name: kind for file in shards for name, kind in found[file].items() if kind})


def _batches(file: rb.InputFile) -> Iterable[list[tuple[str, str, int, int]]]:
    """Pieces of tensors, each with its name and dtype, and the offset and size of its bytes."""
    with rb.blame(file, FormatError), file.open() as stream:
        if file.name.lower().endswith(".gguf"):
            extents = [(name, t.dtype, t.offset, t.size or 0) for name, t in read_gguf(stream).tensors.items()]
        else:
            extents = [(name, t.dtype, t.storage.offset, t.size) for name, t in read_header(stream).tensors.items()]
    batches = defaultdict(list)
    for name, dtype, start, size in extents:
        if dtype in CAN_BE_NONFINITE or dtype in _BLOCKS:
            for offset, length in _split(start, size, dtype, BATCH_SIZE):
                batches[offset // BATCH_SIZE].append((name, dtype, offset, length))
    return batches.values()


def _split(start: int, size: int, dtype: str, most: int) -> Iterable[tuple[int, int]]:
    """The offsets and sizes of pieces that hold whole values, or whole blocks."""
    step = most - most % _BLOCKS[dtype].size if dtype in _BLOCKS else most
    return ((start + done, min(step, size - done)) for done in range(0, size, step))


def _scan_batch(task: rb.Task, batch: Mapping[str, Any]) -> dict[str, str]:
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
        blocks = np.frombuffer(chunk, f"<u{width}").reshape(-1, block.size // width)
        chunk = blocks[:, [at // width for at in block.scales]].tobytes()
    # The sign is shifted out, since weights that were multiplied by zero keep theirs.
    may_be_zero = not any(chunk[:64].translate(None, b"\0\x80"))
    is_zero = may_be_zero and not (np.frombuffer(chunk, f"<u{DTYPE_BITS[dtype] // 8}") << 1).any()
    return find_nonfinite(chunk, dtype) or (ZERO if is_zero else "")

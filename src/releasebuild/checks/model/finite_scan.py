"""Look for NaN, infinity and tensors of zeros, on every core however few files they are in."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import TypedDict

import numpy as np

import releasebuild.api as rb
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.tensors.finite import CAN_BE_NONFINITE, find_nonfinite
from releasebuild.formats.weights.tensors.storage import read_range
from releasebuild.formats.weights.tensors.tensor import DTYPE_BITS, Tensor

BATCH_SIZE = 256 << 20
"""About how many bytes one task scans. A multiple of every element's size."""
ZERO = "zero"
_WORSE = (ZERO, "", "infinity", "NaN")
"""A tensor is what the last of these is among its pieces. Ordinary values have no word."""


class _Batch(TypedDict):
    file: rb.InputFile
    pieces: str
    """Rows of tensor name, dtype, offset and size, as JSON text."""


def scan(ctx: rb.Context, headers: Mapping[rb.InputFile, Mapping[str, Tensor]]) -> dict[rb.InputFile, dict[str, str]]:
    """For each file, the tensors that hold `"NaN"` or `"infinity"`, or nothing but `ZERO`."""
    batches = [batch for file, tensors in headers.items() for batch in _batches(file, tensors)]
    ctx.progress(total=sum(file.size for file in headers))
    found: dict[rb.InputFile, dict[str, str]] = {file: {} for file in headers}
    for batch, kinds in zip(batches, ctx.map(_scan_batch, batches), strict=True):
        held = found[batch["file"]]
        for name, *_ in json.loads(batch["pieces"]):
            held[name] = max(held.get(name, ZERO), kinds.get(name, ""), key=_WORSE.index)
    return {file: {name: kind for name, kind in held.items() if kind} for file, held in found.items()}


def _batches(file: rb.InputFile, tensors: Mapping[str, Tensor]) -> list[_Batch]:
    groups: defaultdict[int, list[tuple[str, str, int, int]]] = defaultdict(list)
    for name, tensor in tensors.items():
        if tensor.dtype in CAN_BE_NONFINITE:
            end = tensor.storage.offset + tensor.size
            for offset in range(tensor.storage.offset, end, BATCH_SIZE):
                groups[offset // BATCH_SIZE].append((name, tensor.dtype, offset, min(BATCH_SIZE, end - offset)))
    return [_Batch(file=file, pieces=json.dumps(pieces)) for pieces in groups.values()]


def _scan_batch(task: rb.Task, batch: _Batch) -> dict[str, str]:
    kinds: dict[str, str] = {}
    with rb.blame(batch["file"], FormatError), batch["file"].open() as stream:
        for name, dtype, offset, size in json.loads(batch["pieces"]):
            is_zero = True
            for chunk in read_range(stream.fileno(), offset, size):
                is_zero = is_zero and _is_zero(chunk, dtype)
                if name not in kinds and (kind := find_nonfinite(chunk, dtype)):
                    kinds[name] = kind
                task.progress(len(chunk))
            if is_zero:
                kinds.setdefault(name, ZERO)
    return kinds


def _is_zero(chunk: bytes, dtype: str) -> bool:
    """The sign is shifted out, since weights that were multiplied by zero keep theirs."""
    return (
        not any(chunk[:64].translate(None, b"\0\x80"))
        and not (np.frombuffer(chunk, f"<u{DTYPE_BITS[dtype] // 8}") << 1).any()
    )

"""Look for NaN, infinity and tensors of zeros, on every core however few files they are in."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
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


class _Batch(TypedDict):
    file: rb.InputFile
    pieces: str
    """Rows of tensor name, dtype, offset and size, as JSON text."""


def scan(
    ctx: rb.Context, tensors: Iterable[tuple[rb.InputFile, dict[str, Tensor]]]
) -> dict[rb.InputFile, dict[str, str]]:
    """For each file, the tensors that hold `"NaN"` or `"infinity"`, or nothing but `ZERO`."""
    batches = [(batch, size) for file, held in tensors for batch, size in _batches(file, held)]
    ctx.progress(total=sum(size for _, size in batches))
    found: defaultdict[rb.InputFile, dict[str, str]] = defaultdict(dict)
    not_zero: set[tuple[rb.InputFile, str]] = set()
    for (batch, _), kinds in zip(batches, ctx.map(_scan_batch, [batch for batch, _ in batches]), strict=True):
        held = found[batch["file"]]
        for name, *_ in json.loads(batch["pieces"]):
            if (kind := kinds.get(name)) != ZERO:
                not_zero.add((batch["file"], name))
            if kind and held.get(name, ZERO) == ZERO:
                held[name] = kind
    return {
        file: {name: kind for name, kind in held.items() if kind != ZERO or (file, name) not in not_zero}
        for file, held in found.items()
    }


def _batches(file: rb.InputFile, tensors: dict[str, Tensor]) -> Iterator[tuple[_Batch, int]]:
    groups: defaultdict[int, list[tuple[str, str, int, int]]] = defaultdict(list)
    for name, tensor in tensors.items():
        if tensor.dtype in CAN_BE_NONFINITE:
            end = tensor.storage.offset + tensor.size
            for offset in range(tensor.storage.offset, end, BATCH_SIZE):
                groups[offset // BATCH_SIZE].append((name, tensor.dtype, offset, min(BATCH_SIZE, end - offset)))
    for pieces in groups.values():
        yield _Batch(file=file, pieces=json.dumps(pieces)), sum(size for *_, size in pieces)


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

"""What the files of weights hold. All of it goes through `ctx.learn`, so a later run does not need the files.

No question here depends on a config. So a changed config is judged by the answers that the lock has.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypedDict

import releasebuild.api as rb
from releasebuild.checkpoints.discovery import Files, Source
from releasebuild.checks.model import finite_scan
from releasebuild.checks.model.reading.tensor_table import fold, unfold
from releasebuild.conventions.architectures.layers import TensorType
from releasebuild.conventions.tensor_names import PLAIN_FLOATS
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.distributed.hf_slices import is_rank_slice
from releasebuild.formats.weights.gguf import read_gguf
from releasebuild.formats.weights.index import read_index
from releasebuild.formats.weights.safetensors import read_header
from releasebuild.formats.weights.tensors.casting import cast
from releasebuild.formats.weights.tensors.storage import read_exactly
from releasebuild.formats.weights.tensors.tensor import DTYPE_BITS, Tensor

_SAMPLE_SIZE = 256
_CHUNK_VALUES = 1 << 18


class CheckpointFiles(TypedDict):
    shards: Files
    index: rb.InputFile | None


def files_of(source: Source) -> CheckpointFiles:
    return {"shards": source.shards, "index": source.file if source.index and not source.problem else None}


def read_headers(files: CheckpointFiles) -> dict[str, Any]:
    """`damage` has rows of a shard's name, or None for the index, a message and a hint."""
    headers, damage = {}, list[tuple[str | None, str, str | None]]()
    for shard, file in files["shards"].items():
        try:
            with file.open() as stream:
                headers[shard] = read_header(stream)
        except FormatError as error:
            damage.append((shard, str(error), error.hint))
    if files["index"] and not damage:
        try:
            with files["index"].open() as stream:
                read_index(stream).check_against({shard: header.tensors for shard, header in headers.items()})
        except FormatError as error:
            damage.append((None, str(error), error.hint))
    tensors = {name: (t.dtype, t.shape) for header in headers.values() for name, t in header.tensors.items()}
    is_slice = any(is_rank_slice(header, shard) for shard, header in headers.items())
    return {"tensors": fold(tensors), "damage": damage, "is_slice": is_slice}


def tensor_types(rows: Sequence[Any]) -> dict[str, TensorType]:
    return {name: TensorType(dtype, tuple(shape)) for name, (dtype, shape) in sorted(unfold(rows).items())}


def learn_values(ctx: rb.Context, checkpoints: Sequence[Sequence[rb.InputFile]]) -> list[dict[str, str]]:
    """For the files of each checkpoint, the tensors that hold `"NaN"` or `"infinity"`, or only zeros."""

    def scan(unknown: list[Sequence[rb.InputFile]]) -> Iterator[list[Any]]:
        found = finite_scan.scan(ctx, {file: _extents(file) for files in unknown for file in files})
        return (fold({name: kind for file in files for name, kind in found[file].items()}) for files in unknown)

    return list(map(unfold, ctx.learn("values", checkpoints, scan)))


def _extents(file: rb.InputFile) -> list[finite_scan.Extent]:
    with rb.blame(file, FormatError), file.open() as stream:
        if file.name.lower().endswith(".gguf"):
            return [(name, t.dtype, t.offset, t.size or 0) for name, t in read_gguf(stream).tensors.items()]
        return [(name, t.dtype, t.storage.offset, t.size) for name, t in read_header(stream).tensors.items()]


def learn_sample(ctx: rb.Context, shards: Sequence[rb.InputFile]) -> str:
    """A digest of a few bytes from the middle of each tensor. Checkpoints in which it differs are not equal."""
    return str(ctx.learn("sample", [shards], partial(map, _sample))[0])


def _sample(shards: Sequence[rb.InputFile]) -> str:
    samples = {}
    for file in shards:
        with file.open() as stream:
            for name, tensor in read_header(stream).tensors.items():
                middle, size = tensor.storage.offset + tensor.size // 2, min(_SAMPLE_SIZE, tensor.size // 2)
                samples[name] = os.pread(stream.fileno(), size, middle)
    return hashlib.sha256(b"".join(samples[name] for name in sorted(samples))).hexdigest()[:16]


def learn_equality(
    ctx: rb.Context, first: Sequence[rb.InputFile], second: Sequence[rb.InputFile], names: Mapping[str, str]
) -> bool:
    """Whether each named tensor of the first checkpoint is its namesake in the second, rounded to the same dtype."""
    item = {"first": first, "second": second, "names": names}
    return bool(ctx.learn("equality", [item], lambda _: [_are_equal(ctx, first, second, names)])[0])


def _are_equal(
    ctx: rb.Context, first: Sequence[rb.InputFile], second: Sequence[rb.InputFile], names: Mapping[str, str]
) -> bool:
    ours, theirs = _places(first), _places(second)
    # A trained tensor nearly always differs at its start, so that is read first, and the rest only if all starts agree.
    for most in (_SAMPLE_SIZE, None):
        for name, other in names.items():
            dtype = ours[name][1].dtype
            if dtype != theirs[other][1].dtype and not {dtype, theirs[other][1].dtype} <= PLAIN_FLOATS.keys():
                return False
            for one, two in zip(_chunks(*ours[name], dtype, most), _chunks(*theirs[other], dtype, most), strict=False):
                ctx.progress()
                if one != two:
                    return False
    return True


def _places(shards: Sequence[rb.InputFile]) -> dict[str, tuple[rb.InputFile, Tensor]]:
    places = {}
    for file in shards:
        with file.open() as stream:
            places.update({name: (file, tensor) for name, tensor in read_header(stream).tensors.items()})
    return places


def _chunks(file: rb.InputFile, tensor: Tensor, dtype: str, most: int | None) -> Iterator[bytes | None]:
    """The tensor's values as this dtype, or only the first few. None stands for values that the dtype cannot hold."""
    step = (most or _CHUNK_VALUES) * DTYPE_BITS[tensor.dtype] // 8
    with rb.blame(file, FormatError), file.open() as stream:
        for start in range(0, min(step, tensor.size) if most else tensor.size, step):
            data = read_exactly(stream.fileno(), tensor.storage.offset + start, min(step, tensor.size - start))
            try:
                yield data if dtype == tensor.dtype else cast(data, tensor.dtype, dtype)
            except OverflowError:
                yield None

"""Whether two checkpoints hold the same values. The lock keeps the answers, so a later run does not need the files."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import releasebuild.api as rb
from releasebuild.conventions.tensor_names import PLAIN_FLOATS
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.safetensors import read_header
from releasebuild.formats.weights.tensors.storage import read_exactly
from releasebuild.formats.weights.tensors.tensor import DTYPE_BITS, Tensor

Shards = Sequence[rb.InputFile]

_SAMPLE_SIZE = 256
_CHUNK_VALUES = 1 << 18


def sample_digest(ctx: rb.Context, shards: Shards) -> str:
    """A digest of a few bytes from the middle of each tensor. Checkpoints in which it differs are not equal."""
    return str(ctx.learn("sample", [shards], partial(map, _sample))[0])


def _sample(shards: Shards) -> str:
    samples = {}
    for file in shards:
        with file.open() as stream:
            for name, tensor in read_header(stream).tensors.items():
                middle, size = tensor.storage.offset + tensor.size // 2, min(_SAMPLE_SIZE, tensor.size // 2)
                samples[name] = os.pread(stream.fileno(), size, middle)
    return hashlib.sha256(b"".join(samples[name] for name in sorted(samples))).hexdigest()[:16]


def are_equal(ctx: rb.Context, first: Shards, second: Shards, names: Mapping[str, str]) -> bool:
    """Whether each named tensor of the first checkpoint is its namesake in the second, rounded to the same dtype."""
    item = {"first": first, "second": second, "names": names}
    return bool(ctx.learn("equality", [item], lambda _: [_compare(ctx, first, second, names)])[0])


def _compare(ctx: rb.Context, first: Shards, second: Shards, names: Mapping[str, str]) -> bool:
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


def _places(shards: Shards) -> dict[str, tuple[rb.InputFile, Tensor]]:
    places = {}
    for file in shards:
        with file.open() as stream:
            places.update({name: (file, tensor) for name, tensor in read_header(stream).tensors.items()})
    return places


def _chunks(file: rb.InputFile, tensor: Tensor, dtype: str, most: int | None) -> Iterator[bytes | None]:
    """The tensor's values as this dtype, or only the first few. None stands for values that the dtype cannot hold."""
    from releasebuild.formats.weights.tensors.casting import cast  # numpy is slow, and `ignore` makes a spec load rules

    step = (most or _CHUNK_VALUES) * DTYPE_BITS[tensor.dtype] // 8
    with rb.blame(file, FormatError), file.open() as stream:
        for start in range(0, min(step, tensor.size) if most else tensor.size, step):
            data = read_exactly(stream.fileno(), tensor.storage.offset + start, min(step, tensor.size - start))
            try:
                yield data if dtype == tensor.dtype else cast(data, tensor.dtype, dtype)
            except OverflowError:
                yield None

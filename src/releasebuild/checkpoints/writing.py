"""`rb.write_weights`: the output of the weights steps, for plugins."""

import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import releasebuild.api as rb
from releasebuild.api.sizes import parse_size
from releasebuild.checkpoints.checkpoint import Checkpoint
from releasebuild.checkpoints.discovery import Files, Source
from releasebuild.checkpoints.options import check_file_names
from releasebuild.checkpoints.planning import plan_shards
from releasebuild.checkpoints.reading import CHUNK_ELEMENTS, LazyTensor
from releasebuild.checkpoints.release import write_plans
from releasebuild.conventions.weight_files import SINGLE_FILES, CheckpointName, OutputNames
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.safetensors import name_problem
from releasebuild.formats.weights.tensors.casting import NUMPY_DTYPES
from releasebuild.formats.weights.tensors.tensor import Storage, Tensor, Weight

Value: TypeAlias = LazyTensor | NDArray[Any]

_COMPUTED = "the computed weights"
_DTYPES = {numpy: name for name, numpy in NUMPY_DTYPES.items()}


def write_weights(
    ctx: rb.Context,
    tensors: Mapping[str, Value] | Iterable[tuple[str, Value]],
    *,
    sidecars: Files | None = None,
    metadata: Mapping[str, str] | None = None,
    max_shard_size: int | str = "5GB",
    prefix: str = "model",
    variant: str | None = None,
    always_index: bool = False,
    oversize: str = "refuse",
    card: bool = True,
    kind: str = "checkpoint",
    base_model: str | None = None,
    verify: bool = True,
) -> None:
    """Write shards, index, manifest and card into the step's output folder, and copy `sidecars` under their keys.

    A header comes before its data and lists all tensors of its shard, so the values wait in a temporary file.
    """
    options = {
        "max_shard_size": parse_size(max_shard_size),
        "always_index": always_index,
        "oversize": oversize,
        "card": card,
        "kind": kind,
        "base_model": base_model,
        "verify": verify,
    }
    try:
        check_file_names(prefix, variant or "")
    except rb.OptionError as error:
        raise rb.StepError(str(error)) from None
    naming = CheckpointName("", prefix, variant or None)
    target = OutputNames(naming, naming.manifest_name, SINGLE_FILES.get(prefix))
    with tempfile.NamedTemporaryFile(dir=ctx.output.path()) as spool:
        weights = _spool(ctx, tensors.items() if isinstance(tensors, Mapping) else tensors, spool)
        file = rb.InputFile(_COMPUTED, _COMPUTED, spool.name, spool.tell(), executable=False)
        checkpoint = Checkpoint(Source(_COMPUTED, file, naming, {_COMPUTED: file}), weights, metadata or {})
        plan = replace(plan_shards(ctx, checkpoint, target, options), origins={one.spelled: one for one in ctx.inputs})
        write_plans(ctx, [plan], sidecars or {}, resumable=False)


def _spool(ctx: rb.Context, tensors: Iterable[tuple[str, Value]], spool: IO[bytes]) -> dict[str, Weight]:
    weights: dict[str, Weight] = {}
    for name, value in tensors:
        if problem := name_problem(name):
            raise FormatError(str(problem))
        if name in weights:
            raise FormatError(f"tensor {name!r} is given twice")
        tensor = value if isinstance(value, LazyTensor) else _of_array(name, np.asarray(value))
        start = spool.tell()
        for chunk in tensor.chunks():
            spool.write(chunk)
            ctx.progress()
        if (size := spool.tell() - start) != tensor.size:
            raise FormatError(f"tensor {name!r} got {size:,} bytes of values, but its shape takes {tensor.size:,}")
        weights[name] = Weight.whole(_COMPUTED, Tensor(tensor.dtype, tensor.shape, size, Storage(start, size)))
    if not weights:
        raise FormatError("there are no tensors to write")
    spool.flush()
    return weights


def _of_array(name: str, array: NDArray[Any]) -> LazyTensor:
    dtype = array.dtype.newbyteorder("<") if array.dtype.byteorder == ">" else array.dtype
    if dtype not in _DTYPES:
        raise FormatError(f"tensor {name!r} has the dtype {array.dtype}, which safetensors cannot hold")
    flat = array.reshape(-1)
    parts = (flat[start : start + CHUNK_ELEMENTS] for start in range(0, flat.size, CHUNK_ELEMENTS))
    return LazyTensor(_DTYPES[dtype], array.shape, lambda: (part.astype(dtype, copy=False).tobytes() for part in parts))

"""What `inspect` says of a GGUF file. Only its header is read."""

import math
from collections import Counter

from releasebuild.api.sizes import format_size
from releasebuild.api.wording import columns, counted
from releasebuild.cli.answer import Answer
from releasebuild.data.records import as_text
from releasebuild.formats.weights.gguf import GgufArray, read_gguf


def describe(path: str) -> Answer:
    with open(path, "rb") as file:
        header = read_gguf(file)
    tensors = header.tensors.values()
    dtypes, size = Counter(tensor.dtype for tensor in tensors), sum(tensor.size or 0 for tensor in tensors)
    parameters = sum(math.prod(tensor.shape) for tensor in tensors)
    metadata = {key: _as_json(value) for key, value in header.metadata.items()}
    keys = {
        name: {"kind": "tensor", "dtype": tensor.dtype, "shape": list(tensor.shape), "bytes": tensor.size}
        for name, tensor in header.tensors.items()
    }
    totals = {"tensors": len(tensors), "bytes": size, "dtypes": sorted(dtypes)}
    fields = {"format": "gguf", **totals, "parameters": parameters, "metadata": metadata}
    rows = [[key, as_text(value, 70)] for key, value in metadata.items()]
    rows += [[dtype, counted(count, "tensor")] for dtype, count in dtypes.most_common()]
    head = f"gguf: {counted(len(tensors), 'tensor')}, {counted(parameters, 'parameter')}, {format_size(size)}"
    tree = {"kind": "mapping", **totals, "keys": keys}
    return Answer({**fields, "tree": tree}, [head, *(f"  {line}" for line in columns(rows))])


def _as_json(value: object) -> object:
    if isinstance(value, GgufArray):
        return f"({counted(value.length, 'item')})"
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value

"""Write one shard and read it back: the work that runs in parallel, resumes, and may run on another machine."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import zip_longest
from typing import Any, TypedDict

import releasebuild.api as rb
from releasebuild.formats.errors import FormatError
from releasebuild.formats.hashing import sha256_alongside
from releasebuild.formats.weights.safetensors import Entry, data_order, encode_header, read_header
from releasebuild.formats.weights.tensors.reader import TensorReader
from releasebuild.formats.weights.tensors.storage import read_storage
from releasebuild.formats.weights.tensors.tensor import Tensor
from releasebuild.steps.model.weights.checkpoint import Weight
from releasebuild.steps.model.weights.planning import Plan


class ShardItem(TypedDict):
    path: str
    metadata: Mapping[str, str]
    files: list[rb.InputFile]
    tensors: str
    """Rows of name, position in `files` and tensor, as JSON text: one value to copy and fingerprint, not a million."""
    verify: bool


class WrittenShard(TypedDict):
    sha256: str
    tensor_sha256: dict[str, str]


def shard_items(plan: Plan, *, verify: bool) -> Iterator[ShardItem]:
    checked: set[tuple[str, int]] = set()
    for shard in plan.shards:
        files: dict[rb.InputFile, int] = {}
        rows = []
        for name in shard.tensors:
            file, tensor = plan.checkpoint.weights[name]
            # Only the first view of a storage checks its CRC, or a model in one flat buffer is read once per shard.
            if (file.name, tensor.storage.offset) in checked:
                tensor = tensor._replace(storage=tensor.storage._replace(crc=None))
            elif tensor.storage.crc is not None:
                checked.add((file.name, tensor.storage.offset))
            rows.append((name, files.setdefault(file, len(files)), tensor))
        path = plan.title.path(shard.name)
        yield ShardItem(path=path, metadata=plan.metadata, files=list(files), tensors=json.dumps(rows), verify=verify)


def write_shard(task: rb.Task, item: ShardItem) -> WrittenShard:
    weights = _weights_in_data_order(item)
    writer = task.output.open(item["path"])
    with closing(TensorReader(writer.path.parent, task.progress)) as reader:
        with writer, ThreadPoolExecutor(1) as helper:
            entries = (Entry.of(name, weight.tensor) for name, weight in weights.items())
            writer.write(encode_header(entries, item["metadata"]))
            digests = {
                name: sha256_alongside(_copy(task, _values(reader, weight), writer), helper.submit)
                for name, weight in weights.items()
            }
        if item["verify"]:
            _read_back(task, item["path"], writer, reader, weights)
    return WrittenShard(sha256=writer.sha256, tensor_sha256=digests)


def _weights_in_data_order(item: ShardItem) -> dict[str, Weight]:
    rows: list[Any] = json.loads(item["tensors"])
    pairs = [(name, Weight(item["files"][position], Tensor.from_json(tensor))) for name, position, tensor in rows]
    return dict(sorted(pairs, key=lambda pair: data_order(pair[1].tensor.dtype)))


def _values(reader: TensorReader, weight: Weight) -> Iterator[bytes]:
    with rb.blame(weight.file, FormatError):
        yield from reader.chunks(weight.file.location, weight.tensor)


def _copy(task: rb.Task, chunks: Iterable[bytes], writer: rb.Writer) -> Iterator[bytes]:
    """Yield each chunk before it is written, so that it is hashed for its tensor and for the file abreast."""
    for chunk in chunks:
        yield chunk
        task.progress(writer.write(chunk))


def _read_back(
    task: rb.Task, path: str, writer: rb.Writer, reader: TensorReader, weights: Mapping[str, Weight]
) -> None:
    """Parse the shard as a loader would, and compare each tensor's bytes with a second reading of the source."""
    with rb.blame(path, FormatError), writer.path.open("rb") as shard:
        written = read_header(shard).tensors
        for name, weight in weights.items():
            copy = written.get(name)
            if copy is None or (copy.dtype, copy.shape) != (weight.tensor.dtype, weight.tensor.shape):
                raise _differs(name, weight)
            for expected, found in zip_longest(_values(reader, weight), read_storage(shard.fileno(), copy.storage)):
                if found != expected:
                    raise _differs(name, weight)
                task.progress()


def _differs(name: str, weight: Weight) -> FormatError:
    return FormatError(
        f"tensor {name!r} reads back differently from its source, {weight.file.spelled}",
        "either the source changed meanwhile, or the disk is failing",
    )

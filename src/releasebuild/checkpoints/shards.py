"""Write one shard and read it back: the work that runs in parallel, resumes, and may run on another machine."""

import json
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import starmap
from typing import TypedDict

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.formats.errors import FormatError
from releasebuild.formats.hashing import sha256_alongside
from releasebuild.formats.weights.safetensors import HeaderEntry, encode_header, read_header
from releasebuild.formats.weights.tensors.reader import WeightReader
from releasebuild.formats.weights.tensors.tensor import PieceError, Weight


class ShardItem(TypedDict):
    path: str
    metadata: Mapping[str, str]
    files: dict[str, rb.InputFile]
    tensors: str
    """Rows of name and weight, as JSON text: one value to copy and fingerprint, not a million."""
    verify: bool


class WrittenShard(TypedDict):
    sha256: str
    tensor_sha256: dict[str, str]


def write_shard(task: rb.Task, item: ShardItem) -> WrittenShard:
    weights = {name: Weight.from_json(row) for name, row in json.loads(item["tensors"])}
    paths = {name: file.location for name, file in item["files"].items()}
    writer = task.output.open(item["path"])
    try:
        with closing(WeightReader(paths, writer.path.parent, task.progress)) as reader:
            with writer, ThreadPoolExecutor(1) as helper:
                writer.write(encode_header(starmap(HeaderEntry.of, weights.items()), item["metadata"]))
                digests = {
                    name: sha256_alongside(_copy(task, reader.chunks(name, weight), writer), helper.submit)
                    for name, weight in weights.items()
                }
            if item["verify"]:
                _read_back(task, item, writer, reader, weights)
    except PieceError as error:
        raise rb.StepError(str(error), file=item["files"][error.file], hint=error.hint) from None
    return WrittenShard(sha256=writer.sha256, tensor_sha256=digests)


def _copy(task: rb.Task, chunks: Iterable[bytes], writer: rb.Writer) -> Iterator[bytes]:
    """Yield each chunk before it is written, so that it is hashed for its tensor and for the file abreast."""
    for chunk in chunks:
        yield chunk
        task.progress(writer.write(chunk))


def _read_back(
    task: rb.Task, item: ShardItem, writer: rb.Writer, reader: WeightReader, weights: Mapping[str, Weight]
) -> None:
    """Parse the shard as a loader would, and compare each tensor's bytes with a second reading of the source."""
    with writer.path.open("rb") as shard:
        with rb.blame(item["path"], FormatError):
            written = read_header(shard).tensors
        for name, weight in weights.items():
            copy = written.get(name)
            if copy is None or (copy.dtype, copy.shape) != (weight.dtype, weight.shape):
                raise _differs(item, name, weight)
            shard.seek(copy.storage.offset)
            for expected in reader.chunks(name, weight):
                if shard.read(len(expected)) != expected:
                    raise _differs(item, name, weight)
                task.progress()


def _differs(item: ShardItem, name: str, weight: Weight) -> rb.StepError:
    sources = listing([item["files"][file].spelled for file in weight.files], 3)
    return rb.StepError(
        f"tensor {name!r} reads back differently from its source, {sources}",
        file=item["path"],
        hint="either the source changed meanwhile, or the disk is failing",
    )

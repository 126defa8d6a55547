"""Writes one shard, and shows each file to the caller on the way."""

from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import TypedDict

import releasebuild.api as rb
from releasebuild.api.chunks import CHUNK_SIZE, chunks_of
from releasebuild.data.shards.samples.gathering import Sample
from releasebuild.formats.tar.contents import MAX_METADATA_SIZE, Ends
from releasebuild.formats.tar.writer import BLOCK, PADDING, ending, file_header

FileInspector = Callable[[rb.InputFile, str, bytes], None]
"""Takes a file, its suffix in lower case, and its bytes or the `Ends` of a large one."""


class ShardRequest(TypedDict):
    path: str
    names: list[str]
    contents: list[rb.InputFile | str]
    """For each name, a file or a text."""


def shard_request(path: str, samples: Sequence[Sample]) -> ShardRequest:
    request = ShardRequest(path=path, names=[], contents=[])
    add_name, add_content = request["names"].append, request["contents"].append
    for sample in samples:
        members: list[tuple[str, rb.InputFile | str]] = [*sample.files, *sample.texts.items()]
        members.sort(key=itemgetter(0))
        for extension, content in members:
            add_name(f"{sample.key}.{extension}")
            add_content(content)
    return request


def write_shard(task: rb.Task, request: ShardRequest, inspect: FileInspector) -> None:
    with task.output.open(request["path"]) as writer:
        writer.writelines(_archive(task, request, inspect))


def _archive(task: rb.Task, request: ShardRequest, inspect: FileInspector) -> Iterator[bytes]:
    """In pieces of about a megabyte: a write, with its hashing, costs more than a small file does."""
    pieces: list[bytes] = []
    offset = flushed = read = 0
    for name, content in zip(request["names"], request["contents"], strict=True):
        if isinstance(content, str):
            data = content.encode("utf-8", "backslashreplace")
            head = file_header(name, size := len(data))
            pieces += head, data, PADDING[size % BLOCK]
        else:
            head = file_header(name, size := content.size)
            if size <= MAX_METADATA_SIZE:
                data = task.read(content)
                pieces += head, data, PADDING[size % BLOCK]
                read += size
            else:
                yield b"".join([*pieces, head])
                ends = Ends()
                for chunk in chunks_of(task, content):
                    ends.add(chunk)
                    yield chunk
                pieces, data = [PADDING[size % BLOCK]], bytes(ends)
            inspect(content, name[name.rfind(".") + 1 :], data)
        offset += len(head) + size + -size % BLOCK
        if offset - flushed >= CHUNK_SIZE:
            yield b"".join(pieces)
            task.progress(read)
            pieces, flushed, read = [], offset, 0
    yield b"".join([*pieces, ending(offset)])
    task.progress(read)

"""The task of `webdataset-pack`: write one shard, and look at each file on the way."""

from collections.abc import Iterator
from typing import TypedDict

import releasebuild.api as rb
from releasebuild.api.chunks import CHUNK_SIZE, chunks_of
from releasebuild.data.shards.packing.problems import report_some
from releasebuild.formats.errors import FormatError
from releasebuild.formats.findings import Finding
from releasebuild.formats.impostors import HEAD_SIZE, is_lfs_pointer, reject_placeholder_file
from releasebuild.formats.tar.metadata import MAX_METADATA_SIZE, NO_IMAGE, Ends, Fault, judge_for
from releasebuild.formats.tar.writer import BLOCK, PADDING, ending, file_header


class Request(TypedDict):
    path: str
    names: list[str]
    contents: list[rb.InputFile | str]
    """For each name, a file or a text."""
    ignore: list[str]


def write_shard(task: rb.Task, request: Request) -> None:
    findings: list[Finding] = []
    with task.output.open(request["path"]) as writer:
        for data in _archive(task, request, findings):
            writer.write(data)
    report_some(task, findings, request["ignore"])


def _archive(task: rb.Task, request: Request, findings: list[Finding]) -> Iterator[bytes]:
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
            judge = judge_for(name[name.rfind(".") + 1 :])
            if (fault := judge and judge(data, size)) or (size < HEAD_SIZE and is_lfs_pointer(data)):
                findings += _explain(content, data, fault)
        offset += len(head) + size + -size % BLOCK
        if offset - flushed >= CHUNK_SIZE:
            yield b"".join(pieces)
            task.progress(read)
            pieces, flushed, read = [], offset, 0
    yield b"".join([*pieces, ending(offset)])
    task.progress(read)


def _explain(file: rb.InputFile, data: bytes, fault: Fault | None) -> list[Finding]:
    """An image in a format that is unknown here is not certainly broken. What a failed download leaves is."""
    if fault and fault[0] is not NO_IMAGE and not is_lfs_pointer(data):
        return [fault[0]._replace(message=fault[0].message + fault[1], file=file.spelled)]
    try:
        reject_placeholder_file(data[:HEAD_SIZE])
    except FormatError as error:
        return [Finding(str(error), error.hint, True, fault[0].name if fault else None, file.spelled)]
    return []

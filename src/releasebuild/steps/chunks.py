"""Reading an input that is too large for `task.read`."""

from collections.abc import Iterator

import releasebuild.api as rb

CHUNK_SIZE = 1 << 20


def chunks_of(task: rb.Task, file: rb.InputFile) -> Iterator[bytes]:
    """Exactly `file.size` bytes, which a header may have announced, with progress."""
    left = file.size
    with file.open() as source:
        while left and (data := source.read(min(left, CHUNK_SIZE))):
            left -= len(data)
            task.progress(len(data))
            yield data
        if left or source.read(1):
            raise rb.StepError("changed while it was being packed", file=file, hint="build again once it is written")

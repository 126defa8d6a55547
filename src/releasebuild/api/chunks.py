"""Reading an input that is too large for `task.read`."""

from collections.abc import Iterator

from releasebuild.api.context import Task
from releasebuild.api.errors import StepError
from releasebuild.api.files import InputFile

CHUNK_SIZE = 1 << 20


def chunks_of(task: Task, file: InputFile) -> Iterator[bytes]:
    """Exactly `file.size` bytes, which a header may have announced, with progress."""
    left = file.size
    with file.open() as source:
        while left and (data := source.read(min(left, CHUNK_SIZE))):
            left -= len(data)
            task.progress(len(data))
            yield data
        if left or source.read(1):
            raise StepError("changed while it was being packed", file=file, hint="build again once it is written")

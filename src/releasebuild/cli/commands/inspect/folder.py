"""What `inspect` says of a folder: each checkpoint in it, and what is wrong with those that cannot be read."""

from __future__ import annotations

from releasebuild.api.errors import Message, ReleaseError, StepError, blame
from releasebuild.checkpoints.checkpoint import SourceFormat
from releasebuild.checkpoints.discovery import Source
from releasebuild.checkpoints.distributed import DISTRIBUTED, blame_pieces, paths_of
from releasebuild.checkpoints.reading import find_checkpoints
from releasebuild.cli.answer import Answer
from releasebuild.cli.commands.inspect import checkpoint
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.distributed.discovery import find_saves


def describe(folder: str) -> Answer:
    """One checkpoint is described as its file would be. Several are under `checkpoints`, by their first files."""
    if not (found := find_checkpoints(folder)):
        raise StepError("holds no checkpoint", file=folder, hint="of a folder of tar shards, name one")
    if len(found) == 1:
        return _describe(*found[0])
    answers: dict[str, Answer] = {}
    errors: list[Message] = []
    for source_format, source in found:
        try:
            answers[source.file.spelled] = _describe(source_format, source)
        except ReleaseError as error:
            errors += error.messages
    lines = [f"{name}: {answer.lines[0]}" for name, answer in answers.items()]
    fields = {"format": "folder", "checkpoints": {name: answer.fields for name, answer in answers.items()}}
    return Answer(fields, [*lines, "", "inspect one of them for its keys"], "failed" if errors else "ok", errors)


def _describe(source_format: SourceFormat, source: Source) -> Answer:
    source.require_whole()
    if source_format is not DISTRIBUTED:
        with blame(source.file, FormatError):
            return checkpoint.describe(source.file.location)
    with blame_pieces(source.files):
        [save] = find_saves(paths := paths_of(source.files))
        return checkpoint.describe_save(save, paths)

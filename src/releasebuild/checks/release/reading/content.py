"""One file, as the rules that look inside it see it."""

import codecs
import re
from collections.abc import Iterator
from functools import cached_property

import releasebuild.api as rb
from releasebuild.checks.release.reading.containers import Container
from releasebuild.conventions.sample_features import Feature
from releasebuild.formats.errors import FormatError
from releasebuild.formats.impostors import is_lfs_pointer
from releasebuild.formats.text import json_syntax

_HEAD_SIZE = 8192
_CHUNK_SIZE = 1024**2
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_ONE_DOCUMENT = re.compile(r"(?:.*[-_.])?(?:config|index|tokenizer|vocab|tokens|tokens_map|dataset_infos?)\.json")
"""What loaders read with `json.load`, so that JSON Lines will not do."""


class Content:
    """`name` is the base name in lower case. `feature` has the types that a shard's samples must fit, if any."""

    def __init__(self, task: rb.Task, file: rb.InputFile, name: str, feature: Feature) -> None:
        self.file, self.name, self._task = file, name, task
        self.container = Container(task, name, feature)
        with file.open() as stream:
            self.head = stream.read(_HEAD_SIZE)
            if not is_lfs_pointer(self.head):
                self.container.read(stream, self.head, file.size)
        self.is_text = self.head.startswith(_UTF16_MARKS) or b"\0" not in self.head

    def text(self) -> Iterator[bytes]:
        """The file in chunks, as UTF-8 with no byte order mark."""
        with self.file.open() as source:
            chunk = source.read(_CHUNK_SIZE).removeprefix(codecs.BOM_UTF8)
            utf16 = codecs.getincrementaldecoder("utf-16")("replace") if chunk.startswith(_UTF16_MARKS) else None
            while chunk:
                self._task.progress()
                yield utf16.decode(chunk).encode() if utf16 else chunk
                chunk = source.read(_CHUNK_SIZE)

    @cached_property
    def json_error(self) -> FormatError | None:
        if not self.name.endswith((".json", ".jsonl", ".ndjson")) or is_lfs_pointer(self.head):
            return None
        try:
            lines = not self.name.endswith(".json") or (
                not _ONE_DOCUMENT.fullmatch(self.name) and json_syntax.is_json_lines(self.text())
            )
            (json_syntax.check_lines if lines else json_syntax.check_document)(self.text())
        except FormatError as error:
            return error
        return None

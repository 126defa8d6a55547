"""A part's rows or samples, some at a time, in the one form that the rules look at. Only tables need pyarrow."""

from __future__ import annotations

import hashlib
import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import releasebuild.api as rb
from releasebuild.conventions.data_files import card_delimiter
from releasebuild.data.content.parts import Part
from releasebuild.data.rows.fields import Field, python_fields
from releasebuild.formats import media
from releasebuild.formats.tar.samples import scan_samples
from releasebuild.formats.tar.scanner import Member, Scanner
from releasebuild.formats.tar.window import CHUNK_SIZE

if TYPE_CHECKING:
    import pyarrow as pa

_MOST_SAMPLES = 256
_BATCH_SIZE = 16 * 1024**2
_LARGE = 64 * 1024**2


@dataclass
class Batch:
    part: Part
    start: int
    """How many rows of the part come before it."""
    table: pa.Table | None = None
    samples: list[dict[str, Any]] = field(default_factory=list)
    """Where there is no table: by extension, bytes, text or parsed JSON."""
    keys: list[str] = field(default_factory=list)
    """Of the samples."""

    def __len__(self) -> int:
        return len(self.samples if self.table is None else self.table)

    def rows(self) -> Iterator[rb.Row]:
        values = self.samples
        if self.table is not None:
            from releasebuild.data.rows.arrays import python_rows

            values = python_rows(self.table)
        return (rb.Row(file_of(self.part, number), each) for number, each in enumerate(values, self.start))

    @cached_property
    def fields(self) -> list[Field]:
        """Those that may hold text or bytes."""
        if self.table is None:
            return python_fields(self.samples)
        from releasebuild.data.rows.arrays import text_and_bytes

        return list(text_and_bytes(self.table))

    @cached_property
    def media(self) -> list[tuple[int, str, media.Decoded]]:
        """Each image and sound, with its row and its field."""
        return [
            (row, each.path, media.decode(kind, data))
            for each in self.fields
            if isinstance(each.first, bytes) and (kind := self._media_kind(each))
            for row, data in zip(each.rows.tolist(), each.to_list(), strict=True)
        ]

    def _media_kind(self, each: Field) -> Any:
        if self.table is None:
            return media.KINDS.get(each.path.rpartition(".")[2])
        from releasebuild.data.rows.arrays import stored_features

        column = re.sub(r"(\[\])?(\.bytes)?$", "", each.path)
        stored = re.search("'_type': '(Image|Audio)'", str(stored_features(self.table.schema).get(column)))
        if stated := self.part["media"].get(column) or (stored and {"Image": "image", "Audio": "sound"}[stored[1]]):
            return stated
        kinds = Counter(map(media.kind_of, each.sample()))
        return next((kind for kind, count in kinds.items() if kind and 2 * count >= kinds.total()), None)


def file_of(part: Part, row: int) -> rb.InputFile:
    return part["samples"][row if part["kind"] == "files" else 0][0]


def delimiter_of(part: Part) -> str:
    return card_delimiter(part["settings"], file_of(part, 0))


def read_part(task: rb.Task, part: Part) -> Iterator[Batch]:
    """Raises `FormatError` unless it can be read to its end."""
    if part["kind"] == "table":
        yield from _table_batches(task, part)
        return
    batch, size = Batch(part, 0), 0
    for key, sample in (
        _shard_samples(task, file_of(part, 0)) if part["kind"] == "shard" else _loose_samples(task, part)
    ):
        batch.keys.append(key)
        batch.samples.append(sample)
        size += sum(len(value) for value in sample.values() if isinstance(value, bytes | str))
        if size >= _BATCH_SIZE or len(batch) == _MOST_SAMPLES:
            yield batch
            batch, size = Batch(part, batch.start + len(batch)), 0
    if batch.samples:
        yield batch


def _table_batches(task: rb.Task, part: Part) -> Iterator[Batch]:
    file, start = file_of(part, 0), 0
    if find_spec("pyarrow") is None:
        raise rb.StepError("is a table, and reading it needs pyarrow", file=file, hint="pip install pyarrow")
    from releasebuild.data.rows.reader import read_batches

    with file.open() as stream:
        # A short row and a wrong delimiter are for table-stats to report.
        field_ = part["settings"].get("field")
        for table in read_batches(
            stream, file.name, task.progress, delimiter=delimiter_of(part), field=field_, note=len
        ):
            yield Batch(part, start, table)
            start += len(table)


def _shard_samples(task: rb.Task, file: rb.InputFile) -> Iterator[tuple[str, dict[str, Any]]]:
    def load(member: Member) -> Any:
        return (
            None
            if "/." in f"/{member.name}".replace("/./", "/")
            else _value(member.name, member.size, scanner.chunks(member))
        )

    with file.open() as stream:
        scanner = Scanner(stream, task.progress)
        for key, sample in scan_samples(scanner, load):
            if not key.endswith("/"):  # such as the `._` files of macOS
                yield key, sample


def _loose_samples(task: rb.Task, part: Part) -> Iterator[tuple[str, dict[str, Any]]]:
    def load(file: rb.InputFile) -> Any:
        task.progress(file.size)
        if file.size <= _LARGE:
            return _value(file.name, file.size, [task.read(file)])
        with file.open() as stream:
            return _value(file.name, file.size, iter(partial(stream.read, CHUNK_SIZE), b""))

    for files in part["samples"]:
        yield files[0].name, {posixpath.splitext(file.name)[1][1:].lower(): load(file) for file in files}


def _value(name: str, size: int, chunks: Iterable[bytes]) -> Any:
    """Of a large file that is not looked into, such as a video, only the digest is kept."""
    suffix = name.rpartition(".")[2].lower()
    is_text = suffix in ("json", "txt", "text", "transcript", "cls")
    if size > _LARGE and not (is_text or suffix in media.KINDS):
        digest = hashlib.sha256()
        for chunk in chunks:
            digest.update(chunk)
        return digest.digest()
    data = b"".join(chunks)
    with suppress(ValueError, RecursionError):  # bad JSON is for other gates to report
        if suffix == "json":
            return json.loads(data)
    return data.decode("utf-8-sig", "replace") if is_text else data

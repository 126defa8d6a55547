"""A part's rows or samples, some at a time, in the one form that the rules look at. Only tables need pyarrow."""

from __future__ import annotations

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

import releasebuild.api as rb
from releasebuild.conventions.data_files import card_delimiter
from releasebuild.data.content.parts import Part, portions
from releasebuild.data.rows.fields import Field, python_fields
from releasebuild.formats import media
from releasebuild.formats.media import Decoded, Kind
from releasebuild.formats.tar.samples import scan_samples
from releasebuild.formats.tar.scanner import Member, Scanner
from releasebuild.formats.tar.window import CHUNK_SIZE

if TYPE_CHECKING:
    import pyarrow as pa

_BATCH_SIZE = 16 * 1024**2
_LARGE = 64 * 1024**2
_MEDIA_FEATURES: dict[str, Kind] = {"image": "image", "audio": "sound"}


class Sample(NamedTuple):
    key: str
    values: dict[str, Any]
    """By extension: bytes, text or parsed JSON."""

    def size(self) -> int:
        return sum(len(value) for value in self.values.values() if isinstance(value, bytes | str))


@dataclass
class Batch:
    part: Part
    start: int = 0
    """How many rows of the part come before it."""
    table: pa.Table | None = None
    samples: Sequence[Sample] = ()
    """Where there is no table."""

    def __len__(self) -> int:
        return len(self.samples if self.table is None else self.table)

    def rows(self) -> Iterator[rb.Row]:
        values = [sample.values for sample in self.samples]
        if self.table is not None:
            from releasebuild.data.rows.arrays import python_rows

            values = python_rows(self.table)
        return (rb.Row(file_of(self.part, number), each) for number, each in enumerate(values, self.start))

    @cached_property
    def fields(self) -> list[Field]:
        """Those that may hold text or bytes."""
        if self.table is None:
            return python_fields(sample.values for sample in self.samples)
        from releasebuild.data.rows.arrays import text_and_bytes

        return list(text_and_bytes(self.table))

    @cached_property
    def media(self) -> list[tuple[int, str, Decoded]]:
        """Each image and sound, with its row and its field."""
        return [
            (row, each.path, media.decode(kind, data))
            for each in self.fields
            if isinstance(each.first, bytes) and (kind := self._media_kind(each))
            for row, data in zip(each.rows.tolist(), each.to_list(), strict=True)
        ]

    def _media_kind(self, each: Field) -> Kind | None:
        if self.table is None:
            return media.KINDS.get(each.path.rpartition(".")[2])
        from releasebuild.data.rows.arrays import stored_features

        column = re.sub(r"(\[\])?(\.bytes)?$", "", each.path)
        stored = re.findall(r"'_type': '(\w+)'", str(stored_features(self.table.schema).get(column)).lower())
        for name in (*self.part["features"].get(column, ()), *stored):
            if name in _MEDIA_FEATURES:
                return _MEDIA_FEATURES[name]
        kinds = Counter(map(media.kind_of, each.sample()))
        return next((kind for kind, count in kinds.items() if kind and 2 * count >= kinds.total()), None)


def file_of(part: Part, row: int = 0) -> rb.InputFile:
    return part["samples"][row if part["kind"] == "files" else 0][0]


def read_part(task: rb.Task, part: Part) -> Iterator[Batch]:
    """Raises `FormatError` unless it can be read to its end."""
    if part["kind"] == "table":
        batches = (Batch(part, table=table) for table in _tables(task, file_of(part), part["settings"]))
    else:
        samples = _shard_samples(task, file_of(part)) if part["kind"] == "shard" else _loose_samples(task, part)
        batches = (Batch(part, samples=some) for some in portions(samples, Sample.size, _BATCH_SIZE))
    start = 0
    for batch in batches:
        batch.start, start = start, start + len(batch)
        yield batch


def name_rows(task: rb.Task, request: tuple[Part, list[int]]) -> dict[str, tuple[str, str]]:
    """By row, its key and where it is. Keys are not kept for all rows, so the part is read again."""
    part, rows = request
    if part["kind"] == "files":
        return {str(row): (file_of(part, row).name, "") for row in rows}
    names = {}
    for batch in read_part(task, part):
        for row in (row for row in rows if 0 <= row - batch.start < len(batch)):
            key, id_ = _key_and_id(batch, row - batch.start)
            where = f"{file_of(part).spelled}, row {row + 1}"
            names[str(row)] = key, where if id_ == key else f"{where} (id {id_[:64]})"
        if len(names) == len(rows):
            break
    return names


def _key_and_id(batch: Batch, row: int) -> tuple[str, str]:
    """An `id` is easier to look for than a digest. Without one, both are the key."""
    if batch.table is None:
        return batch.samples[row].key, batch.samples[row].key
    from releasebuild.data.rows.digests import row_keys

    one = batch.table.slice(row, 1)
    return row_keys(one)[0], row_keys(one, "id" if "id" in one.column_names else None)[0]


def _tables(task: rb.Task, file: rb.InputFile, settings: dict[str, str]) -> Iterator[pa.Table]:
    if find_spec("pyarrow") is None:
        raise rb.StepError("is a table, and reading it needs pyarrow", file=file, hint="pip install pyarrow")
    from releasebuild.data.rows.reader import read_batches

    delimiter, field = card_delimiter(settings, file), settings.get("field")
    with file.open() as stream:
        # A short row and a wrong delimiter are for table-stats to report.
        yield from read_batches(stream, file.name, task.progress, delimiter=delimiter, field=field, note=len)


def _shard_samples(task: rb.Task, file: rb.InputFile) -> Iterator[Sample]:
    """Hidden members, such as the `._` files of macOS, are left out."""

    def load(member: Member) -> Any:
        is_hidden = "/." in f"/{member.name}".replace("/./", "/")
        return None if is_hidden else _value(member.name, member.size, scanner.chunks(member))

    with file.open() as stream:
        scanner = Scanner(stream, task.progress)
        yield from (Sample(key, values) for key, values in scan_samples(scanner, load) if not key.endswith("/"))


def _loose_samples(task: rb.Task, part: Part) -> Iterator[Sample]:
    def load(file: rb.InputFile) -> Any:
        task.progress(file.size)
        if file.size <= _LARGE:
            return _value(file.name, file.size, [task.read(file)])
        with file.open() as stream:
            return _value(file.name, file.size, iter(partial(stream.read, CHUNK_SIZE), b""))

    for files in part["samples"]:
        yield Sample(files[0].name, {file.name.rpartition(".")[2].lower(): load(file) for file in files})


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

"""Finds texts that hold 13 words in a row from a benchmark, or the whole of a shorter text of at least 8 words.

Letter case, spacing and punctuation do not count. Runs of words are compared by 64-bit hashes, in NumPy.
"""

from __future__ import annotations

import re
import string
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

import releasebuild.api as rb
from releasebuild.api.wording import counted
from releasebuild.conventions.data_files import ROW_FORMATS, holds_rows, own_format
from releasebuild.conventions.repository import is_documentation
from releasebuild.data.rows.fields import Field, python_fields
from releasebuild.formats.errors import FormatError
from releasebuild.formats.text.rows import parse_json, read_text

if TYPE_CHECKING:
    import pyarrow as pa

LONGEST, SHORTEST = 13, 8

_Hashes = NDArray[np.uint64]
_Numbers = NDArray[np.int64]
_SPACES = string.whitespace.encode() + b"\0"
_FOLD = bytes.maketrans(
    string.ascii_uppercase.encode() + _SPACES, string.ascii_lowercase.encode() + b" " * len(_SPACES)
)
_PUNCTUATION = string.punctuation.encode()
_WIDE_SPACE = re.compile(r"[^\S\x00-\x7f]")
_WIDE_PUNCTUATION = re.compile(r"[^\w\x00-\x7f]")
_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
_ODD, _OTHER_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_CHUNK_SIZE = 1 << 18
"""So much text is hashed at once. Its arrays stay in the CPU's cache."""


class Benchmarks:
    """The texts of some files: every string in a table or a JSON document, or else every line. Threads can share it."""

    def __init__(self, files: Sequence[rb.InputFile]) -> None:
        self.files = _without_documentation(files)
        runs, starts, self._lengths = [], [], set[int]()
        for file in self.files:
            own = []
            with rb.blame(file, FormatError):
                for _, words, first, counts in _chunks(_texts_of(file)):
                    length = np.repeat(np.minimum(counts, LONGEST), counts + 1)
                    left = np.repeat(first + counts, counts + 1) - np.arange(len(length))
                    for size in np.unique(counts[counts >= SHORTEST].clip(max=LONGEST)).tolist():
                        at = np.flatnonzero((length == size) & (left >= size))
                        own.append(_run_hashes(words, at, size))
                        starts.append(_run_hashes(words, at, SHORTEST))
                        self._lengths.add(size)
            runs.append(np.unique(np.concatenate(own)) if own else np.zeros(0, np.uint64))
        if not starts:
            raise rb.StepError(f"has no text of {SHORTEST} words or more, so nothing can overlap it", file=files[0])
        every = np.concatenate(runs)
        order = np.argsort(every, kind="stable")
        self._runs, self._sources = every[order], np.repeat(np.arange(len(runs)), list(map(len, runs)))[order]
        # Most words start no run at all, and one look into this table tells that.
        bits = min(len(every).bit_length() + 5, 27)
        self._shift, self._may_start = np.uint64(64 - bits), np.zeros(1 << bits, bool)
        self._may_start[np.concatenate(starts) >> self._shift] = True

    def find(self, texts: Sequence[str]) -> dict[int, rb.InputFile]:
        """The position of each text that overlaps, and a file that it overlaps."""
        found: dict[int, int] = {}
        for numbers, words, first, _ in _chunks(texts):
            starts = _run_hashes(words, slice(len(words) - LONGEST), SHORTEST)
            at = np.flatnonzero(self._may_start[starts >> self._shift])
            for size in sorted(self._lengths):
                hashes = _run_hashes(words, at, size)
                places = np.searchsorted(self._runs, hashes).clip(max=len(self._runs) - 1)
                hit = self._runs[places] == hashes
                owners = numbers[np.searchsorted(first, at[hit], "right") - 1]
                found |= dict(zip(owners.tolist(), self._sources[places[hit]].tolist(), strict=True))
        return {number: self.files[source] for number, source in sorted(found.items())}

    def find_rows(self, fields: Iterable[Field]) -> dict[int, str]:
        """For each row that overlaps, one of its fields and what that overlaps."""
        found: dict[int, str] = {}
        for field in fields:
            for at, file in self.find(field.texts()).items():
                found.setdefault(int(field.rows[at]), f"{field.path} overlaps {file.name}")
        return found

    def overlaps(self, batch: pa.Table) -> NDArray[np.bool_]:
        """For each row, whether any text in it overlaps."""
        from releasebuild.data.rows.arrays import text_and_bytes

        return np.isin(np.arange(len(batch)), list(self.find_rows(text_and_bytes(batch))))


def note_short_texts(ctx: rb.Context, files: Sequence[rb.InputFile]) -> None:
    for file in _without_documentation(files):
        with rb.blame(file, FormatError):
            lengths = [len(text.split()) for text in _texts_of(file)]
        if short := sum(3 <= length < SHORTEST for length in lengths):  # a shorter one is an id or an answer
            ctx.info(f"{file.spelled}: not searched for: {counted(short, 'text')} of 3 to {SHORTEST - 1} words")


def _without_documentation(files: Sequence[rb.InputFile]) -> list[rb.InputFile]:
    return [file for file in files if not is_documentation(file.name)] or list(files)


def _texts_of(file: rb.InputFile) -> list[str]:
    with file.open() as stream:
        if (kind := own_format(file.name)) not in ROW_FORMATS:
            return read_text(stream, None).split("\n")
        if not holds_rows(file):
            return [text for field in python_fields([parse_json(read_text(stream, None))]) for text in field.values]
        from releasebuild.data.rows.arrays import text_and_bytes
        from releasebuild.data.rows.reader import header_delimiter, read_batches

        texts: dict[str, None] = {}
        for batch in read_batches(stream, file.name, delimiter=header_delimiter(stream) if kind == "CSV" else None):
            # A CSV file without a header has its first texts as the names of its columns.
            texts |= dict.fromkeys(chain(batch.column_names, *(field.texts() for field in text_and_bytes(batch))))
        return list(texts)


def _chunks(texts: Sequence[str]) -> Iterator[tuple[_Numbers, _Hashes, _Numbers, _Numbers]]:
    """For some texts at a time: their positions, all words' hashes, and each text's first word and number of words."""
    sizes = np.fromiter(map(len, texts), np.int64, len(texts))
    long = np.flatnonzero(sizes >= 2 * SHORTEST - 1)
    for numbers in np.split(long, np.flatnonzero(np.diff(np.cumsum(sizes[long]) // _CHUNK_SIZE)) + 1):
        if len(numbers):
            # A zero byte is a word that ends each text, so no run goes on into the next text.
            data = b" \0 ".join([_folded(texts[number]) for number in numbers.tolist()])
            words, is_end = _word_hashes(b" " * 8 + data + b" \0" * (LONGEST + 1) + b" " * 8)
            ends = np.flatnonzero(is_end)[: len(numbers)]
            first = np.append(0, ends[:-1] + 1)
            yield numbers, words, first, ends - first


def _folded(text: str) -> bytes:
    if "\\" in text:  # a cell may hold JSON, in which a line break is escaped
        text = text.replace("\\n", " ")
    if not text.isascii():
        text = _WIDE_PUNCTUATION.sub("", _WIDE_SPACE.sub(" ", unicodedata.normalize("NFKC", text).casefold()))
    return text.encode().translate(_FOLD, _PUNCTUATION)


def _word_hashes(data: bytes) -> tuple[_Hashes, NDArray[np.bool_]]:
    """From each word's length, its first 8 bytes and its last 8. Also, whether the word is a zero byte."""
    is_space = np.frombuffer(data, np.uint8) == ord(" ")
    edges = np.flatnonzero(is_space[1:] != is_space[:-1]) + 1
    starts, sizes = edges[::2], edges[1::2] - edges[::2]
    eight_bytes: _Hashes = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
    heads = eight_bytes[starts] & _MASKS[np.minimum(sizes, 8)]
    hashes, long = heads * _ODD, np.flatnonzero(sizes > 8)
    hashes[long] += eight_bytes[starts[long] + sizes[long] - 8] * _OTHER_ODD + sizes[long].astype(np.uint64)
    hashes ^= hashes >> np.uint64(32)
    return hashes * _OTHER_ODD + np.uint64(1), heads == 0


def _run_hashes(words: _Hashes, starts: _Numbers | slice, length: int) -> _Hashes:
    hashes = words[starts] * _ODD
    for step in range(1, length):
        hashes += words[step:][starts]
        hashes *= _ODD
    return hashes

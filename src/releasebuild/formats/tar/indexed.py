"""`IndexedTar`: random access to the files of a shard."""

from __future__ import annotations

import io
import operator
import os
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any, BinaryIO, SupportsIndex

from releasebuild.formats.compression.decompress import GZIP, Decompressor
from releasebuild.formats.errors import FormatError
from releasebuild.formats.tar.entry import named, naming, read_content, refuse_sparse
from releasebuild.formats.tar.header import BLOCK, Member
from releasebuild.formats.tar.native import NativeIndex, Stamp, stale
from releasebuild.formats.tar.random_access import Content, map_file, open_view, reader_for
from releasebuild.formats.tar.scanner import CONCATENATE, Scanner, codec_of

MAX_GUNZIPPED_SIZE = 1 << 30

CleanupCallback = Callable[[str | None, int, str], object]

_HEADERS_CHECKED_ON_OPENING = 64


class IndexedTar:
    """The regular files of a tar archive as `(name, data)`, by position or by name.

    `shard` is a path, or an open binary file, which stays the caller's to close. `index` is the path of a native index
    from `tar-index`; without one the shard is scanned. `gunzip` inflates members that are themselves gzipped.
    `cleanup_callback(path, fd, phase)` is called with `"start"` now and with `"end"` on closing.

    It can be shared by threads, inherited through `fork` and pickled. A damaged shard, or an index that does not fit
    it, raises `ValueError`.
    """

    def __init__(
        self,
        shard: str | os.PathLike[str] | BinaryIO,
        index: str | os.PathLike[str] | NativeIndex | None = None,
        *,
        gunzip: bool = False,
        cleanup_callback: CleanupCallback | None = None,
    ) -> None:
        self._gunzip = gunzip
        self._callback = cleanup_callback
        self._closing = ExitStack()
        with ExitStack() as stack:
            file = stack.enter_context(open(shard, "rb")) if isinstance(shard, str | os.PathLike) else shard
            name = getattr(file, "name", None)
            self._path = os.path.abspath(name) if isinstance(name, str) else None
            self._label = name if isinstance(name, str) else "the shard"
            self._content = _map(file)
            self._mapped = not isinstance(self._content, bytes)
            self._codec = codec_of(self._content[:BLOCK])
            self._read = reader_for(self._content, self._codec)
            if isinstance(index, str | os.PathLike):
                with open(index, "rb") as index_file, naming(os.fspath(index)):
                    index = NativeIndex.read(index_file)
            with naming(self._label):
                self._index = _scan(self._content) if index is None else self._fitting(index)
            if cleanup_callback:
                self._start(cleanup_callback, file.fileno())

    def __len__(self) -> int:
        return len(self._index)

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        return map(self.get_at_index, range(len(self)))

    def __contains__(self, name: object) -> bool:
        return name in self._positions

    def __getitem__(self, key: SupportsIndex | str) -> tuple[str, bytes]:
        return self.get_by_name(key) if isinstance(key, str) else self.get_at_index(key)

    def names(self) -> list[str]:
        """In the archive's order, so `names()[i]` is the name of `self[i]`."""
        return [self._index.name(position) for position in range(len(self))]

    def get_at_index(self, index: SupportsIndex) -> tuple[str, bytes]:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"{self._label} has {len(self)} files, so none is at index {position}")
        try:
            member = self._index.confirm(self._read, position % len(self))
            data = read_content(self._read, member)
            return member.name, _gunzipped(member, data) if self._gunzip and GZIP.recognises(data) else data
        except FormatError as error:
            raise named(self._label, error) from None

    def get_by_name(self, name: str) -> tuple[str, bytes]:
        """Of two files with one name, the last."""
        return self.get_at_index(self._positions[name])

    def get_at_offset(self, offset: int) -> tuple[str, bytes]:
        """The file whose header, or first long-name or PAX record, is at this offset of the uncompressed archive."""
        index = self._index
        position = bisect_right(index.data_offsets, offset)
        if position == len(self) or offset not in (index.offsets[position], index.data_offsets[position] - BLOCK):
            raise ValueError(f"{self._label} has no file whose header is at offset {offset}")
        return self.get_at_index(position)

    def get_file(self, key: SupportsIndex | str) -> tuple[str, io.BytesIO]:
        name, data = self[key]
        return name, io.BytesIO(data)

    def close(self) -> None:
        self._read = _read_closed
        if self._mapped:
            self._content = b""
        self._closing.close()

    def __enter__(self) -> IndexedTar:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        # A copy opens the shard again. Only one that has no path travels whole.
        shard = self._path if self._mapped and self._path else io.BytesIO(self._content[:])
        return {"shard": shard, "index": self._index, "gunzip": self._gunzip, "cleanup_callback": self._callback}

    def __setstate__(self, state: dict[str, Any]) -> None:
        IndexedTar.__init__(self, **state)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names())}

    def _fitting(self, index: NativeIndex) -> NativeIndex:
        if index.stamp != Stamp.of(open_view(self._content)):
            raise stale("its size, or its first or last bytes, have changed")
        if self._codec is None:
            for position in range(0, len(index), len(index) // _HEADERS_CHECKED_ON_OPENING + 1):
                index.confirm(self._read, position)
        return index

    def _start(self, callback: CleanupCallback, descriptor: int) -> None:
        own, path, pid = os.dup(descriptor), self._path, os.getpid()
        self._closing.callback(weakref.finalize(self, os.close, own))
        callback(path, own, "start")

        @self._closing.callback
        def end() -> None:
            # A forked process shares the descriptor and its locks, so it must not end its parent's reading.
            if os.getpid() == pid:
                callback(path, own, "end")


def _map(file: BinaryIO) -> Content:
    with suppress(OSError, ValueError, AttributeError):  # it is empty, or not a file on disk
        return map_file(file.fileno())
    if file.seekable():
        file.seek(0)
    return file.read()


def _scan(content: Content) -> NativeIndex:
    def files() -> Iterator[Member]:
        for member in (scanner := Scanner(open_view(content))):
            refuse_sparse(member)
            if member.kind == "file":
                yield member
        if message := scanner.ending.unread_members():
            raise FormatError(message, CONCATENATE)

    return NativeIndex.of(Stamp.of(open_view(content)), files())


def _gunzipped(member: Member, data: bytes) -> bytes:
    inflated = io.BytesIO()
    try:
        for piece in Decompressor(GZIP, iter([data])):
            if inflated.tell() + len(piece) > MAX_GUNZIPPED_SIZE:
                raise FormatError(f"inflates beyond the limit of {MAX_GUNZIPPED_SIZE >> 30} GiB", "leave gunzip off")
            inflated.write(piece)
    except FormatError as error:
        raise FormatError(f"{member} {error}", error.hint) from None
    return inflated.getvalue()


def _read_closed(offset: int, size: int) -> bytes:
    raise ValueError("the IndexedTar is closed")

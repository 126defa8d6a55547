"""The SQLite store in `.releasebuild/`.

Losing it costs time, and the memory of files that this checkout wrote but the lock lacks. Those then count as sources.
"""

import contextlib
import os
import sqlite3
import threading
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_FILE = "cache-1.sqlite"  # a change to the form of any value needs a new number
_SETUP = """
    PRAGMA synchronous = OFF;
    PRAGMA journal_mode = TRUNCATE;
    CREATE TABLE IF NOT EXISTS facts (kind BLOB, key BLOB, value BLOB, crc INTEGER, PRIMARY KEY (kind, key));
"""


def make_state_folder(state: str) -> None:
    os.makedirs(state, exist_ok=True)
    ignore = os.path.join(os.path.dirname(state), ".gitignore")
    if not os.path.exists(ignore) or not os.path.getsize(ignore):
        with open(ignore, "w") as file:
            file.write("*\n")


class Cache:
    """Strings by kind and key, shared by all threads.

    It is not synced, so each row has a checksum: SQLite notices a damaged page structure, but not a damaged digest.
    """

    def __init__(self, state: str) -> None:
        self._state = state
        self._path = os.path.join(state, _FILE)
        self._mutex = threading.Lock()
        self._database = self._connect()

    def get(self, kind: str, key: str) -> str | None:
        return self._select("kind = ? AND key = ?", _encode(kind), _encode(key)).get(key)

    def some(self, kind: str, keys: Sequence[str]) -> dict[str, str]:
        """A few hundred at most."""
        return self._select(f"kind = ? AND key IN ({','.join('?' * len(keys))})", _encode(kind), *map(_encode, keys))

    def all(self, kind: str) -> dict[str, str]:
        """The oldest first."""
        return self._select("kind = ? ORDER BY rowid", _encode(kind))

    def put(self, kind: str, values: Mapping[str, str]) -> None:
        rows = [(_encode(key), _encode(value)) for key, value in values.items()]
        self._change("REPLACE INTO facts VALUES (?, ?, ?, ?)", [(_encode(kind), *row, _crc(*row)) for row in rows])

    def delete(self, kind: str, keys: Iterable[str]) -> None:
        self._change("DELETE FROM facts WHERE kind = ? AND key = ?", [(_encode(kind), _encode(key)) for key in keys])

    def keep_only(self, kind: str, keys: Iterable[str]) -> None:
        wanted = set(map(_encode, keys))
        rows = self._query("SELECT kind, key FROM facts WHERE kind = ?", _encode(kind))
        self._change("DELETE FROM facts WHERE kind = ? AND key = ?", [row for row in rows if row[1] not in wanted])

    def close(self) -> None:
        with self._mutex:
            self._database.close()
            self._database = _open(":memory:")  # for a thread that an interruption left behind

    def _select(self, condition: str, *arguments: bytes) -> dict[str, str]:
        return {
            key.decode("utf-8", "surrogatepass"): value.decode("utf-8", "surrogatepass")
            for key, value, crc in self._query(f"SELECT key, value, crc FROM facts WHERE {condition}", *arguments)
            if type(key) is type(value) is bytes and crc == _crc(key, value)
        }

    def _query(self, statement: str, *arguments: bytes) -> list[Any]:
        with self._mutex:
            try:
                return self._database.execute(statement, arguments).fetchall()
            except _FAULTS as error:
                self._database.close()
                self._database = self._replacement(error)
                return []

    def _change(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        if not rows:
            return
        with self._mutex:
            try:
                with self._database:
                    self._database.executemany(statement, rows)
            except _FAULTS as error:
                self._database.close()
                self._database = self._replacement(error)

    def _connect(self) -> sqlite3.Connection:
        try:
            make_state_folder(self._state)
            return _open(self._path)
        except (OSError, *_FAULTS) as error:
            return self._replacement(error)

    def _replacement(self, error: Exception) -> sqlite3.Connection:
        """A new file for a corrupt one. Memory for one that is busy or cannot be written, which may be fine later."""
        passing = ("locked", "readonly", "disk is full", "disk I/O", "unable to open")
        if not isinstance(error, OSError) and not any(words in str(error) for words in passing):
            with contextlib.suppress(OSError, *_FAULTS):
                os.unlink(self._path)
                return _open(self._path)
        return _open(":memory:")


# A damaged schema can put bytes that are not UTF-8 into SQLite's own error message.
_FAULTS = (sqlite3.Error, UnicodeDecodeError)


def _open(path: str) -> sqlite3.Connection:
    database = sqlite3.connect(path, check_same_thread=False)
    try:
        database.executescript(_SETUP)
    except _FAULTS:
        database.close()
        raise
    return database


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _crc(key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key))

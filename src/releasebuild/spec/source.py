"""The spec's text: its TOML, the line of each key, and the mistakes found in it."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import tomli

from releasebuild.api.errors import InvalidError, Message
from releasebuild.api.wording import suggest
from releasebuild.formats.errors import FormatError
from releasebuild.formats.text.decoding import decode_text
from releasebuild.formats.text.json_schema import Keys
from releasebuild.spec.model import SpecFile

MAX_SIZE = 10_000_000
MAX_DEPTH = 50
_MOST_SUGGESTIONS = 50

_TOKEN = r'''(?s)"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?\'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|#[^\n]*|[\[\]{}=\n]'''
_BARE_KEYS = re.compile(r"\[?([\w.-]+)[\] ]?")


class SpecText:
    """A parsed spec that collects its mistakes, so that they are all reported together."""

    def __init__(self, file: SpecFile) -> None:
        self.file = file
        self.faulty_keys: list[Keys] = []
        self._problems: list[Message] = []
        self._text = self._read()
        try:
            self.document: dict[str, Any] = tomli.loads(self._text)
        except tomli.TOMLDecodeError as error:
            message = f"not valid TOML: {error.msg} (column {error.colno})"
            raise InvalidError(Message(message, file.shown, error.lineno, _syntax_hint(error))) from None
        except RecursionError:
            raise self._unusable(f"is nested deeper than the limit of {MAX_DEPTH} levels") from None
        except ValueError as error:  # an integer with more digits than Python converts
            raise self._unusable(f"not valid TOML: {error}") from None
        if _deeper_than(self.document, MAX_DEPTH):
            raise self._unusable(f"is nested deeper than the limit of {MAX_DEPTH} levels")

    @property
    def schema_file(self) -> str:
        directive = re.search(r"^#:schema[ \t]+(.*\S)", self._text, re.MULTILINE)
        return directive[1] if directive else f"{self.file.stem}.schema.json"

    def line(self, keys: Keys) -> int | None:
        """The line of a key, or else of the nearest table around it."""
        while keys and keys not in self._lines:
            keys = keys[:-1]
        return self._lines.get(keys)

    def problem(self, keys: Keys, message: str, hint: str | None = None) -> None:
        name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).removeprefix(".")
        self.add(Message(f"{name} {message}", hint=hint), at=keys)
        self.faulty_keys.append(keys)

    def add(self, *messages: Message, at: Keys = ()) -> None:
        """Report whole sentences, at these keys unless they name a file of their own."""
        place: dict[str, Any] = {"file": self.file.shown, "line": self.line(at)}
        self._problems += [message if message.file else replace(message, **place) for message in messages]

    def suggest(self, word: str, choices: Iterable[str]) -> str | None:
        """Looking through thousands of steps for each of thousands of mistakes would take minutes."""
        return suggest(word, choices) if len(self._problems) < _MOST_SUGGESTIONS else None

    @property
    def problem_count(self) -> int:
        return len(self._problems)

    def raise_problems(self) -> None:
        if self._problems:
            once: dict[str, Message] = {}
            for message in self._problems:
                once.setdefault(str(message), message)
            raise InvalidError(*sorted(once.values(), key=lambda message: message.line or 0))

    def _read(self) -> str:
        try:
            with open(self.file.location, "rb") as file:
                data = file.read(MAX_SIZE + 1)
            if len(data) > MAX_SIZE:
                raise self._unusable(f"is larger than the limit of {MAX_SIZE:,} bytes for a spec")
            return decode_text(data)
        except FileNotFoundError:
            raise self._unusable("no such spec", "write one with `releasebuild init`, or name it with -f") from None
        except OSError as error:
            raise self._unusable(f"cannot be read: {error.strerror}") from None
        except FormatError as error:
            raise self._unusable(str(error), error.hint) from None

    def _unusable(self, message: str, hint: str | None = None) -> InvalidError:
        return InvalidError(Message(message, self.file.shown, hint=hint))

    @cached_property
    def _lines(self) -> dict[Keys, int]:
        lines: dict[Keys, int] = {}
        table: Keys = ()
        for line, head in _statements(self._text):
            if head.startswith("["):
                keys = table = _keys_of(head)
            else:
                keys = table + _keys_of(head)
            for length in range(1, len(keys) + 1):
                lines.setdefault(keys[:length], line)
        return lines


def _syntax_hint(error: tomli.TOMLDecodeError) -> str | None:
    found = error.doc[error.pos : error.pos + 1]
    if re.search("escaped|hex", error.msg):
        return "write paths with /, or in 'single quotes'"
    if found == "\r":
        return "save it with LF or CRLF at the ends of its lines"
    if not found.isascii():  # from a web page or a word processor, and hard to see
        return f"retype the character there, U+{ord(found):04X} {unicodedata.name(found, '')}".rstrip()
    return (
        "text needs quotes" if error.msg.startswith(("Invalid value", "Expected newline")) and found.strip() else None
    )


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """The line and the text of each table header and each key in valid TOML. tomli reports no positions."""
    line, start, depth, in_value = 1, 0, 0, False
    for match in re.finditer(_TOKEN, text):
        token = match[0]
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if depth == 0 and token == "\n":
            start, in_value = match.end(), False
        elif depth == 0 and not in_value and token in ("=", "]"):
            yield line, text[start : match.end()].strip().removesuffix("=")
            in_value = True
        line += token.count("\n")


def _keys_of(head: str) -> Keys:
    if bare := _BARE_KEYS.fullmatch(head):
        return tuple(bare[1].split("."))
    keys: Keys = ()
    value: object = tomli.loads(head if head.startswith("[") else f"{head} = 0")
    while isinstance(value, dict) and value:
        key, value = value.popitem()
        keys += (key,)
    return keys


def _deeper_than(value: object, depth: int) -> bool:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth < 0 or any(_deeper_than(child, depth - 1) for child in children)

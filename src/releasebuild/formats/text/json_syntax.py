"""Whether text is JSON, judged without keeping what it holds, and where it is not."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from releasebuild.formats.errors import FormatError, LimitError

MAX_DOCUMENT_SIZE = 64 * 1024**2

# NaN and Infinity pass, as Python writes and reads them and real configs hold them.
_discard = json.JSONDecoder(object_pairs_hook=len, parse_int=len, parse_float=len).decode


class TooLargeError(LimitError):
    def __init__(self) -> None:
        super().__init__(f"holds a JSON document above the limit of {MAX_DOCUMENT_SIZE >> 20} MiB, which is not parsed")


def check_document(chunks: Iterable[bytes]) -> None:
    """Raise unless the UTF-8 text is one JSON value."""
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > MAX_DOCUMENT_SIZE:
            raise TooLargeError
    parse_json(data, 1, _discard)


def check_lines(chunks: Iterable[bytes]) -> None:
    """Raise unless each line of the UTF-8 text is one JSON value, or blank."""
    for number, line in enumerate(_lines(chunks), 1):
        if line.strip():
            parse_json(line, number, _discard)


def is_json_lines(chunks: Iterable[bytes]) -> bool:
    """Whether the first line is a whole value, and another follows."""
    lines = list(islice(filter(bytes.strip, _lines(chunks)), 2))
    if len(lines) < 2:
        return False
    try:
        parse_json(lines[0], 1, _discard)
    except FormatError:
        return False
    return True


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        if len(rest) > MAX_DOCUMENT_SIZE:
            raise TooLargeError
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines
    yield rest


def parse_json(data: bytes | bytearray, first_line: int = 1, decode: Callable[[str], Any] = json.loads) -> Any:
    """The value of UTF-8 text that starts on that line of its file."""
    try:
        return decode(data.decode())
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at line {first_line + error.lineno - 1}, column {error.colno}"
    except UnicodeDecodeError as error:
        line = first_line + data.count(b"\n", 0, error.start)
        cause = f"line {line} is not UTF-8"
    except RecursionError:
        cause = "it is nested too deeply to be read"
    except ValueError:
        cause = "a number has too many digits"
    raise FormatError(f"is not valid JSON: {cause}")

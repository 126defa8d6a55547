"""Whether text is JSON, judged without keeping what it holds."""

import json
from collections.abc import Iterable, Iterator

from releasebuild.formats.errors import FormatError

MAX_DOCUMENT_SIZE = 64 * 1024**2


def _discard(_: object) -> None:
    return None


# NaN and Infinity pass, as Python writes and reads them and real configs hold them.
_DECODER = json.JSONDecoder(object_pairs_hook=_discard, parse_int=len, parse_float=len)


class TooLargeError(FormatError):
    def __init__(self) -> None:
        super().__init__(f"holds a JSON document above the limit of {MAX_DOCUMENT_SIZE >> 20} MiB, which is not parsed")


def check_document(chunks: Iterable[bytes]) -> None:
    """Raise unless the UTF-8 text is one JSON value."""
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > MAX_DOCUMENT_SIZE:
            raise TooLargeError
    _check(data, first_line=1)


def check_lines(chunks: Iterable[bytes]) -> None:
    """Raise unless each line of the UTF-8 text is one JSON value, or blank."""
    for number, line in enumerate(_lines(chunks), 1):
        if line.strip():
            _check(line, number)


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        if len(rest) > MAX_DOCUMENT_SIZE:
            raise TooLargeError
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines
    yield rest


def _check(data: bytes | bytearray, first_line: int) -> None:
    hint = None
    try:
        _DECODER.decode(data.decode())
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at line {first_line + error.lineno - 1}, column {error.colno}"
        if error.msg == "Extra data":
            hint = "if it has one value per line, name it .jsonl"
    except UnicodeDecodeError as error:
        line = first_line + data.count(b"\n", 0, error.start)
        cause = f"line {line} is not UTF-8"
    except RecursionError:
        cause = "it is nested too deeply to be read"
    else:
        return
    raise FormatError(f"is not valid JSON: {cause}", hint)

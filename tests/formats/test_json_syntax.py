import itertools
import json

import pytest

from releasebuild.formats.errors import FormatError
from releasebuild.formats.text.json_syntax import TooLargeError, check_document, check_lines
from support.fuzz import mutations


def accepts(read, argument):
    try:
        read(argument)
    except ValueError:
        return False
    return True


def test_agrees_with_the_json_module():
    for data in mutations(b'{"a": [1, -2.5e3, Infinity, null], "b": {"c": "\\u00e9 text"}}', 1000):
        assert accepts(check_document, [data[:9], data[9:]]) == accepts(lambda raw: json.loads(raw.decode()), data)


def test_a_bad_line_is_numbered_across_chunks():
    with pytest.raises(FormatError, match="at line 4, column"):
        check_lines([b'{"a": 1}\r\n\r\n{"a"', b': 2}\n{"a": '])


def test_deep_nesting_is_an_ordinary_error():
    with pytest.raises(FormatError, match="nested too deeply"):
        check_document([b"[" * 1_000_000])


def test_an_endless_document_stops_at_the_limit():
    with pytest.raises(TooLargeError, match="64 MiB"):
        check_document(itertools.repeat(b" " * 2**24))

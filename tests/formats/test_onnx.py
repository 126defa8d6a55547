import io
from contextlib import suppress

import pytest

from releasebuild.formats.errors import FormatError, LimitError
from releasebuild.formats.weights import onnx
from support.checkpoints import LFS_POINTER
from support.fuzz import mutations


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    return (
        varint(8 * number) + varint(value)
        if type(value) is int
        else varint(8 * number + 2) + varint(len(value)) + value
    )


def tensor(**entries):
    pairs = (field(13, field(1, key.encode()) + field(2, value.encode())) for key, value in entries.items())
    return field(5, field(1, 3) + field(1, 5) + field(2, 1) + b"".join(pairs) + field(14, 1))


def model(graph):
    return field(1, 9) + field(7, graph) + field(8, field(2, 17))


def nested(graph, levels):
    return nested(field(1, field(5, field(6, graph))), levels - 1) if levels else graph


def read(data):
    return onnx.external_data(io.BytesIO(data))


SOUND = model(tensor(location="a", offset="64", length="60") + tensor(location="./a") + nested(tensor(location="b"), 2))


def test_it_gives_the_size_that_each_file_needs():
    assert read(SOUND) == {"a": 124, "b": 60}


def test_a_file_that_is_cut_anywhere_is_truncated():
    for size in range(1, len(SOUND)):
        with pytest.raises(FormatError, match="is truncated"):
            read(SOUND[:size])


def test_damage_gives_an_error_or_paths_inside_the_folder():
    for data in mutations(SOUND, 3000):
        with suppress(FormatError):
            assert not any(path.startswith(("/", "../")) for path in read(data))


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (LFS_POINTER, "Git LFS"),
        (bytes(1000), "byte 0 starts no field"),
        (b"\xff" * 1000, "has no end"),
        (b"\x3a" + varint(2**63), "is truncated"),
        (model(tensor(location="../a")), "not a file in its folder"),
        (model(tensor(location="/a")), "not a file in its folder"),
        (model(tensor(location="a", offset="-1")), "no valid offset"),
        (model(tensor(location="a" * 5000)), "limit of 4,096"),
        (model(nested(b"", 40)), "limit of 100 levels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_absurd_file_gets_a_clear_error(data, expected):
    with pytest.raises(FormatError, match=expected):
        read(data)


def test_the_limit_on_fields_spares_long_lists_of_numbers(monkeypatch):
    monkeypatch.setattr(onnx, "MAX_FIELDS", 20)
    assert read(model(field(1, field(5, field(8, 1) * 100)))) == {}
    with pytest.raises(LimitError, match="limit of 20"):
        read(model(field(1, b"") * 100))

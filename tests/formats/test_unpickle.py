import argparse
import collections
import io
import pickle
import sys

import pytest

from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.torch import unpickle as module
from releasebuild.formats.weights.torch.unpickle import Placeholder, unpickle


def load(data):
    return unpickle(io.BytesIO(data), {}, lambda saved: saved)


@pytest.mark.parametrize("protocol", range(1, pickle.HIGHEST_PROTOCOL + 1))
def test_plain_values_of_every_protocol(protocol):
    shared = [1.5, None, True, False]
    value = {
        "numbers": [0, 255, 256, 65536, -1, 2**40, -(2**62)],
        "tuples": ((), (1,), (1, 2), (1, 2, 3), (1, 2, 3, 4)),
        "é☃": collections.OrderedDict(b=shared, a=shared),
        3: [str(number) for number in range(2000)],
    }
    loaded = load(pickle.dumps(value, protocol))
    assert loaded == value
    assert loaded["é☃"]["a"] is loaded["é☃"]["b"]


@pytest.mark.parametrize("protocol", range(1, pickle.HIGHEST_PROTOCOL + 1))
def test_other_values_are_placeholders(protocol):
    values = [argparse.Namespace(lr=0.1), {1}, frozenset([1]), b"x", bytearray(b"x"), 2**99, "x" * 20_000, range(3)]
    loaded = load(pickle.dumps(values, protocol))
    assert [type(value) for value in loaded] == [Placeholder] * len(values)
    assert (loaded[0].kind, loaded[0].state) == ("Namespace", {"lr": 0.1})


@pytest.mark.parametrize(
    "template",
    [b"cos\nmkdir\n(%btR.", b"(%bios\nmkdir\n.", b"(cos\nmkdir\n%bo.", b"\x8c\x02os\x8c\x05mkdir\x93%b\x85\x81."],
)
def test_nothing_is_called(tmp_path, template):
    assert load(template % pickle.dumps(str(tmp_path / "made"), 2)[2:-1]).kind == "mkdir"
    assert not (tmp_path / "made").exists()


def test_nothing_is_imported():
    load(b"cthis\ns\n)R.")
    assert "this" not in sys.modules


def test_a_key_that_would_take_forever_to_hash():
    doubling = b")" + b"2\x86" * 200
    assert list(load(b"}" + doubling + b"K\x07s.").values()) == [7]


@pytest.mark.slow
def test_a_deeply_nested_value_is_made_and_freed():
    assert isinstance(load(b")" + b"\x85" * 100_000 + b"."), tuple)


@pytest.mark.parametrize(
    "data", [b"", b"N", b".", b"Nr\xff\xff\xff\xff.", b"h\x05.", b"\x8d" + b"\xff" * 8, b"NNa.", b"}(Nu.", b"\x82\x01."]
)
def test_a_corrupt_pickle(data):
    with pytest.raises(FormatError, match="corrupt"):
        load(data)


@pytest.mark.parametrize(
    ("limit", "data"),
    [
        ("MAX_INSTRUCTIONS", b"N0" * 60),
        ("MAX_CONTAINERS", b"]0" * 200),
        ("MAX_STACK", b"(" * 200),
        ("MAX_TEXT", b"\x8c\x02ab0" * 60),
    ],
)
def test_limits_are_named(monkeypatch, limit, data):
    monkeypatch.setattr(module, limit, 100)
    with pytest.raises(FormatError, match="limit of 100 "):
        load(data + b"N.")

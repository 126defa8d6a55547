import io
import json

import pytest

from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.index import read_index
from support.checkpoints import LFS_POINTER

TEXT = json.dumps({"metadata": {"total_size": 8}, "weight_map": {"a": "./one", "b": "two"}, "note": 1}, indent=2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_reads_an_index_as_editors_save_it(encoding):
    index = read_index(io.BytesIO(f"\n{TEXT}\n\n".replace("\n", "\r\n").encode(encoding)))
    assert index == ({"a": "one", "b": "two"}, {"total_size": 8}, {"note": 1})


@pytest.mark.parametrize("shard", ["../x", "a/../../x", "/etc/x", "..\\x", "C:\\x", ""])
def test_refuses_a_shard_outside_the_folder(shard):
    with pytest.raises(FormatError, match="outside its folder"):
        read_index(io.BytesIO(json.dumps({"weight_map": {"a": shard}}).encode()))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (LFS_POINTER, "Git LFS"),
        (b'{"weight_map": {"a": "x", "a": "y"}}', "duplicate key 'a'"),
        (b'{"weight_map": {"a": 1}}', "no weight_map"),
        (b'{"weight_map": {}}', "lists no tensors"),
        (b'{"weight_map": {"a": "x"}, "metadata": 3}', "metadata"),
        (b'{"weight_map": {"a": "x"}, "n": 1e999}', "not a finite"),
        (b'{"weight_map": ', "not valid JSON"),
    ],
)
def test_refuses_naming_the_cause(data, cause):
    with pytest.raises(FormatError, match=cause):
        read_index(io.BytesIO(data))


@pytest.mark.parametrize(
    ("held", "cause"),
    [
        ({"one": ["a"], "two": []}, "'b' in two, but no shard holds it"),
        ({"one": ["b"], "two": ["a"]}, r"'a' in one, but it is in two \(and 1 more"),
        ({"one": ["a"], "two": ["b", "c"]}, "does not list tensor 'c', which two holds"),
        ({"one": ["a", "b"], "two": ["b"]}, "'b' is in two shards"),
    ],
)
def test_index_and_shards_must_agree_both_ways(held, cause):
    with pytest.raises(FormatError, match=cause):
        read_index(io.BytesIO(TEXT.encode())).check_against(held)

import io
import random

import pytest
import safetensors

from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.safetensors import HeaderEntry, data_order, encode_header, read_header
from releasebuild.formats.weights.tensors.tensor import DTYPE_BITS
from support.checkpoints import LFS_POINTER, Stored, f32, safetensors_file, with_header
from support.fuzz import mutations
from support.seed import SEED

GOOD = safetensors_file({"a": f32(2, 3), "empty": f32(0), "é": Stored("U8", [3], b"abc")}, {"format": "pt"})


def entry(begin=0, end=4, **fields):
    return {"dtype": "F32", "shape": [1], "data_offsets": [begin, end], **fields}


def read(data):
    header = read_header(io.BytesIO(data))
    return {
        name: {"dtype": tensor.dtype, "shape": list(tensor.shape), "data": data[tensor.storage.offset :][: tensor.size]}
        for name, tensor in header.tensors.items()
    }


def test_accepts_what_the_library_does():
    data = with_header({"__metadata__": None, "b": entry(4, 8, note="extra"), "a": entry()}, bytes(range(8)))
    assert read(data) == dict(safetensors.deserialize(data))
    assert list(read(data)) == ["a", "b"]


BAD = {
    "0 bytes": b"",
    "Git LFS": LFS_POINTER,
    "truncated: 3 bytes": b"abc",
    "truncated: it has 20": GOOD[:20],
    "header needs": GOOD[:-1],
    "1 trailing bytes": GOOD + b"\0",
    "limit of 100,000,000": (10**8 + 1).to_bytes(8, "little") + b"{}",
    "ZIP archive or a pickle": b"PK\x03\x04\0\0\x08\x08rest",
    "not UTF-8": with_header(b'{"\xff": 1}'),
    "not a JSON object": with_header([]),
    "duplicate key 'a'": with_header(b'{"a": {}, "a": {}}'),
    "NaN is not a finite": with_header(b'{"a": NaN}'),
    "levels of nesting": with_header(b'{"a":' + b"[" * 100_000),
    "64 levels": with_header(b'{"a":' + b"[" * 70 + b"]" * 70 + b"}"),
    "JSON values": with_header(b'{"a":[' + b"[]," * 2_000_000 + b"0]}"),
    "table of strings": with_header({"__metadata__": {"epoch": 3}}),
    "not valid Unicode": with_header({"\ud800": entry()}, bytes(4)),
    "unknown dtype": with_header({"a": entry(dtype=["F32"])}, bytes(4)),
    "no valid shape": with_header({"a": entry(shape=[True])}, bytes(4)),
    "32 dimensions": with_header({"a": entry(shape=[1] * 33)}, bytes(4)),
    "no valid data_offsets": with_header({"a": entry(4, 0)}, bytes(4)),
    "does not fit F4": with_header({"a": entry(0, 2, dtype="F4", shape=[3])}, bytes(2)),
    "gap of 4 bytes before tensor 'b'": with_header({"a": entry(), "b": entry(8, 12)}, bytes(12)),
    "'a' and 'b' overlap": with_header({"a": entry(), "b": entry(2, 6)}, bytes(6)),
}


@pytest.mark.parametrize("cause", BAD)
def test_refuses_naming_the_cause(cause):
    with pytest.raises(FormatError, match=cause):
        read(BAD[cause])


def test_a_changed_file_is_refused_or_read_as_the_library_reads_it():
    accepted = 0
    for data in mutations(GOOD, 4000):
        try:
            tensors = read(data)
        except FormatError:
            continue
        accepted += 1
        assert tensors == dict(safetensors.deserialize(data))
    assert 0 < accepted < 4000


def test_the_library_reads_what_is_written_and_every_tensor_is_aligned():
    rng = random.Random(SEED)
    dtypes = rng.sample(list(DTYPE_BITS), len(DTYPE_BITS))
    source = safetensors_file(
        {f'"{dtype}\\\n☃': Stored(dtype, [3, 4], rng.randbytes(12 * DTYPE_BITS[dtype] // 8)) for dtype in dtypes}
    )
    tensors, values = read_header(io.BytesIO(source)).tensors, read(source)

    written = encode_header([HeaderEntry.of(*pair) for pair in tensors.items()], {"note": "ü"})
    written += b"".join(values[name]["data"] for name in sorted(tensors, key=lambda n: data_order(tensors[n].dtype)))

    assert dict(safetensors.deserialize(written)) == values
    header = read_header(io.BytesIO(written))
    assert header.metadata == {"note": "ü"}
    assert all(tensor.storage.offset % max(DTYPE_BITS[tensor.dtype] // 8, 1) == 0 for tensor in header.tensors.values())

import io
import struct
from contextlib import suppress

import gguf
import numpy as np
import pytest

from releasebuild.formats.errors import FormatError, LimitError
from releasebuild.formats.weights import gguf as ours
from releasebuild.formats.weights.gguf import BLOCK_TYPES, GgufArray, part_names, read_gguf
from support.checkpoints import LFS_POINTER
from support.fuzz import mutations
from support.gguf_files import write_gguf


def read(data):
    return read_gguf(io.BytesIO(data))


def text(value):
    return struct.pack("<Q", len(value)) + value


def raw(keys=(), tensors=(), data=bytes(4096)):
    return b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys)) + b"".join([*keys, *tensors]) + data


def tensor(name=b"w", shape=(8,), kind=0, offset=0):
    return text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)


@pytest.fixture
def sound(tmp_path):
    return write_gguf(tmp_path / "a.gguf").read_bytes()


@pytest.mark.parametrize("order", gguf.GGUFEndian)
def test_every_type_is_read_as_the_gguf_package_reads_it(tmp_path, order):
    kinds = [gguf.GGMLQuantizationType(number) for number in BLOCK_TYPES]
    tensors = {kind.name: (np.zeros((3, 2 * gguf.GGML_QUANT_SIZES[kind][1]), "u1"), kind) for kind in kinds}
    path = write_gguf(tmp_path / "a.gguf", tensors, endianess=order)
    header = read(path.read_bytes())
    assert header.tensors == {
        each.name: (each.tensor_type.name, tuple(each.shape[::-1]), each.data_offset, each.n_bytes)
        for each in gguf.GGUFReader(path).tensors
    }
    assert header.metadata == {
        "general.architecture": "llama",
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": GgufArray(4),
        "tokenizer.ggml.scores": GgufArray(4),
        "tokenizer.ggml.eos_token_id": 2,
    }


def test_a_file_that_is_cut_anywhere_is_truncated(sound):
    for size in range(1, len(sound)):
        with pytest.raises(FormatError, match="is truncated"):
            read(sound[:size])


def test_damage_gives_an_error_or_tensors_inside_the_file(sound):
    for data in mutations(sound, 2000):
        with suppress(FormatError):
            assert all(each.offset + (each.size or 0) <= len(data) for each in read(data).tensors.values())


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (LFS_POINTER, "Git LFS"),
        (b"lmgg" + bytes(40), "not a GGUF file"),
        (b"GGUF\x01" + bytes(40), "version 1"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0), "past the end"),
        (raw([struct.pack("<Q", 2**63)]), "past the end"),
        (raw([text(b"k") + struct.pack("<IIQ", 9, 4, 2**62)]), "past the end"),
        (raw([text(b"k") + struct.pack("<IIQQ", 9, 8, 2, 2**64 - 1)]), "past the end"),
        (raw([text(b"k") + struct.pack("<IIQ", 9, 9, 1)]), "the type 9"),
        (raw([text(b"k") + bytes(5)] * 2), "the key 'k' twice"),
        (raw([text(b"general.alignment") + struct.pack("<II", 4, 0)]), "not a power of 2"),
        (raw(tensors=[tensor(), tensor(offset=32)]), "the tensor 'w' twice"),
        (raw(tensors=[tensor(), tensor(b"v")]), "overlap"),
        (raw(tensors=[tensor(offset=4)]), "multiple of 32"),
        (raw(tensors=[tensor(shape=[2**63] * 4)]), "is truncated"),
        (raw(tensors=[tensor(shape=[1] * 33)]), "32 dimensions"),
        (raw(tensors=[tensor(kind=2)]), "whole blocks of Q4_0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_absurd_file_gets_a_clear_error(data, expected):
    with pytest.raises(FormatError, match=expected):
        read(data)


@pytest.mark.parametrize("limit", ["MAX_ENTRIES", "MAX_STRINGS", "MAX_TEXT_SIZE"])
def test_limits(sound, monkeypatch, limit):
    monkeypatch.setattr(ours, limit, 2)
    with pytest.raises(LimitError, match="limit of 2"):
        read(sound)


def test_a_newer_type_has_no_size():
    assert read(raw(tensors=[tensor(kind=137)])).tensors == {"w": ("type 137", (8,), 64, None)}


def test_each_part_names_all_parts(tmp_path):
    write_gguf(tmp_path / "a.gguf", split_max_tensors=2)
    names = ["a-00001-of-00002.gguf", "a-00002-of-00002.gguf"]
    first, second = (read((tmp_path / name).read_bytes()).metadata for name in names)
    assert part_names(names[0], first) == part_names(names[1], second) == names
    assert part_names("merged.gguf", {"split.count": 0}) == ["merged.gguf"]
    with pytest.raises(FormatError, match="is part 2 of 2"):
        part_names(names[0], second)

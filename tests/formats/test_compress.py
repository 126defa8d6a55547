import json
import random
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from releasebuild.formats.compression import compress
from releasebuild.steps.files.tar_pack import GZIP
from support.packing import tool
from support.seed import SEED

rng = random.Random(SEED)


def weights(size):
    values = np.random.default_rng(SEED).normal(0, 0.02, size // 2).astype("<f4")
    return (values.view("<u4") >> 16).astype("<u2").tobytes()


def records():
    return json.dumps([{"step": step, "loss": round(rng.random(), 4)} for step in range(30_000)], indent=2).encode()


def prose():
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 9))) for _ in range(3000)]
    return " ".join(rng.choices(words, k=200_000)).encode() + bytes(512)


def cut(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


@pytest.mark.parametrize("size", [0, 1, compress.CHUNK_SIZE, compress.CHUNK_SIZE + 1])
def test_gzip_is_one_member(size):
    data = weights(size + 1)[:size]
    inflater = zlib.decompressobj(31)
    assert inflater.decompress(b"".join(compress.gzip([data], 6))) == data
    assert (inflater.eof, inflater.unused_data) == (True, b"")


def test_gzip_depends_on_neither_threads_nor_pieces():
    data = weights(2_500_000) + b"text " * 100_000
    with ThreadPoolExecutor(3) as pool:
        assert b"".join(compress.gzip(cut(data, 70_001), 6, pool.map)) == b"".join(compress.gzip([data], 6))


@pytest.mark.needs("zstd")
def test_zstd_depends_on_neither_threads_nor_pieces():
    data = weights(1_000_000) * 6  # several of the library's jobs at this level
    packed = b"".join(compress.zstd([data], 1, threads=1))
    assert b"".join(compress.zstd(cut(data, 70_001), 1, threads=4)) == packed
    assert tool("zstd", "-d", input=packed) == data


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "allowance"),
    [
        pytest.param(lambda: weights(1_500_000), 1.01, id="weights"),
        pytest.param(lambda: weights(20_000) * 60, 1.1, id="repeated rows"),
        pytest.param(lambda: weights(700_000) + bytes(300_000), 1.01, id="weights and zeros"),
        pytest.param(records, 1.03, id="json"),
        pytest.param(prose, 1.03, id="text"),
    ],
)
def test_size_is_close_to_gzips(make, allowance):
    data = make()
    assert len(b"".join(compress.gzip([data], GZIP.default_level))) <= allowance * len(tool("gzip", input=data))

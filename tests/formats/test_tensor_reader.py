import math
import random
import tracemalloc
import zlib
from contextlib import closing

import numpy as np
import pytest

from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.tensors import gather
from releasebuild.formats.weights.tensors.reader import TensorReader
from releasebuild.formats.weights.tensors.tensor import Storage, StridedView, Tensor
from support.checkpoints import values_of
from support.seed import SEED


def strided(dtype, storage_size, start, layout):
    size = math.prod(layout.shape) * layout.item_size
    return Tensor(dtype, layout.shape, size, Storage(0, storage_size), start, layout)


@pytest.mark.parametrize("tile_size", [600, 5000, gather.TILE_SIZE])
def test_any_strides_give_what_numpy_gives(tmp_path, monkeypatch, tile_size):
    monkeypatch.setattr(gather, "TILE_SIZE", tile_size)
    rng = random.Random(SEED)
    data = rng.randbytes(1 << 20)
    path = tmp_path / "storage"
    path.write_bytes(data)
    for _ in range(60):
        item, swap, negate = rng.choice([1, 2, 4, 8]), rng.random() < 0.3, rng.random() < 0.3
        shape = tuple(rng.choice([1, 2, 3, 7, 9]) for _ in range(rng.randrange(5)))
        strides = tuple(rng.choice([0, 1, 2, 9, 81, 700, 3001]) for _ in shape)
        start = rng.randrange(50) * item
        expected = np.ndarray(shape, f"{'<>'[swap]}i{item}", data, start, [s * item for s in strides]).reshape(-1)
        tensor = strided(f"I{8 * item}", len(data), start, StridedView(item, shape, strides, swap, negated=negate))
        assert values_of(path, tensor) == (-expected if negate else expected).astype(f"<i{item}").tobytes()


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "columns"), [(3000, 4096), (1 << 20, 12), (12, 1 << 20)])
def test_a_large_transposed_tensor_takes_little_memory(tmp_path, rows, columns):
    stored = np.arange(rows * columns, dtype="<u4").reshape(rows, columns)
    stored.tofile(tmp_path / "storage")
    tensor = strided("U32", stored.nbytes, 0, StridedView(4, (columns, rows), (1, columns)))
    crc = 0
    tracemalloc.start()
    with closing(TensorReader(tmp_path, lambda: None)) as reader:
        for chunk in reader.chunks(str(tmp_path / "storage"), tensor):
            crc = zlib.crc32(chunk, crc)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert crc == zlib.crc32(stored.T.copy())
    assert peak < stored.nbytes / 2


def deflated(tmp_path, data, **changes):
    packed = zlib.compress(data)[2:-4]
    (tmp_path / "storage").write_bytes(packed)
    return Storage(0, len(data), len(packed), zlib.crc32(data))._replace(**changes)


def test_a_slice_of_a_deflated_storage(tmp_path):
    data = bytes(range(256)) * 20_000
    tensor = Tensor("U8", (3_000_000,), 3_000_000, deflated(tmp_path, data), start=1_000_001)
    assert values_of(tmp_path / "storage", tensor) == data[1_000_001:4_000_001]
    assert [path.name for path in tmp_path.iterdir()] == ["storage"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"size": 99}, "more than"), ({"size": 101}, "less than"), ({"crc": 1}, "CRC"), ({"deflated_size": 999}, "trunc")],
)
def test_a_deflated_storage_must_be_as_stated(tmp_path, changes, cause):
    with pytest.raises(FormatError, match=cause):
        values_of(tmp_path / "storage", Tensor("U8", (4,), 4, deflated(tmp_path, bytes(100), **changes)))


def test_a_view_checks_the_crc_of_its_whole_storage(tmp_path):
    (tmp_path / "storage").write_bytes(b"abcdefgX")
    with pytest.raises(FormatError, match="CRC"):
        values_of(tmp_path / "storage", Tensor("U8", (2,), 2, Storage(0, 8, crc=zlib.crc32(b"abcdefgh"))))

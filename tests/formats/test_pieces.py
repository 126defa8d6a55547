import json
import random
import resource
import tracemalloc
import zlib
from contextlib import closing
from itertools import pairwise

import numpy as np
import pytest

from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.tensors import reader as reading
from releasebuild.formats.weights.tensors.reader import WeightReader
from releasebuild.formats.weights.tensors.tensor import Piece, PieceError, Storage, StridedView, Tensor, Weight, join
from support.seed import SEED


def save(folder, name, values, corner, transposed=False):
    data = values.tobytes("F" if transposed else "C")
    (folder / name).write_bytes(b"pad" + data)
    strides = tuple(int(np.prod(values.shape[:axis])) for axis in range(values.ndim))
    layout = StridedView(4, values.shape, strides) if transposed and data else None
    return Piece(
        name, Tensor("U32", values.shape, len(data), Storage(3, len(data), crc=zlib.crc32(data)), 0, layout), corner
    )


def chunks(folder, weight):
    paths = {piece.file: str(folder / piece.file) for piece in weight.pieces}
    with closing(WeightReader(paths, folder, lambda: None)) as reader:
        yield from reader.chunks("w", Weight.from_json(json.loads(json.dumps(weight))))


def cut(rng, box, depth):
    """Each part is cut on its own, so the result is rarely a grid. Some parts are empty."""
    if not depth or not box:
        return [box]
    axis = rng.randrange(len(box))
    first, end = box[axis]
    edges = [first, *sorted(rng.randint(first, end) for _ in range(rng.randrange(3))), end]
    return [part for span in pairwise(edges) for part in cut(rng, (*box[:axis], span, *box[axis + 1 :]), depth - 1)]


@pytest.mark.slow
@pytest.mark.parametrize("band_size", [8, 100, reading.BAND_SIZE])
def test_any_cut_is_joined_and_any_missing_piece_is_seen(tmp_path, monkeypatch, band_size):
    monkeypatch.setattr(reading, "BAND_SIZE", band_size)
    rng = random.Random(SEED + band_size)
    for _ in range(40):
        shape = tuple(rng.choice([1, 2, 5, 8]) for _ in range(rng.randrange(4)))
        whole = np.arange(np.prod(shape), dtype="<u4").reshape(shape if rng.random() < 0.8 else -1)
        boxes = cut(rng, tuple((0, size) for size in whole.shape), 3)
        pieces = [
            save(
                tmp_path, str(n), whole[(*(slice(*s) for s in box), ...)], tuple(s[0] for s in box), rng.random() < 0.2
            )
            for n, box in enumerate([*boxes, *rng.sample(boxes, 1)])
        ]
        rng.shuffle(pieces)
        assert b"".join(chunks(tmp_path, join("U32", shape, pieces))) == whole.tobytes()
        lost = rng.choice([piece for piece in pieces if piece.tensor.size]).box
        with pytest.raises(FormatError, match="has no piece for its element"):
            join("U32", shape, [piece for piece in pieces if piece.box != lost])


@pytest.mark.parametrize(
    ("corners", "cause"),
    [([0, 1, 2], r"overlap at \[1, 0\]"), ([0, 3], "does not fit"), ([0, 0], r"no piece for its element \[2, 0\]")],
)
def test_pieces_must_tile_the_tensor(tmp_path, corners, cause):
    pieces = [save(tmp_path, str(n), np.zeros((2, 3), "<u4"), (row, 0)) for n, row in enumerate(corners)]
    with pytest.raises(FormatError, match=cause):
        join("U32", (4, 3), pieces)


def test_replicas_must_be_equal(tmp_path):
    values = np.zeros(300_000, "<u4")
    first = save(tmp_path, "rank0", values, (0,))
    values[-1] = 1
    with pytest.raises(PieceError, match="replica of tensor 'w' differs from that in rank0") as raised:
        list(chunks(tmp_path, join("U32", values.shape, [first, save(tmp_path, "rank1", values, (0,))])))
    assert raised.value.file == "rank1"


@pytest.mark.parametrize("corner", [(2, 0), (0, 2)])
def test_a_damaged_piece_is_named(tmp_path, corner):
    pieces = [save(tmp_path, name, np.ones((2, 2), "<u4"), at) for name, at in (("a", (0, 0)), ("b", corner))]
    (tmp_path / "b").write_bytes(bytes(19))
    with pytest.raises(PieceError, match="CRC") as raised:
        list(chunks(tmp_path, join("U32", (corner[0] + 2, corner[1] + 2), pieces)))
    assert raised.value.file == "b"


@pytest.mark.slow
def test_columns_in_1024_files_take_few_descriptors_and_little_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "BAND_SIZE", 4 << 20)
    whole = np.arange(1024 * 6144, dtype="<u4").reshape(1024, 6144)
    weight = join("U32", whole.shape, [save(tmp_path, str(n), whole[:, n : n + 6], (0, n)) for n in range(0, 6144, 6)])
    limits, crc = resource.getrlimit(resource.RLIMIT_NOFILE), 0
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    tracemalloc.start()
    try:
        for chunk in chunks(tmp_path, weight):
            crc = zlib.crc32(chunk, crc)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert crc == zlib.crc32(whole)
    assert peak < whole.nbytes * 0.6

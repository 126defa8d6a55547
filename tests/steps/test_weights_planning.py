import random

from releasebuild.checkpoints.planning import split
from releasebuild.formats.weights.safetensors import HeaderEntry, encode_header
from releasebuild.formats.weights.tensors.tensor import Storage, Tensor
from support.seed import SEED


def file_size(entries):
    return len(encode_header(entries, {})) + sum(entry.size for entry in entries)


def test_every_shard_fits_and_could_take_no_more():
    rng = random.Random(SEED)
    for _ in range(50):
        sizes = [rng.choice([0, 8, 96, 1000, 9000]) for _ in range(rng.randrange(1, 80))]
        entries = [
            HeaderEntry.of(f"t{number}", Tensor(rng.choice(["U8", "F64"]), (size,), size, Storage(0, size)))
            for number, size in enumerate(sizes)
        ]
        limit = rng.choice([100, 1200, 10_000, 100_000])
        runs = list(split(entries, {}, limit))
        assert [entry for span, _ in runs for entry in entries[span]] == entries
        for span, size in runs:
            assert size == file_size(entries[span])
            assert size <= limit or len(entries[span]) == 1
            assert span.stop == len(entries) or file_size(entries[span.start : span.stop + 1]) > limit

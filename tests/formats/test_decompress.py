import lzma
import random

import pytest
import zstandard

from releasebuild.formats.compression.decompress import Decompressor, detect_codec
from releasebuild.formats.errors import FormatError
from support.seed import SEED
from support.shards import COMPRESS

every_codec = pytest.mark.parametrize("codec", COMPRESS)
TEXT = bytes(random.Random(SEED).choices(b"abcdefgh", k=3000))


def decompressor(data, chunk_size=1 << 20):
    chunks = (data[at : at + chunk_size] for at in range(0, len(data), chunk_size))
    return Decompressor(detect_codec(data), chunks)


@every_codec
@pytest.mark.parametrize("chunk_size", [1, 7, 1 << 20])
def test_joined_and_padded_streams_inflate_however_they_are_chunked(codec, chunk_size):
    source = decompressor(COMPRESS[codec](TEXT) + bytes(20) + COMPRESS[codec](b"more") + bytes(4), chunk_size)
    assert b"".join(source) == TEXT + b"more"
    assert (source.codec.name, source.first_stream_size, source.trailing_data) == (codec, len(TEXT), False)


@every_codec
def test_trailing_data_is_noticed(codec):
    source = decompressor(COMPRESS[codec](TEXT) + b"log line")
    assert b"".join(source) == TEXT
    assert source.trailing_data


@every_codec
def test_every_truncation_is_an_error(codec):
    data = COMPRESS[codec](TEXT[:300])
    for length in range(10, len(data)):
        with pytest.raises(FormatError, match="truncated"):
            list(decompressor(data[:length]))


@every_codec
def test_a_flipped_bit_never_gives_other_bytes(codec):
    rng, data = random.Random(SEED), COMPRESS[codec](TEXT)
    for _ in range(100):
        changed = bytearray(data)
        changed[rng.randrange(10, len(data))] ^= 1 << rng.randrange(8)
        try:
            assert b"".join(decompressor(bytes(changed))) == TEXT
        except FormatError:
            continue


@every_codec
def test_a_bomb_comes_out_in_bounded_pieces(codec):
    size = 24 << 20 if codec == "zstd" else 4 << 20
    sizes = [len(piece) for piece in decompressor(COMPRESS[codec](bytes(size)))]
    assert sum(sizes) == size
    assert max(sizes) < size


def test_zstd_may_start_with_a_skippable_frame():
    data = b"\x50\x2a\x4d\x18\x04\0\0\0skip" + zstandard.compress(TEXT)
    assert b"".join(decompressor(data)) == TEXT


def test_a_huge_zstd_window_is_refused_by_name():
    frame = b"\x28\xb5\x2f\xfd\x00" + bytes([(30 - 10) << 3]) + b"\x09\0\0a"
    with pytest.raises(FormatError, match="limit of 128 MiB"):
        list(decompressor(frame))


def test_the_largest_xz_preset_is_within_the_limit():
    data = lzma.compress(TEXT, filters=[{"id": lzma.FILTER_LZMA2, "preset": 0, "dict_size": 64 << 20}])
    assert b"".join(decompressor(data)) == TEXT

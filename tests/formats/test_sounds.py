import pytest

from releasebuild.formats.sounds import is_cut_wav
from support.shards import wav

WAV = wav()
WITH_NOTE = WAV[:4] + (len(WAV) + 4).to_bytes(4, "little") + WAV[8:36] + b"LIST\3\0\0\0abc\0" + WAV[36:]


@pytest.mark.parametrize("data", [WAV, WITH_NOTE], ids=["plain", "with a note"])
def test_a_wav_file_is_cut_wherever_it_ends_early(data):
    assert [size for size in range(4, len(data) + 1) if not is_cut_wav(data[:size], size)] == [len(data)]
    assert not is_cut_wav(data[:64], len(data) + 128)


@pytest.mark.parametrize("stated", [0, 0x7FFFF000, 0x80000000, 0xFFFFFFFF])
def test_a_wav_file_from_a_pipe_is_not_cut(stated):
    assert not is_cut_wav(WAV[:40] + stated.to_bytes(4, "little") + WAV[44:], len(WAV))

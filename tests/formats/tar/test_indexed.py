import contextlib
import gzip
import io
import os
import pickle
import random
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from zlib import crc32

import numpy
import pytest

import releasebuild as rb
from releasebuild.formats.tar.native import NativeIndex, Stamp
from releasebuild.formats.tar.scanner import Scanner
from support.seed import SEED
from support.shards import COMPRESS, DATA, case_path, make_tar

MEMBERS = [("a.txt", b"first"), ("n" * 150 + ".txt", b"long"), ("caf\udce9.bin", bytes(700)), ("empty.txt", b"")]


@pytest.fixture
def shard(tmp_path):
    path = tmp_path / "shard.tar"
    path.write_bytes(make_tar([*MEMBERS[:1], ("folder", {tarfile.DIRTYPE}), *MEMBERS[1:]]))
    return path


@pytest.fixture(params=["plain", "gzip without the extra", *COMPRESS])
def any_shard(request, shard, monkeypatch):
    codec, _, without_extra = request.param.partition(" ")
    if without_extra:
        monkeypatch.setitem(sys.modules, "indexed_gzip", None)
    if codec != "plain":
        shard.write_bytes(COMPRESS[codec](shard.read_bytes()))
    return shard


def write_index(shard):
    with shard.open("rb") as file:
        files = [member for member in Scanner(file) if member.kind == "file"]
        index = NativeIndex.of(Stamp.of(file), files)
    path = shard.with_suffix(".index")
    path.write_bytes(index.render())
    return path


def in_child(function):
    """Whether the function returns something true in a forked process."""
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    passed = False
    try:
        passed = function()
    finally:
        os._exit(0 if passed else 1)


@pytest.mark.parametrize("indexed", [False, True])
def test_reads_in_any_order(any_shard, indexed):
    with rb.IndexedTar(any_shard, index=write_index(any_shard) if indexed else None) as tar:
        assert list(tar) == MEMBERS
        assert [tar[position] for position in (3, 0, -2, numpy.int64(1))] == [MEMBERS[at] for at in (3, 0, 2, 1)]
        assert [tar[name] for name in tar.names()] == MEMBERS
        assert tar.get_file(0)[1].read() == b"first"


def test_without_an_index_nothing_is_written(shard):
    rb.IndexedTar(shard).close()
    assert list(shard.parent.iterdir()) == [shard]


def test_what_is_not_there_raises(shard):
    with rb.IndexedTar(shard) as tar:
        assert ("a.txt" in tar, "folder" in tar) == (True, False)
        with pytest.raises(KeyError):
            tar["b.txt"]
        with pytest.raises(IndexError):
            tar[4]
    with pytest.raises(ValueError, match="closed"):
        tar[0]


def test_get_at_offset_takes_either_header_of_a_long_name(shard):
    with rb.IndexedTar(shard) as tar:
        assert [tar.get_at_offset(offset) for offset in (0, 1536, 2560)] == [MEMBERS[0], MEMBERS[1], MEMBERS[1]]
        for offset in (-512, 512, 1024, 1 << 30):
            with pytest.raises(ValueError, match="no file whose header"):
                tar.get_at_offset(offset)


def test_the_last_of_two_names_wins():
    with rb.IndexedTar(io.BytesIO(make_tar([("a", b"old"), ("a", b"new")]))) as tar:
        assert (len(tar), tar["a"], tar[0]) == (2, ("a", b"new"), ("a", b"old"))


def test_an_open_file_stays_open(shard):
    with shard.open("rb") as file:
        with rb.IndexedTar(file) as tar:
            assert list(tar) == MEMBERS
        assert file.read(5) == b"a.txt"


def test_gunzip_inflates_only_gzipped_members():
    packed = gzip.compress(b"inner")
    data = make_tar([("a.JPEG", packed), ("b.JPEG", b"plain"), ("c.JPEG", packed[:-3])])
    assert rb.IndexedTar(io.BytesIO(data))[0] == ("a.JPEG", packed)
    with rb.IndexedTar(io.BytesIO(data), gunzip=True) as tar:
        assert [tar[0][1], tar[1][1]] == [b"inner", b"plain"]
        with pytest.raises(ValueError, match=r"c\.JPEG at offset 2048 is truncated"):
            tar[2]


def test_is_safe_across_threads(any_shard):
    positions = random.Random(SEED).choices(range(4), k=200)
    with rb.IndexedTar(any_shard) as tar, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(tar.get_at_index, positions)) == [MEMBERS[position] for position in positions]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_survives_fork_and_pickling(any_shard, monkeypatch):
    monkeypatch.chdir(any_shard.parent)
    with rb.IndexedTar(any_shard.name) as tar:
        monkeypatch.chdir("/")
        assert tar[2] == MEMBERS[2]
        assert in_child(lambda: list(tar) == MEMBERS)
        with pickle.loads(pickle.dumps(tar)) as copy:
            assert list(copy) == list(tar) == MEMBERS


def test_a_shard_in_memory_can_be_pickled(shard):
    assert list(pickle.loads(pickle.dumps(rb.IndexedTar(io.BytesIO(shard.read_bytes()))))) == MEMBERS


@pytest.mark.parametrize(
    ("case", "cause"),
    [("truncated_in_data", "truncated"), ("zero_bytes", "empty"), ("gnu_sparse", "sparse"), ("concatenated", "after")],
)
def test_a_bad_shard_is_refused_by_name(case, cause):
    with pytest.raises(ValueError, match=rf"{case}\.tar: .*{cause}"):
        rb.IndexedTar(case_path(case))


def test_an_index_of_another_shard_of_the_same_size_is_refused(shard):
    index, size = write_index(shard), shard.stat().st_size
    shard.write_bytes(make_tar(MEMBERS[::-1]))
    assert shard.stat().st_size == size
    with pytest.raises(ValueError, match=r"shard\.tar: does not fit its index"):
        rb.IndexedTar(shard, index=index)


def test_a_change_in_the_middle_never_gives_another_files_bytes(shard):
    members = [(f"{number}.txt", b"%d" % number) for number in range(400)]
    shard.write_bytes(make_tar(members))
    index = write_index(shard)
    members[200], members[201] = members[201], members[200]
    shard.write_bytes(make_tar(members))
    with pytest.raises(ValueError, match=r"200\.txt is no longer at offset"):
        rb.IndexedTar(shard, index=index)[200]


def test_a_damaged_index_is_refused(shard):
    index = write_index(shard)
    data = index.read_bytes()
    for at in range(0, len(data), 5):
        for changed in (data[:at], data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]):
            index.write_bytes(changed)
            with pytest.raises(ValueError, match=r"shard\.index: "):
                rb.IndexedTar(shard, index=index)


@pytest.mark.slow
def test_a_forged_index_gives_the_right_bytes_or_an_error(any_shard):
    rng, index = random.Random(SEED), write_index(any_shard)
    data = index.read_bytes()
    for _ in range(40):
        body = bytearray(data[16:])
        body[rng.choice([0, 7, *range(48, 176)])] = rng.randrange(256)
        index.write_bytes(data[:12] + crc32(body).to_bytes(4, "little") + body)
        with contextlib.suppress(ValueError), rb.IndexedTar(any_shard, index=index) as tar:
            assert set(tar) <= set(MEMBERS)


def test_a_newer_index_asks_for_an_upgrade(shard):
    index = write_index(shard)
    index.write_bytes(index.read_bytes().replace(b"IDX\1", b"IDX\2"))
    with pytest.raises(ValueError, match=r"version 2.*upgrade"):
        rb.IndexedTar(shard, index=index)


def test_the_stored_index_of_version_1_opens():
    """Released datasets hold such files, so this one is never regenerated."""
    index = DATA / "compat/shard-v1.tar.index"
    assert index.read_bytes().startswith(b"RBTARIDX\1\0\0\0")
    with rb.IndexedTar(DATA / "compat/shard-v1.tar", index=index) as tar:
        assert list(tar) == MEMBERS


def test_the_callback_hears_start_and_end_once(shard):
    calls = []
    tar = rb.IndexedTar(shard, cleanup_callback=lambda path, fd, phase: calls.append((path, os.read(fd, 0), phase)))
    tar.close()
    tar.close()
    assert calls == [(str(shard), b"", "start"), (str(shard), b"", "end")]


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_the_last_reader_deletes_a_cached_shard(shard):
    first = rb.IndexedTar(shard, cleanup_callback=rb.keep_while_reading)
    assert in_child(lambda: first.close() or shard.exists())
    second = pickle.loads(pickle.dumps(first))
    first.close()
    assert shard.exists()
    second.close()
    assert not shard.exists()


def test_a_fresh_download_under_the_same_name_is_kept(shard):
    with rb.IndexedTar(shard, cleanup_callback=rb.keep_while_reading):
        shard.unlink()
        shard.write_bytes(b"fresh")
    assert shard.read_bytes() == b"fresh"


def test_importing_the_reader_loads_no_engine():
    code = "import sys; from releasebuild import IndexedTar, keep_while_reading; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = ("releasebuild.engine", "releasebuild.api", "releasebuild.spec", "pluggy", "numpy")
    assert "releasebuild.formats.tar.keep" in modules
    assert [module for module in modules if module.startswith(heavy)] == []

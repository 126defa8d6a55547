import io
import os
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import releasebuild as rb
from releasebuild.formats.tar import indexed_samples
from support.seed import SEED
from support.shards import COMPRESS, SerialProject, case_path, make_tar

READERS = [rb.read_samples, rb.IndexedSamples]
MEMBERS = [("a.JPG", b"1"), ("README", b"-"), ("a.seg.png", b"2"), ("v1.0/b.jpg", b""), ("v1.0/b.seg.png", b"4")]
SAMPLES = [{"__key__": "a", "jpg": b"1", "seg.png": b"2"}, {"__key__": "v1.0/b", "jpg": b"", "seg.png": b"4"}]


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("codec", [None, *COMPRESS])
def test_members_are_grouped_by_key(tmp_path, reader, codec):
    (tmp_path / "0.tar").write_bytes(COMPRESS.get(codec, bytes)(make_tar(MEMBERS)))
    assert list(reader(tmp_path / "0.tar")) == SAMPLES


def test_a_pipe_can_be_read():
    with subprocess.Popen(["cat", case_path("gzipped")], stdout=subprocess.PIPE) as cat:
        assert list(rb.read_samples(cat.stdout)) == list(rb.read_samples(case_path("gzipped")))


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("truncated_in_data", "truncated"),
        ("bad_header_checksum", "checksum"),
        ("gzip_bad_crc", "CRC"),
        ("duplicate_name", "duplicate"),
        ("concatenated", "after the end"),
        ("git_lfs_pointer", "LFS"),
    ],
)
def test_a_damaged_shard_raises_with_its_name(reader, case, cause):
    with pytest.raises(rb.FormatError, match=rf"{case}\.tar.*: .*{cause}"):
        list(reader(case_path(case)))


def test_a_last_sample_that_is_cut_short_is_never_yielded():
    samples = rb.read_samples(io.BytesIO(make_tar(MEMBERS)[:3584]))
    assert next(samples) == SAMPLES[0]
    with pytest.raises(rb.FormatError, match=r"v1\.0/b, lacks seg\.png"):
        next(samples)


def test_positions_run_on_over_shards_from_threads_and_after_pickling(tmp_path, monkeypatch):
    counts = {"a/0.tar": 3, "a/1.tar": 0, "a/2.tgz": 2, "b/0.tar": 1, ".trash/0.tar": 1}
    for name, count in counts.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        data = make_tar([(f"{number}.txt", f"{name} {number}".encode()) for number in range(count)])
        (tmp_path / name).write_bytes(COMPRESS["gzip"](data) if name.endswith("gz") else data)
    texts = [b"a/0.tar 0", b"a/0.tar 1", b"a/0.tar 2", b"a/2.tgz 0", b"a/2.tgz 1", b"b/0.tar 0"]
    monkeypatch.chdir(tmp_path)
    samples = pickle.loads(pickle.dumps(rb.IndexedSamples(".")))
    monkeypatch.chdir("/")
    positions = random.Random(SEED).choices(range(-6, 6), k=100)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda at: samples[at]["txt"], positions)) == [texts[at] for at in positions]
    with pytest.raises(IndexError):
        samples[6]


def test_a_shard_that_changes_later_raises(tmp_path):
    shard = tmp_path / "0.tar"
    shard.write_bytes(make_tar(MEMBERS))
    samples = rb.IndexedSamples([shard])
    assert samples[1] == SAMPLES[1]
    for changed in (make_tar(MEMBERS[::-1]), b""):
        shard.write_bytes(changed)
        with pytest.raises(rb.FormatError, match=r"0\.tar: does not fit"):
            samples[1]


@pytest.mark.parametrize(("option", "used"), [("", True), ('members = "*.png"', False), ('members = "a.*"', False)])
def test_an_index_spares_the_scan_only_if_it_lists_every_file(tmp_path, monkeypatch, option, used):
    project = SerialProject(tmp_path)
    shard = project.write("shards/0.tar", make_tar(MEMBERS))
    project.spec(f'[steps.index]\nuses = "tar-index"\ninputs = "shards/*.tar"\noutput = "shards"\n{option}')
    project.build()
    if used:
        monkeypatch.delattr(indexed_samples, "Scanner")
    assert list(rb.IndexedSamples(shard)) == SAMPLES
    monkeypatch.undo()
    shard.write_bytes(make_tar(MEMBERS[:1]))
    assert list(rb.IndexedSamples(shard)) == [{"__key__": "a", "jpg": b"1"}]


def test_a_plugin_gives_its_inputs_and_fails_without_a_traceback(tmp_path):
    project = SerialProject(tmp_path)
    project.write("shards/0.tar", make_tar(MEMBERS))
    project.write(
        "count.py",
        """
import releasebuild as rb

class Count(rb.Step):
    name, produces = "count", "file"

    def run(self, ctx):
        ctx.output.write_json([len(list(rb.read_samples(ctx.inputs[0]))), len(rb.IndexedSamples(ctx.inputs))])

@rb.hookimpl
def releasebuild_steps():
    return [Count]
""",
    )
    project.spec('plugins = ["count.py"]\n[steps.count]\nuses = "count"\ninputs = "shards"\noutput = "n.json"')
    project.build()
    assert project.read("n.json").split() == [b"[", b"2,", b"2", b"]"]
    project.write("shards/1.tar", make_tar(MEMBERS)[:700])
    (message,) = project.build(exit=1).errors
    assert message.startswith("shards/1.tar: is truncated")


def test_open_readers_hold_no_descriptor(tmp_path):
    (tmp_path / "0.tar").write_bytes(make_tar(MEMBERS))
    before = len(os.listdir("/dev/fd"))
    readers = [reader(tmp_path / "0.tar") for reader in (rb.IndexedTar, rb.IndexedSamples) for _ in range(20)]
    assert all(reader[0] for reader in readers)
    assert len(os.listdir("/dev/fd")) <= before


def test_importing_the_readers_loads_no_engine():
    code = "import sys; from releasebuild import IndexedSamples, read_samples; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in modules if name.startswith(("releasebuild.engine", "pluggy", "numpy"))] == []

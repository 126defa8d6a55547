"""Shards and their indexes against webdataset, wids, GNU tar and torch's DataLoader."""

import json
import os
import random
import resource
import subprocess
import tarfile

import pytest
import torch.utils.data
import webdataset
import wids
from webdataset.tariterators import base_plus_ext

import releasebuild as rb
from releasebuild.formats.tar.samples import split_name
from support.seed import SEED
from support.shards import CASES, COMPRESS, FORMATS, case_path, make_tar, random_members

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


def index_spec(project, format_):
    project.spec(f'[steps.index]\nuses = "tar-index"\ninputs = "shards"\nformats = "{format_}"\noutput = "index"')


def loaded(path):
    return list(webdataset.tariterators.tarfile_samples([{"url": str(path)}]))


def test_names_split_as_the_loader_splits_them():
    rng = random.Random(SEED)
    for _ in range(50_000):
        name = "".join(rng.choices("ab./\n", k=rng.randint(1, 9)))
        assert (split_name(name) or (None, None)) == base_plus_ext(name), name


def test_counts_equal_the_loaders(project):
    rng = random.Random(SEED)
    expected = {}
    for number in range(30):
        pieces = ("a", "a", "b", ".", "/", "__", "___", "é", "x" * 60)
        members = [member for member in random_members(rng, 60, pieces) if "/._" not in member[0]]
        members = list({name.lower(): (name, data) for name, data in members}.values())
        members.insert(rng.randrange(40), ("a.link", {tarfile.SYMTYPE}))
        members = sorted(members, key=lambda member: member[0]) if number % 2 else members
        data, codec = make_tar(members, rng.choice(["gnu", "pax"])), rng.choice([None, "gzip", "xz", "bzip2"])
        samples = loaded(project.write(f"shards/s{number}/0.tar", COMPRESS[codec](data) if codec else data))
        size = sum(len(value) for sample in samples for value in sample.values() if isinstance(value, bytes))
        expected[f"s{number}"] = len(samples), size
    project.spec('[steps.s]\nuses = "webdataset-stats"\ninputs = "shards"\noutput = "s.json"\nignore = "members-apart"')
    project.build()
    assert expected == {
        name: (split["n_samples"], sum(extension["bytes"] for extension in split["extensions"].values()))
        for name, split in json.loads(project.read("s.json"))["splits"].items()
    }


def without_url(samples):
    return [{name: value for name, value in sample.items() if name != "__url__"} for sample in samples]


@pytest.mark.parametrize(
    "name", [name for name, case in CASES.items() if "samples" in case and name not in ("concatenated", "multi_gzip")]
)
def test_our_readers_yield_what_the_loader_yields(name):
    expected = without_url(loaded(case_path(name)))
    assert len(expected) == CASES[name]["samples"]
    assert list(rb.read_samples(case_path(name))) == list(rb.IndexedSamples(case_path(name))) == expected


def test_two_thousand_shards_reach_a_dataloader_with_few_descriptors(tmp_path):
    for shard in range(2000):
        (tmp_path / f"{shard}.tar").write_bytes(make_tar([(f"{shard}_{at}.cls", b"%d" % shard) for at in range(2)]))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        loader = torch.utils.data.DataLoader(rb.IndexedSamples(tmp_path), batch_size=64, shuffle=True, num_workers=2)
        seen = [pair for batch in loader for pair in zip(batch["__key__"], batch["cls"], strict=True)]
        tars = [rb.IndexedTar(tmp_path / f"{shard}.tar") for shard in range(2000)]
        assert [tar[1][1] for tar in tars] == [b"%d" % shard for shard in range(2000)]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert sorted(seen) == sorted((f"{shard}_{at}", b"%d" % shard) for shard in range(2000) for at in range(2))


def test_wids_reads_our_shard_list(project, tmp_path):
    written = [{"__key__": f"v1.0/{number:03}", "txt": b"text %d" % number, "seg.cls": b"1"} for number in range(25)]
    (project.root / "shards").mkdir()
    with webdataset.ShardWriter(str(project.root / "shards/%d.tar"), maxcount=10, verbose=0) as writer:
        for sample in written:
            writer.write(sample)
    index_spec(project, "wids")
    project.build("--strict")
    dataset = wids.ShardListDataset(str(project.root / "index/shardlist.json"), cache_dir=tmp_path, transformations=[])
    assert [dataset[at][".txt"].read() for at in range(len(dataset))] == [sample["txt"] for sample in written]


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.get("samples")])
def test_wids_agrees_with_every_list_that_we_write(project, name):
    shard = project.write(f"shards/{CASES[name]['file']}", case_path(name).read_bytes())
    index_spec(project, "wids")
    run = project.build(exit=None)
    if run.exit_code:
        assert all(CASES[name]["file"] in message for message in run.errors)
        return
    (entry,) = json.loads(project.read("index/shardlist.json"))["shardlist"]
    wids.wids.IndexedTarSamples(path=str(shard), md5sum=entry["md5sum"], expected_size=entry["nsamples"]).close()


def test_tarlog_equals_gnu_tars(project):
    rng = random.Random(SEED)
    pieces = ("a", "/", " ", "é", "語", "\u00a0", "\u200b", "\x85", "\udcff", "\\", "\n", "\t", "\x7f", '"', "?")
    for dialect in FORMATS:
        members = random_members(rng, 60, pieces if dialect == "ustar" else (*pieces, "x" * 90))
        extras = [("folder/" * 16, {tarfile.DIRTYPE}), ("link", {tarfile.SYMTYPE})]
        project.write(f"shards/{dialect}.tar", make_tar([*extras, *members], dialect))
    for name in ("no_end_blocks", "pax_size_override", "v7", "links", "dot_slash_prefix"):
        project.write(f"shards/{name}.tar", case_path(name).read_bytes())
    index_spec(project, "npy")
    project.build()
    for shard in (project.root / "shards").iterdir():
        listing = subprocess.check_output(["tar", "-tRf", shard], env={**os.environ, "LC_ALL": "C.UTF-8"})
        assert project.read(f"index/tarindex/{shard.stem}.tarlog").split(b"\n") == listing.split(b"\n")


@pytest.mark.parametrize("version", ["gnu", "0.0", "0.1", "1.0"])
def test_sparse_members_of_gnu_tar_have_their_real_name_and_size(project, version):
    with project.write("a.bin", b"").open("wb") as file:
        for number in range(40):
            file.seek(number << 16)
            file.write(b"data")
    project.write("a.txt", "after")
    flags = ["--format=gnu"] if version == "gnu" else ["--format=pax", f"--sparse-version={version}"]
    subprocess.run(["tar", "--sparse", *flags, "-cf", "0.tar", "a.bin", "a.txt"], cwd=project.root, check=True)
    project.spec('[steps.stats]\nuses = "webdataset-stats"\ninputs = "0.tar"\noutput = "stats.json"')
    project.build()
    (sample,) = without_url(loaded(project.root / "0.tar"))
    assert list(rb.read_samples(project.root / "0.tar")) == list(rb.IndexedSamples(project.root)) == [sample]
    extensions = json.loads(project.read("stats.json"))["splits"]["all"]["extensions"]
    assert extensions == {extension: {"count": 1, "bytes": len(sample[extension])} for extension in ("bin", "txt")}


@pytest.mark.parametrize(("context", "codec"), [("fork", None), ("fork", "gzip"), ("spawn", None)])
def test_indexed_tar_in_a_dataloader(project, context, codec):
    members = [(f"{number}.bin", random.Random(number).randbytes(2000)) for number in range(60)]
    data = make_tar(members)
    shard = project.write("shards/0.tar", COMPRESS[codec](data) if codec else data)
    index_spec(project, "native")
    project.build()
    with rb.IndexedTar(shard, index=project.root / "index/0.tar.index", cleanup_callback=rb.keep_while_reading) as tar:
        assert tar[30] == members[30]
        loader = torch.utils.data.DataLoader(
            tar, batch_size=7, shuffle=True, num_workers=2, collate_fn=list, multiprocessing_context=context
        )
        assert sorted(member for batch in loader for member in batch) == sorted(members)
        assert shard.exists()
    assert not shard.exists()

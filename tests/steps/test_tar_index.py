import hashlib
import json
import random
import tarfile

import numpy
import pytest

import releasebuild as rb
from support.seed import SEED
from support.shards import (
    CASES,
    COMPRESS,
    SerialProject,
    assert_verdict,
    case_path,
    error,
    labelled_shard,
    make_tar,
    notes,
)


def spec(project, options="", output="index"):
    project.spec(f'[steps.index]\nuses = "tar-index"\ninputs = "shards"\noutput = "{output}"\n{options}')


def array(project, name):
    return numpy.load(project.root / "index" / name).tolist()


@pytest.fixture
def project(project):
    return SerialProject(project.root)


@pytest.fixture
def dataset(project):
    project.write("shards/train/a.tar", labelled_shard("n01/a", "n01/b"))
    project.write("shards/val/b.tar", labelled_shard("n01/c"))
    return project


@pytest.fixture
def classes(project):
    for stem, count in {"n1": 3, "n2": 1, "n3": 2}.items():
        images = [(f"{stem}_{number}.JPEG", b"image") for number in range(count)]
        project.write(f"shards/{stem}.tar", make_tar([("notes.txt", b"text"), *images]))
    return project


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_stored_case_gets_its_verdict_and_members(project, name):
    case = CASES[name]
    shard = project.write(f"shards/{case['file']}", case_path(name).read_bytes())
    spec(project)
    if assert_verdict(project.build(exit=None), case, case["index"]) != "refuse":
        with rb.IndexedTar(shard, index=project.root / f"index/{case['file']}.index") as tar:
            found = [(member, hashlib.sha256(data).hexdigest()) for member, data in tar]
        assert found == [(member["name"], member["sha256"]) for member in case["members"]]


def test_built_in_place_each_index_lies_beside_its_shard(dataset):
    spec(dataset, 'formats = ["native", "dali", "sizes", "wids"]', output="shards")
    dataset.build()
    assert dataset.files("shards/train") == ["a.idx", "a.tar", "a.tar.index", "sizes.json"]
    assert json.loads(dataset.read("shards/train/sizes.json")) == {"a.tar": 2}
    assert json.loads(dataset.read("shards/shardlist.json"))["shardlist"][0]["url"] == "train/a.tar"
    assert dataset.build().ran == []


@pytest.mark.parametrize(("inputs", "output"), [("data/**/*.tar", "data"), (".", "data/train"), ("data/train", ".")])
def test_in_place_holds_for_a_lone_folder_however_it_is_named(project, inputs, output):
    project.write("data/train/a.tar", labelled_shard("n01/a"))
    project.spec(f'[steps.index]\nuses = "tar-index"\ninputs = "{inputs}"\noutput = "{output}"')
    project.build()
    assert project.files("data") == ["train/a.tar", "train/a.tar.index"]


@pytest.mark.slow
def test_adding_a_shard_scans_one_and_removing_one_removes_its_index(dataset):
    spec(dataset)
    dataset.build("-j", "2")
    dataset.write("shards/val/c.tar", labelled_shard("n01/d"))
    assert "1 of 3 items ran" in notes(dataset.build(), "index")
    for name in ("b", "c"):
        (dataset.root / f"shards/val/{name}.tar").unlink()
    assert "0 of 1 items ran" in notes(dataset.build(), "index")
    assert dataset.files("index") == ["train/a.tar.index"]


@pytest.mark.parametrize(
    ("base", "url"),
    [("", "../shards/val/b.tar"), ('base = "https://example.org/v1/"', "https://example.org/v1/val/b.tar")],
)
def test_wids_shard_list(dataset, base, url):
    spec(dataset, f'formats = "wids"\n{base}')
    dataset.build()
    document, data = json.loads(dataset.read("index/shardlist.json")), dataset.read("shards/val/b.tar")
    assert (document["__kind__"], document["wids_version"]) == ("wids-shard-index-v1", 1)
    assert document["shardlist"][1] == {
        "url": url,
        "nsamples": 1,
        "md5sum": hashlib.md5(data).hexdigest(),
        "filesize": len(data),
    }


@pytest.mark.parametrize("dialect", ["gnu", "pax"])
def test_every_npy_and_dali_offset_leads_to_the_right_bytes(project, dialect):
    rng = random.Random(SEED)
    files = [
        (f"dir/{'k' * length}{number}.{extension}", rng.randbytes(rng.choice([0, 5, 512, 900])))
        for number, length in enumerate(rng.choices([1, 120, 700], k=20))
        for extension in ("JPEG", "meta.json")
    ]
    data = make_tar([("dir", {tarfile.DIRTYPE}), *files], dialect)
    project.write("shards/n1.tar", data)
    spec(project, 'formats = ["npy", "dali"]')
    project.build()

    blocks = array(project, "tarindex_npy/n1_offsets.npy")
    assert array(project, "tarindex_npy/n1_names.npy") == [name for name, _ in files]
    for (_, content), start, end in zip(files, blocks[:-1], blocks[1:], strict=True):
        assert data[(start + 1) * 512 : end * 512].startswith(content)
    assert not any(data[blocks[-1] * 512 :])

    head, *lines = project.read("index/n1.idx").decode().splitlines()
    fields = " ".join(lines).split(" ")
    entries = [fields[at : at + 4] for at in range(0, len(fields), 4)]
    assert (head, len(lines)) == ("v1.2 20", 20)
    assert [(name, data[int(offset) :][: int(size)]) for _, offset, size, name in entries] == files
    assert [entry[0] for entry in entries[:2]] == ["JPEG", "meta.json"]


def test_npy_classes(classes):
    classes.write("words.txt", "\ufeffn1\ttench, Tinca tinca\r\n\r\nn3\tgoldfish\r\n")
    options = 'formats = "npy"\nmembers = "*.JPEG"\nclass_names = "words.txt"\nmin_count = 1\n'
    spec(classes, options)
    assert "2 classes and 5 samples" in notes(classes.build(), "index")
    assert array(classes, "class_names.npy") == ["tench, Tinca tinca", "goldfish"]
    assert array(classes, "tar_files.npy") == ["shards/n1.tar", "shards/n3.tar"]
    assert array(classes, "tarlog_files.npy") == ["index/tarindex/n1.tarlog", "index/tarindex/n3.tarlog"]
    assert array(classes, "tarindex_npy/n2_offsets.npy") == [2, 4]
    log = b"block 0: notes.txt\nblock 2: n2_0.JPEG\nblock 4: ** Block of NULs **\n"
    assert classes.read("index/tarindex/n2.tarlog") == log

    spec(classes, options + 'base = "/data"\ntarlog_base = "/logs"')
    assert "0 of 3 items ran" in notes(classes.build(), "index")
    assert array(classes, "tar_files.npy")[0] == "/data/n1.tar"
    assert array(classes, "tarlog_files.npy")[0] == "/logs/n1.tarlog"


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ('class_names = "words.txt"', "words.txt: has no name for n2, n3"),
        ("min_count = 4", "no class has more than min_count = 4"),
        ('members = "*.jpeg"', "members matches no file in any shard"),
    ],
)
def test_npy_refuses_to_describe_too_little(classes, options, problem):
    classes.write("words.txt", "n1\ttench\n")
    spec(classes, f'formats = "npy"\n{options}')
    assert problem in error(classes)


def test_npy_refuses_two_shards_with_one_stem(dataset):
    dataset.write("shards/val/a.tar", labelled_shard("n01/c"))
    spec(dataset, 'formats = "npy"')
    assert "shards/val/a.tar: has the same stem as shards/train/a.tar" in error(dataset)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format_", "case", "cause"),
    [
        ("dali", "spaces_in_names", "white space"),
        ("dali", "duplicate_name", "duplicate"),
        ("dali", "empty_archive", "no samples"),
        ("dali", "gzipped", "compressed"),
        ("npy", "xz", "compressed"),
        ("wids", "gzip_named_tar", "compressed"),
        ("wids", "gnu_long_names", "long name"),
        ("wids", "pax_size_override", "PAX"),
        ("wids", "base256_size", "base-256"),
        ("wids", "latin1_names", "UTF-8"),
        ("wids", "duplicate_name", "duplicate"),
    ],
)
def test_a_shard_that_a_format_cannot_describe_is_refused(project, format_, case, cause):
    project.write(f"shards/{CASES[case]['file']}", case_path(case).read_bytes())
    spec(project, f'formats = ["native", "{format_}"]')
    assert cause in error(project)
    assert not (project.root / "index").exists()


def test_sizes_counts_compressed_shards(project):
    project.write("shards/0.tar.zst", COMPRESS["zstd"](labelled_shard("n01/a", "n01/b")))
    spec(project, 'formats = "sizes"')
    project.build()
    assert json.loads(project.read("index/sizes.json")) == {"0.tar.zst": 2}


@pytest.mark.parametrize("option", ['formats = "tfrecord"', "min_count = 2", 'base = "/data"'])
def test_options_that_cannot_work_are_refused_before_the_build(dataset, option):
    spec(dataset, option)
    assert f"steps.index.{option.split()[0]}" in error(dataset, exit=2)


def test_indexes_named_by_stem(dataset):
    spec(dataset, 'naming = "stem"', output="shards")
    dataset.build()
    assert dataset.files("shards/train") == ["a.rbidx", "a.tar"]
    assert len(rb.IndexedTar(dataset.root / "shards/train/a.tar", dataset.root / "shards/train/a.rbidx")) == 4
    dataset.write("shards/train/a.tgz", COMPRESS["gzip"](labelled_shard("n01/a")))
    assert "a.tgz: has the same stem as shards/train/a.tar" in error(dataset)


@pytest.mark.parametrize(("splits", "names"), [("", ("train", "val")), ('splits = { x = "a*", y = "b*" }', "xy")])
def test_one_wids_list_for_each_split(dataset, splits, names):
    spec(dataset, f'formats = "wids"\nper_split = true\n{splits}')
    dataset.build("--strict")
    lists = {name: json.loads(dataset.read(f"index/{name}"))["shardlist"] for name in dataset.files("index")}
    assert {name: [shard["url"] for shard in shards] for name, shards in lists.items()} == {
        f"shardlist-{names[0]}.json": ["../shards/train/a.tar"],
        f"shardlist-{names[1]}.json": ["../shards/val/b.tar"],
    }


@pytest.mark.parametrize(
    ("name", "base"),
    [("a#1.tar", ""), ("a?.tar", ""), ("a;b.tar", ""), ("v:1.tar", ""), ("it's.tar", 'base = "https://example.org"')],
)
def test_a_name_that_wids_would_read_as_a_url_is_refused(project, name, base):
    project.write(f"shards/{name}", labelled_shard("n01/a"))
    spec(project, f'formats = "wids"\n{base}', output="shards")
    assert error(project).startswith(f"shards/{name}: has ")


def test_base_names_that_collide_in_the_cache_of_wids_warn(dataset):
    dataset.write("shards/val/a.tar", labelled_shard("n01/c"))
    spec(dataset, 'formats = "wids"')
    (warning,) = dataset.build().warnings
    assert warning.endswith("train/a.tar and val/a.tar")

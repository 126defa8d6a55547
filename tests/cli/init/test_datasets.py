"""What `init` makes of shards, tables and loose images. tests/peers loads the results with `datasets`."""

import json
import re
import shutil

import pytest

from support.checkpoints import torch_zip, view
from support.images import JPEG, PNG
from support.layouts import CASES, LAYOUTS, PAPERS, SUBSETS, add_printed_configs, data, release, write
from support.media import image
from support.tables import configs, shard_of, tar

pytestmark = pytest.mark.usefixtures("one_job")


@pytest.mark.parametrize("name", sorted(path.name for path in CASES.iterdir()))
def test_a_stored_case_gets_its_verdict(project, name):
    """The verdicts are model-labelled."""
    case = json.loads((CASES / name / "case.json").read_text())
    shutil.copytree(CASES / name / "project", project.root, dirs_exist_ok=True)
    if not (project.root / "release.toml").exists():
        project.run("init")
    strict = [] if case["verdict"] == "fail" else ["--strict"]
    run = project.run("build", "-j", "1", *strict, exit=0 if case["verdict"] == "pass" else 1)
    assert "words" not in case or any(word in run.stderr.lower() for word in case["words"]), run.stderr
    for file, texts in case.get("contains", {}).items():
        assert [text for text in texts if text not in project.read(file).decode()] == []


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_gets_its_gate_and_a_card_with_the_counts(project, name):
    layout = LAYOUTS[name]
    write(project, {**layout.files, "LICENSE": "Ours.\n"})
    steps = release(project, "dataset").steps
    assert steps.get("stats", {}).get("uses") == layout.gate
    card = project.read(f"{layout.folder}/README.md").decode()
    assert "license" not in card
    for split, rows in layout.rows.items():
        assert f'split: "{split}"' in card
        assert not layout.gate or f"| {split} | {len(rows)} |" in card
    listed = [line[66:] for line in project.read(f"{layout.folder}/SHA256SUMS").decode().splitlines()]
    own = ("release.", ".releasebuild", "card.jinja", "SHA256SUMS")
    assert listed == [path for path in project.files(layout.folder) if not path.startswith(own)]


@pytest.mark.parametrize("name", LAYOUTS)
def test_configs_are_printed_just_where_a_readme_needs_them(project, name):
    write(project, {**LAYOUTS[name].files, **PAPERS})
    assert add_printed_configs(project, project.run("init", "--json").json["warnings"]) == LAYOUTS[name].needs_configs
    if LAYOUTS[name].needs_configs:
        (project.root / "release.toml").unlink()
        assert not add_printed_configs(project, project.run("init", "--json").json["warnings"])


@pytest.mark.parametrize("names", [("data/train/0.tar", "data/val/0.tar"), ("train-0.tar", "val-0.tar")])
def test_shards(project, names):
    write(project, {**PAPERS, **{name: data(name, 2) for name in names}})
    doubts, left_out, steps = release(project, "dataset")
    assert (doubts, left_out) == ([], [])
    assert (steps["stats"]["check_members"], steps["stats"]["require"]) == (True, ["png", "txt"])
    assert b'"val": {' in project.read(steps["stats"]["output"])
    assert project.read("README.md").decode() == PAPERS["README.md"]
    project.run("verify", steps["sums"]["output"], "--strict")


def test_it_requires_an_image_of_either_format_and_no_label_that_the_test_split_lacks(project):
    project.write("train/0.tar", tar({"a.jpg": JPEG, "a.cls": b"0", "b.png": PNG, "b.cls": b"1"}))
    project.write("test/0.tar", tar({"c.jpg": JPEG}))
    assert "the samples mix jpg and png" in project.run("init").stderr
    assert b'require = ["jpg;png"]' in project.read("release.toml")


def test_dataset_info_reaches_the_gate(project):
    write(project, {**PAPERS, "train/0.tar": data("0.tar", 2), "train/dataset_info.json": '{"n_samples": 3}'})
    project.run("init")
    assert project.build("-j", "1").warnings == ["train/dataset_info.json: says n_samples is 3, but the shards hold 2"]


@pytest.mark.parametrize("suffix", ["tar", "parquet"])
def test_a_split_that_is_added_later_does_not_slip_past_the_gate(project, suffix):
    write(project, {**PAPERS, **{name: data(name, 2) for name in (f"data/train-0.{suffix}", f"data/test-0.{suffix}")}})
    release(project, "dataset")
    project.write(later := f"data/validation-0.{suffix}", data(later, 2))
    assert later in project.build("--strict", "-j", "1", exit=1).errors[0]


def test_folders_with_other_columns_are_configs(project):
    write(project, SUBSETS)
    release(project, "dataset")
    card = project.read("README.md").decode()
    assert re.findall(r'config_name: "(.*)"', card) == ["cola", "mnli_v2"]
    assert re.findall(r"\| (\w+) \| (\d) \| 1 ", card) == [("train", "2"), ("validation", "1"), ("train", "3")]


def test_folders_with_the_same_columns_load_as_one(project):
    write(project, {name: data(name, 1) for name in ("de/train.jsonl", "en/train.jsonl")})
    release(project, "dataset")
    assert b"| train | 2 | 2 |" in project.read("README.md")


def test_images_and_their_masks_are_not_two_classes(project):
    write(project, {f"{folder}/{number}.png": PNG for folder in ("images", "masks") for number in range(2)})
    assert project.run("init", "--json").json["kind"] == "archive"


def test_numbered_portions_are_not_classes(project):
    write(project, {"fold1/1.png": PNG, "fold2/2.png": PNG, "rows.csv": "file,class\n1.png,cat\n2.png,dog\n"})
    shards = release(project, "dataset").steps["shards"]
    assert (shards["table"], "classes" in shards) == ("rows.csv", False)


@pytest.mark.parametrize(
    "more", [{"rows.csv": "file,text\n1.png,a\n1.png,b\n2.png,c\n2.png,d\n"}, {"a/1.json": "{}", "a/2.json": "{}"}]
)
def test_files_stay_in_place_where_a_sample_could_not_hold_their_rows(project, more):
    write(project, {"a/1.png": image(1), "a/2.png": image(2), "rows.csv": "file,text\n1.png,a\n2.png,b\n", **more})
    assert "shards" not in release(project, "dataset").steps
    assert b"  rows.csv\n" in project.read("SHA256SUMS")


def test_the_configs_of_a_card_give_the_splits_of_its_tables(project):
    write(project, {"README.md": configs(easy="a.jsonl", hard="b.jsonl"), "notes.csv": "a,b\n1,2\n"})
    write(project, {"a.jsonl": data("a.jsonl", 1), "b.jsonl": data("b.jsonl", 3)})
    release(project, "dataset")
    splits = json.loads(project.read("stats.json"))["splits"]
    assert {name: split["n_samples"] for name, split in splits.items()} == {"easy": 1, "hard": 3}


@pytest.mark.parametrize(
    "table",
    [
        b"id,file\n2,1.png\n1,2.png\n",
        b"\xef\xbb\xbfid;file\r\n2;1.png\r\n\r\n1;2.png\r\n",
        "id\tfile\n2\timages\\1.png\n1\timages\\2.png\n".encode("utf-16"),
        b"Labels of May\nfile,id\n1.png,2\n2.png,1\n",
        b"sep=,\nfile,id\n1.png,2\n2.png,1\n",
        b"Labels of May\n\nid,file\n2, 1.png\n1, 2.png\n",
    ],
)
def test_it_finds_the_column_that_names_the_files(project, table):
    write(project, {**PAPERS, "images/1.png": image(1), "images/2.png": image(2), "labels.csv": table})
    shards = release(project, "dataset").steps["shards"]
    assert (shards["table"], shards["key"]) == ("labels.csv", "file")


@pytest.mark.parametrize("layout", ["class folders", "class folders of two formats"])
def test_a_cut_image_fails_the_build_whether_it_is_packed_or_not(project, layout):
    write(project, {**PAPERS, **LAYOUTS[layout].files, "dog/1.png": PNG[:30]})
    project.run("init")
    assert project.build("-j", "1", exit=1).errors[0].startswith("dog/1.png: ")


@pytest.mark.parametrize("others", [{}, {"train/0.tar": data("0.tar", 1)}])
def test_a_broken_link_to_a_shard_is_an_error(project, others):
    write(project, {**PAPERS, **others, "train/notes.md": "x"})
    (project.root / "train/1.tar").symlink_to("../gone")
    assert "train/1.tar: is a dangling symbolic link" in project.run("init", exit=1).stderr


def test_beside_a_model_the_data_is_released_when_it_is_named(project):
    write(project, {**PAPERS, "data/train.csv": data("train.csv", 9), "model.pt": torch_zip({"w": view()})})
    run = project.run("init", "--json", "-f", "model.toml")
    assert (run.json["kind"], run.json["left_out"]) == ("model", ["data/train.csv"])
    (project.root / "model.toml").unlink()
    assert release(project, "dataset", "data").left_out == ["model.pt"]


@pytest.mark.parametrize("folder", ["a*b", "set [1]", "a\\b", "${x}", "@x", "!x"])
def test_a_folder_with_an_awkward_name(project, folder):
    write(project, {f"{folder}/{split}/0.tar": data(f"{split}.tar", 1) for split in ("train", "test")})
    assert list(release(project, "dataset").steps["stats"]["splits"]) == ["train", "test"]


def test_shards_that_datasets_cannot_find_get_no_configs(project):
    write(project, {"LICENSE": "Ours.\n", "0.tgz": data("0.tar.gz", 2)})
    assert "does not know the suffix of 0.tgz" in release(project, "dataset").doubts[0]
    assert project.read("README.md").startswith(b'---\npretty_name: "project"\n---\n')


def test_shards_that_only_the_webdataset_loader_reads_get_no_configs(project):
    write(project, {"LICENSE": "Ours.\n", "0.tar": shard_of({"n": 1}), "1.tar": shard_of({"n": "a"})})
    assert "`datasets.load_dataset` fails on 1.tar: in sample 0, json.n is text" in project.run("init").stderr
    project.build()
    assert b"configs" not in project.read("README.md")

"""What `init` does for any kind of release, and for files that are neither a model nor a dataset."""

import gzip
import json
import pickle
import random
import re

import pytest
from PIL import Image

from support.checkpoints import layers, safetensors_file, torch_zip, view
from support.layouts import LAYOUTS, PAPERS, release, write
from support.tables import tar

KINDS = {
    "model": {"last.pt": torch_zip({"w": view()})},
    "dataset": LAYOUTS["flat shards"].files,
    "archive": {"notes.txt": "text"},
}


def test_other_files_with_awkward_names(project):
    write(project, {**PAPERS, 'a "${b}" [1]\n.txt': "text", "[x] ${y}/optimizer.pt": b"state"})
    assert release(project, "archive").doubts == ["left out of the release: [x] ${y}/optimizer.pt"]
    assert project.run("verify", "--json", "dist/project-0.1.0.tar.gz").json["verified"] == 3


def test_an_archive_of_yolo_files_waits_for_its_images_to_be_checked(project):
    write(project, {**PAPERS, "labels/train/a.txt": "", "labels/val/b.txt": "0 0.5 0.5 1 1\n"})
    for seed, name in enumerate(["images/train/a.png", "images/val/b.png"]):
        project.write(name, b"")
        Image.frombytes("L", (64, 64), random.Random(seed).randbytes(4096)).save(project.root / name)
    release(project, "archive")
    project.write("images/val/b.png", project.read("images/train/a.png"))
    assert "[leaked-rows]" in project.build("--strict", exit=1).stderr


def test_an_archive_of_squad_files_gets_the_data_check(project):
    document = {"version": "1.1", "data": [{"title": f"Article {n}"} for n in range(200)]}
    write(project, {**PAPERS, "train-v1.1.json": json.dumps(document, indent=1)})
    release(project, "archive")
    assert b'uses = "data-check"' in project.read("release.toml")


def test_pieces_of_an_archive_are_no_shards(project):
    whole = gzip.compress(tar({"a": random.Random(0).randbytes(3000)}))
    write(project, {**PAPERS, "a.part1.tar.gz": whole[:2000], "a.part2.tar.gz": whole[2000:]})
    assert release(project, "archive").left_out == []


def test_a_pickled_model_is_not_left_out_of_the_archive_to_pass_the_audit(project):
    write(project, {**PAPERS, "model.pkl": pickle.dumps({"trees": []})})
    assert "unless you allow model.pkl" in project.run("init").stderr
    assert "model.pkl: is a pickle" in project.build(exit=1).errors[0]
    project.write("release.toml", project.read("release.toml").replace(b"# allow", b"allow"))
    project.build()


def test_it_never_overwrites_and_needs_something_to_release(project):
    assert "no file here to release" in project.run("init", exit=1).stderr
    project.write("model.safetensors", safetensors_file(layers(1))[:-1])
    assert "model.safetensors" in project.run("init", exit=1).stderr
    project.spec("# mine")
    assert "release.toml: already exists" in project.run("init", exit=2).stderr
    assert project.read("release.toml") == b"# mine"


def test_it_keeps_a_template_and_a_folder_whose_names_it_would_use(project):
    write(project, {**KINDS["model"], "LICENSE": "Ours.\n", "card.jinja": "mine", "dist/model/notes.txt": "mine"})
    steps = release(project, "model").steps
    assert (steps["card"]["template"], steps["weights"]["output"]) == ("card-2.jinja", "dist-2/model")
    assert project.read("card.jinja") == project.read("dist/model/notes.txt") == b"mine"


@pytest.mark.parametrize(
    ("args", "code", "message"),
    [
        (["gone"], 2, "gone: does not exist"),
        ([".."], 2, "lies outside the spec's folder"),
        (["notes.txt"], 1, "holds neither a checkpoint nor a dataset"),
        (["--dtype", "int4"], 2, "'int4' is not bf16, fp16 or fp32"),
        (["--dtype", "bf16"], 2, "--dtype is for a model"),
        (["--set", "size=1"], 2, "init takes only name and version"),
        (["-f", "gone/release.toml"], 1, "gone"),
    ],
)
def test_a_mistake_writes_nothing(project, args, code, message):
    write(project, KINDS["archive"])
    assert message in project.run("init", *args, exit=code).stderr
    assert project.files() == ["notes.txt"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_spec_ends_with_a_target_that_works_once_it_is_uncommented(project, kind):
    write(project, {**KINDS[kind], "LICENSE": "Ours.\n"})
    sums = release(project, kind).steps["sums"]["output"]
    spec, start, target = project.read("release.toml").decode().partition("# [publish.")
    project.write("release.toml", spec + re.sub(r"(?m)^# ", "", start + target))
    project.run("publish")
    assert project.read("../published/project-0.1.0/SHA256SUMS") == project.read(sums)
    project.run("verify", "--strict", "../published/project-0.1.0")


@pytest.mark.parametrize("kind", KINDS)
def test_the_audit_waits_for_a_licence_until_its_line_is_deleted(project, kind):
    write(project, {**KINDS[kind], "README.md": "# Ours\n"})
    assert release(project, kind).doubts == [
        "there is no LICENSE. Add a licence, then delete the `ignore` line so that the gate insists."
    ]
    project.write("release.toml", re.sub(rb"(?m)^ignore = .*", b"", project.read("release.toml")))
    assert "no licence" in project.build(exit=1).errors[0]
    project.write("LICENSE", "Ours.\n")
    project.build()


@pytest.mark.parametrize("kind", ["model", "dataset"])
def test_a_second_spec_for_a_built_folder_is_the_same(project, kind):
    write(project, {**KINDS[kind], "LICENSE": "Ours.\n"})
    release(project, kind)
    first = project.read("release.toml")
    (project.root / "release.toml").unlink()
    project.run("init")
    assert project.read("release.toml") == first

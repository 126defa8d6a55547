"""Whatever `init` writes must build."""

import pytest
import tomli

from support.checkpoints import CASES, layers, load_tensors, safetensors_file, torch_zip, view
from support.shards import make_tar


def papers(project):
    project.write("README.md", "# A release\n")
    project.write("LICENSE", "All rights reserved.\n")


def init_and_build(project, kind):
    """The doubts that `init` has, and the steps of its spec."""
    run = project.run("init", "--json")
    assert run.json["kind"] == kind
    steps = tomli.loads(project.read("release.toml").decode())["steps"]
    assert sorted(project.build("-j", "1").ran) == sorted(steps)
    project.check()
    return [warning["message"] for warning in run.json["warnings"]], steps


def test_a_hub_model(project):
    papers(project)
    project.write("config.json", "{}")
    project.write("model.safetensors", safetensors_file(layers(2)))
    project.write(".env", "SECRET=1")
    doubts, steps = init_and_build(project, "model")
    assert doubts == []
    assert {"model-check", "release-check"} <= {step["uses"] for step in steps.values()}
    assert project.files("dist/model") == [
        *("LICENSE", "README.md", "SHA256SUMS", "config.json", "model.safetensors", "reshard_manifest.json")
    ]


def test_a_checkpoint_with_model_and_ema_weights_says_what_it_chose(project):
    papers(project)
    project.write("last.pt", torch_zip({"ema": {"module.w": view("1")}, "model": {"module.w": view("0")}}))
    [doubt], steps = init_and_build(project, "model")
    assert "last.pt holds weights in 2 places: model " in doubt
    assert (steps["weights"]["select"], list(load_tensors(project.root / "dist/model"))) == ("model", ["w"])
    assert b"# CHECK: last.pt holds weights in 2 places" in project.read("release.toml")
    assert b'# select = "ema"' in project.read("release.toml")


def test_the_readme_beside_a_checkpoint_goes_with_it(project):
    papers(project)
    project.write("run/last.pt", torch_zip({"w": view()}))
    project.write("run/README.md", "# The model\n")
    assert init_and_build(project, "model")[0] == []
    assert project.read("dist/model/README.md") == b"# The model\n"
    assert "LICENSE" in project.files("dist/model")


def test_its_gates_see_a_stray_file_in_the_folder_to_upload(project):
    papers(project)
    project.write("last.pt", torch_zip({"w": view()}))
    init_and_build(project, "model")
    project.write("dist/model/.env", "SECRET=1")
    assert "dist/model/.env" in project.build(exit=1).errors[0]


def test_what_goes_with_a_model_and_is_no_part_of_one_is_named(project):
    papers(project)
    for name in ("config.json", "tokenizer.json", "data/private.csv", "train.py", "SHA256SUMS"):
        project.write(name, "{}")
    project.write("model.safetensors", safetensors_file(layers(2)))
    assert init_and_build(project, "model")[0] == [
        "left out of the release: SHA256SUMS",
        "released with the model, unless you exclude them: data/private.csv, train.py",
    ]


def test_averaged_weights_under_a_prefix_are_named(project):
    papers(project)
    project.write("last.ckpt", torch_zip({"state_dict": {"model.w": view("0"), "model_ema.w": view("1")}}))
    assert init_and_build(project, "model")[0] == [
        "last.ckpt holds averaged weights too, under model_ema. All are released."
    ]


def test_a_trainer_folder_releases_the_final_model(project):
    papers(project)
    for folder, count in (("out", 3), ("out/checkpoint-500", 2)):
        project.write(f"{folder}/config.json", "{}")
        project.write(f"{folder}/model.safetensors", safetensors_file(layers(count)))
        project.write(f"{folder}/training_args.bin", torch_zip({}))
    project.write("out/checkpoint-500/optimizer.pt", torch_zip({"state": {"w": view()}}))
    init_and_build(project, "model")
    assert load_tensors(project.root / "dist/model") == layers(3)
    assert not any("checkpoint" in name or name.endswith(".bin") for name in project.files("dist"))


@pytest.mark.parametrize("case", ["training_checkpoint", "legacy", "sharded_bin", "ddp_compile_prefixes"])
def test_real_checkpoints_without_a_readme(project, case):
    for path in (CASES / case).rglob("*"):
        if path.is_file() and "expected" not in path.name:
            project.write(f"run/{path.name}", path.read_bytes())
    doubts, _ = init_and_build(project, "model")
    assert any("no README.md and no LICENSE" in doubt for doubt in doubts)


@pytest.mark.parametrize("names", [("data/train/0.tar", "data/val/0.tar"), ("train-0.tar", "val-0.tar")])
def test_shards(project, names):
    papers(project)
    for name in names:
        project.write(name, make_tar([("0.txt", name.encode()), ("1.txt", b"text")]))
    doubts, steps = init_and_build(project, "dataset")
    assert doubts == []
    assert b'"val": {' in project.read(steps["stats"]["output"])
    project.run("verify", steps["sums"]["output"], "--strict")
    assert b"  LICENSE\n" in project.read(steps["sums"]["output"])


def test_other_files_with_awkward_names(project):
    papers(project)
    project.write('a "${b}" [1]\n.txt', "text")
    project.write("[x] ${y}/optimizer.pt", b"state")
    [doubt], _ = init_and_build(project, "archive")
    assert doubt == "left out of the release: [x] ${y}/optimizer.pt"
    assert project.run("verify", "--json", "dist/project-0.1.0.tar.gz").json["verified"] == 3


def test_it_never_overwrites_and_needs_something_to_release(project):
    assert "no file here to release" in project.run("init", exit=1).stderr
    project.write("model.safetensors", safetensors_file(layers(1))[:-1])
    assert "model.safetensors" in project.run("init", exit=1).stderr
    project.spec("# mine")
    assert "release.toml: already exists" in project.run("init", exit=2).stderr
    assert project.read("release.toml") == b"# mine"

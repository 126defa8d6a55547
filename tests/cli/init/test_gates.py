"""Which gates `init` turns on or offers, and what it gives them."""

import json
import re
import sys

import pytest
import tomli

from support.checkpoints import layers, safetensors_file
from support.gguf_files import write_gguf
from support.layouts import LAYOUTS, PAPERS, release, write

pytestmark = pytest.mark.usefixtures("one_job")


def model(folder, count=1, **config):
    config = json.dumps({"model_type": "toy", "architectures": ["Toy"], **config})
    return {f"{folder}/config.json": config, f"{folder}/model.safetensors": safetensors_file(layers(count))}


def adapter(base):
    config = json.dumps({"peft_type": "LORA", "base_model_name_or_path": base})
    return {"lora/adapter_config.json": config, "lora/adapter_model.safetensors": safetensors_file(layers(1))}


def steps_of(project, files, *, uncommented=False):
    write(project, {**PAPERS, **files})
    project.run("init")
    spec = project.read("release.toml").decode()
    if uncommented:
        project.write("release.toml", spec := re.sub(r"(?m)^# (?=\[steps|\w+ = )", "", spec.partition("# [pub")[0]))
        project.run("graph")
    assert tomli.loads(spec)["ruleset"] == "0.3"
    return tomli.loads(spec)["steps"]


@pytest.mark.parametrize(
    ("files", "base"),
    [
        (model("out", 2) | model("base"), "base"),
        (model("out", 2) | model("base", model_type="other"), None),
        (model("out", 2) | model("teacher"), None),
        (model("out", 2) | model("pretrained/a") | model("pretrained/b"), None),
        (adapter("acme/b") | model("pretrained/a") | model("pretrained/b"), "pretrained/b"),
    ],
)
def test_the_gates_get_the_base_if_one_model_fits(project, files, base):
    assert steps_of(project, files)["whole"].get("base_model") == base


def test_an_adapter_is_offered_a_download_a_merge_and_a_comparison(project):
    steps = steps_of(project, adapter("acme/tiny"), uncommented=True)
    assert (steps["base"]["uses"], steps["base"]["url"]) == ("download", "hf://acme/tiny")
    assert (steps["merged"]["base_model"], steps["merged"]["base_model_id"]) == ("@base", "acme/tiny")
    assert (steps["behaves"]["inputs"], steps["behaves"]["reference"]) == (["@merged"], "lora")


def test_the_offered_download_is_no_input_of_an_adapter_at_the_top(project):
    files = {name.removeprefix("lora/"): content for name, content in adapter("acme/tiny").items()}
    steps_of(project, files, uncommented=True)
    assert re.findall(r"after base: (.*)", project.run("graph").stdout) == ["reads @base"] * 2


@pytest.mark.parametrize(("folder", "reference"), [("out", "out"), (".", "@model")])
def test_a_model_is_offered_a_comparison_with_its_source(project, folder, reference):
    assert steps_of(project, model(folder), uncommented=True)["behaves"]["reference"] == reference


@pytest.fixture
def python_on_path(tmp_path, monkeypatch, real_loaders):
    """Installs modules for `python` on PATH alone. They fail if they are imported."""
    (tmp_path / "python").write_text(f'#!/bin/sh\nPYTHONPATH="{tmp_path}/site" exec "{sys.executable}" -S "$@"\n')
    (tmp_path / "python").chmod(0o755)
    (tmp_path / "site").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("releasebuild.scaffold.loaders.find_spec", lambda name: None)
    return lambda *names: [(tmp_path / "site" / f"{name}.py").write_text("raise SystemExit(1)") for name in names]


@pytest.mark.parametrize(
    ("files", "modules", "is_on"),
    [
        (model("out"), ["transformers", "torch", "accelerate"], True),
        (model("out"), ["transformers"], False),
        (model("out", auto_map={"AutoModel": "modeling_toy.Toy"}), ["transformers", "torch", "accelerate"], False),
        (adapter("acme/tiny"), ["transformers", "torch", "accelerate"], False),
        (adapter("acme/tiny"), ["peft", "torch", "accelerate"], True),
        (LAYOUTS["CSV"].files, ["datasets"], True),
        (LAYOUTS["CSV"].files | {"datasets/__init__.py": ""}, [], False),
    ],
)
def test_load_check_is_on_if_python_has_the_library(project, python_on_path, monkeypatch, files, modules, is_on):
    python_on_path(*modules)
    monkeypatch.chdir(project.root)
    steps = steps_of(project, files)
    assert steps.get("loads", {}).get("python") == ("python" if is_on else None)
    assert ("loads" in steps["sums"]["needs"]) == is_on


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_checksums_of_every_dataset_wait_for_data_check(project, name):
    steps = steps_of(project, LAYOUTS[name].files)
    assert "data-check" in [steps[gate]["uses"] for gate in steps["sums"]["needs"]]


def test_a_path_picks_one_of_several_gguf_files(project):
    write(project, {**PAPERS, "gguf/notes.md": "text"})
    for name in ("f16", "q8"):
        write_gguf(project.root / f"gguf/tiny-{name}.gguf")
    _, left_out, steps = release(project, "model", "gguf/tiny-q8.gguf")
    assert (left_out, steps["whole"]["uses"]) == (["gguf/tiny-f16.gguf"], "model-check")
    assert project.files("dist/model") == ["LICENSE", "README.md", "SHA256SUMS", "notes.md", "tiny-q8.gguf"]
    assert project.read("dist/model/tiny-q8.gguf") == project.read("gguf/tiny-q8.gguf")


def test_a_gguf_file_gets_a_card_and_wins_over_its_smaller_training_data(project):
    write(project, {"train.csv": "a\n1\n"})
    write_gguf(project.root / "tiny.gguf")
    assert release(project, "model").left_out == ["train.csv"]
    assert b"| tiny.gguf | " in project.read("dist/model/README.md")

"""Where the libraries are installed, `init` turns `load-check` on."""

import json

import pytest
import tomli
import torch
from safetensors.torch import load_file, save_file

from support.clones import SOURCES, destination, fix_the_card
from support.layouts import PAPERS, release, write
from support.tiny_models import save_model

pytestmark = pytest.mark.usefixtures("one_job", "real_loaders")


def test_spare_weights_are_allowed_and_named(project):
    write(project, PAPERS)
    save_model("LlamaForCausalLM", project.root / "model")
    weights = project.root / "model/model.safetensors"
    save_file({**load_file(weights), "value_head.weight": torch.ones(2)}, weights, {"format": "pt"})
    warnings, _, steps = release(project, "model")
    assert steps["loads"]["allow_weights"] == ["value_head.weight"]
    assert "loads" in steps["sums"]["needs"]
    assert [text for text in warnings if "value_head.weight" in text]
    assert b"# CHECK: the loader does not use value_head.weight" in project.read("release.toml")


def test_a_layer_that_the_config_lacks_is_not_spare(project):
    save_model("LlamaForCausalLM", project.root / "model")
    config = json.loads(project.read("model/config.json"))
    project.write("model/config.json", json.dumps({**config, "num_hidden_layers": 1}))
    project.run("init")
    assert "allow_weights" not in tomli.loads(project.read("release.toml").decode())["steps"]["loads"]


@pytest.mark.parametrize(
    ("kind", "store"),
    [
        pytest.param(kind, store, marks=[pytest.mark.needs("minio")] * (store == "minio"))
        for kind, store in zip(SOURCES, ["hub", "minio", "folder", "hub"], strict=True)
    ],
)
def test_a_card_is_fixed_without_the_data(project, tmp_path, monkeypatch, kind, store):
    with destination(store, tmp_path, monkeypatch) as target:
        fix_the_card(project, kind, target, own_card=False)
    assert '\nuses = "load-check"' in project.read("release.toml").decode()

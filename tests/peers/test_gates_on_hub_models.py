"""A gate that raises false alarms gets turned off, so published models must pass with default options."""

import json
import shutil

import pytest
from huggingface_hub import snapshot_download

# These repositories also publish their weights as pickles, which release-check rightly refuses, and in other formats.
OTHER_WEIGHTS = ["*.bin", "*.h5", "*.msgpack", "*.ot", "onnx/*", "openvino/*"]
MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "google-t5/t5-small",
    "microsoft/resnet-50",
    "facebook/dinov2-small",
    "timm/resnet18.a1_in1k",
    "openai/whisper-tiny",
]


@pytest.mark.parametrize("model", MODELS[:2])
def test_an_unmodified_model_passes_both_gates(project, model):
    folder = json.dumps(snapshot_download(model, ignore_patterns=OTHER_WEIGHTS))
    project.spec(f"""
        [steps.weights]
        uses = "model-check"
        inputs = {folder}

        [steps.release]
        uses = "release-check"
        inputs = {folder}
    """)
    assert project.build("--strict").ran == ["weights", "release"]


@pytest.mark.parametrize("model", MODELS)
def test_a_published_model_passes_init_and_strict(project, model):
    shutil.copytree(snapshot_download(model, ignore_patterns=OTHER_WEIGHTS), project.root / "model")
    assert "warning" not in project.run("init").stderr
    run = project.build("--strict")
    assert run.warnings == []
    assert {"model-check", "release-check"} <= set(project.read("release.toml").decode().split('"'))
    assert {"config.json", "model.safetensors", "README.md"} <= set(project.files("dist/model"))
    # timm's models are no architecture of transformers.
    assert ("not checked: its tensors" in run.stdout) == model.startswith("timm/")
    shutil.rmtree(project.root)

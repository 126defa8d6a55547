"""A gate that raises false alarms gets turned off, so published models must pass with default options."""

import json

import pytest
from huggingface_hub import snapshot_download

# These repositories also publish their weights as pickles, which release-check rightly refuses, and in other formats.
OTHER_WEIGHTS = ["*.bin", "*.h5", "*.msgpack", "*.ot", "onnx/*", "openvino/*"]


@pytest.mark.parametrize("model", ["sentence-transformers/all-MiniLM-L6-v2", "google-t5/t5-small"])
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

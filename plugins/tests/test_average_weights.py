from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save

PLUGIN = Path(__file__).parent.parent / "average_weights.py"


def average(project, *checkpoints, exit=0):
    project.write("average_weights.py", PLUGIN.read_text())
    for number, tensors in enumerate(checkpoints):
        project.write(f"runs/{number}/model/model.safetensors", save(tensors))
        project.write(f"runs/{number}/model/config.json", "{}")
        project.write(f"runs/{number}/model/._model.safetensors", "left by macOS")
    project.spec(f"""
        plugins = ["average_weights.py"]

        [steps.mean]
        uses = "average-weights"
        inputs = {[f"runs/{number}/model" for number in range(len(checkpoints))]}
        output = "out"
    """)
    return project.build(exit=exit)


def test_floats_are_averaged_and_integers_kept(project):
    average(project, *({"w": np.arange(300_000, dtype="f4") * n, "steps": np.array(n)} for n in (1, 2, 6)))
    mean = load_file(project.root / "out/model.safetensors")
    assert np.array_equal(mean["w"], np.arange(300_000) * 3)
    assert mean["steps"] == 1
    assert "config.json" in project.files("out")


@pytest.mark.parametrize(("shapes", "cause"), [([2, 3], "in the tensor w"), ([2], "nothing to average")])
def test_refuses_what_has_no_mean(project, shapes, cause):
    run = average(project, *({"w": np.ones(shape)} for shape in shapes), exit=1)
    assert cause in run.json["steps"]["mean"]["errors"][0]["message"]

import shlex
import shutil
import tarfile
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parent.parent.parent / "specs/training-run"
ALWAYS = ["manifest.json", "eval.json", "model/config.json", "model/model.safetensors"]


@pytest.fixture
def example(project):
    shutil.copy(EXAMPLE / "release.toml", project.root)
    shutil.copytree(EXAMPLE / "runs", project.root / "runs")
    return project


def packed(project, run):
    with tarfile.open(project.root / f"dist/tiny-classifier-{run}.tar.gz") as tar:
        return sorted(name.removeprefix(f"tiny-classifier-{run}/") for name in tar.getnames())


def test_packs_the_run_and_prints_a_line_that_verifies_it(example):
    digest, copy, verify = example.build().json["steps"]["bundle"]["notes"]
    assert packed(example, "demo") == sorted([*ALWAYS, "history.json"])
    assert "scp " in copy
    assert digest.split()[1] in verify
    shutil.copy(example.root / "dist/tiny-classifier-demo.tar.gz", example.root)
    example.run(*shlex.split(verify)[2:])


def test_another_run_brings_the_optional_files_that_it_has(example):
    (example.root / "runs/demo").rename(example.root / "runs/43")
    (example.root / "runs/43/history.json").unlink()
    example.write("runs/43/onnx/model.onnx", "graph")
    example.write("runs/43/optimizer.pt", "state")
    example.build("--set", "run=43")
    assert packed(example, "43") == sorted([*ALWAYS, "onnx/model.onnx"])

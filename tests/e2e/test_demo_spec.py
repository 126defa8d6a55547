import shutil
from pathlib import Path

from support.checkpoints import load_tensors

DEMO = Path(__file__).parents[2] / "specs/demo"


def test_the_demo_builds_once(project):
    shutil.copytree(DEMO / "run", project.root / "run")
    shutil.copy(DEMO / "release.toml", project.root)
    run = project.build()
    assert (run.ran, run.warnings) == (["weights", "whole", "clean", "bundle", "sums"], [])
    assert set(load_tensors(project.root / "dist/model")) == {
        f"{n}.{part}" for n in "0246" for part in ("weight", "bias")
    }
    project.run("verify", "dist", "--strict")
    assert project.build().ran == []

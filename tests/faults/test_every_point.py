"""Stop a build dead, or fill its disk, at each write, sync, rename and delete in turn."""

import itertools
import shutil

import numpy as np
import pytest
from safetensors.numpy import save

from releasebuild.testing import Project
from support.faults import KILLED, UNHARMED, build_with_fault
from support.seed import SEED
from support.toys import contents, visible

SPEC = """
[steps.weights]
uses = "safetensors-reshard"
inputs = "source/*"
max_shard_size = 1500
card = false
output = "dist/model"

[steps.sums]
uses = "sha256sums"
inputs = "dist"
output = "dist/SHA256SUMS"
"""


def write_source(project, shards):
    tensors = {f"t{index}": np.full(250, shards + index, np.float32) for index in range(shards)}
    project.write("source/model.safetensors", save(tensors))


def copy_of(project, root):
    shutil.rmtree(root, ignore_errors=True)
    return Project(shutil.copytree(project.root, root))


@pytest.mark.parametrize(("fault", "forget"), [("kill", False), ("kill", True), ("full", False)])
@pytest.mark.parametrize("rebuild", [False, True], ids=["first build", "fewer shards"])
def test_fault_at_every_point(project, tmp_path, rebuild, fault, forget):
    project.spec(SPEC)
    if rebuild:
        write_source(project, 3)
        project.build("-j1")
    old = contents(project)
    write_source(project, 2)
    undisturbed = copy_of(project, tmp_path / "undisturbed")
    undisturbed.build("-j1")
    new = contents(undisturbed)
    assert sum(name.endswith(".safetensors") for name in new) == 2

    # A kill is tried at every point, and the other faults at every third, from where the seed says.
    stride = 1 if (fault, forget) == ("kill", False) else 3
    for nth in itertools.count(1 + SEED % stride, stride):
        trial = copy_of(project, tmp_path / "trial")
        code = build_with_fault(trial.root, nth, fault, tmp_path / "log")
        if code == UNHARMED:
            break
        log = (tmp_path / "log").read_text()
        assert code == KILLED if fault == "kill" else code == 0 or (code == 1 and "No space left" in log), log
        assert "Traceback" not in log
        if forget:
            shutil.rmtree(trial.root / ".releasebuild", ignore_errors=True)

        found = visible(contents(trial))
        assert [name for name, content in found.items() if content not in (old.get(name), new.get(name))] == [], nth
        assert found == new or (code != 0 and trial.check(exit=3)), nth

        trial.build("-j1")
        assert contents(trial) == new, nth
        assert trial.read("release.lock") == undisturbed.read("release.lock"), nth
        assert [path.name for path in trial.root.rglob(".releasebuild-*")] == [], nth
    assert nth > 30

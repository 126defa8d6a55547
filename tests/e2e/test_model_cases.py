"""Small models, each sound or broken in one way, get their verdict from `init` and a build. It is model-labelled."""

import json
import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("one_job")

CASES = Path(__file__).parents[1] / "data" / "models"


@pytest.mark.parametrize("name", sorted(path.name for path in CASES.iterdir()))
def test_case(project, name):
    case = json.loads((CASES / name / "case.json").read_text())
    shutil.copytree(CASES / name / "project", project.root, dirs_exist_ok=True)
    runs = [] if (project.root / "release.toml").exists() else [project.run("init", exit=None)]
    if not any(run.exit_code for run in runs):
        runs.append(project.run("build", *([] if case["verdict"] == "fail" else ["--strict"]), exit=None))
    said = "".join(run.stdout + run.stderr for run in runs)
    assert "Traceback" not in said

    if case["verdict"] in ("pass", "repair"):
        assert runs[-1].exit_code == 0, said
        released = [f"/dist/{path}" for path in project.files("dist")]
        assert [file for file in case.get("files", ()) if not any(path.endswith(f"/{file}") for path in released)] == []
    else:
        assert runs[-1].exit_code != 0
        assert any(word.lower() in said.lower() for word in case["words"]), said

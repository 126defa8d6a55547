"""Each case in tests/data/contents gets its model-labelled verdict from the spec that `init` writes."""

import json
import shutil
from pathlib import Path

import pytest

CASES = sorted((Path(__file__).parents[1] / "data" / "contents").iterdir())


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_verdict(project, one_job, folder):
    case = json.loads((folder / "case.json").read_text())
    shutil.copytree(folder / "project", project.root, dirs_exist_ok=True)
    project.run("init")
    run = project.build(exit=1 if case["verdict"] == "fail" else 0)
    if case["verdict"] == "pass":
        assert run.warnings == []
    else:
        said = "\n".join(run.errors + run.warnings).lower()
        assert any(word.lower() in said for word in case["words"]), run.stderr
        project.build("--strict", exit=1)
    if "rows" in case:
        splits = json.loads(next(project.root.rglob("stats.json")).read_text())["splits"]
        assert {name: split["n_samples"] for name, split in splits.items()} == case["rows"]

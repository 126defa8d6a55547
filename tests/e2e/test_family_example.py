"""specs/family: two sizes in two precisions, each with a true card."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub import ModelCard

from support.toys import replace_in

EXAMPLE = Path(__file__).parents[2] / "specs/family"


def instances(size, *steps):
    return [f"{step}:{size}:{precision}" for step in steps for precision in ("bf16", "fp32")]


@pytest.fixture
def family(project):
    shutil.copytree(EXAMPLE, project.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("dist", "*.lock", ".*"))
    return project


def test_a_change_runs_only_the_instances_that_it_touches(family):
    assert len(family.read("release.toml").splitlines()) < 50
    assert len(family.build("--strict").ran) == 20
    for folder, dtype in (("small-bf16", "bfloat16"), ("large-fp32", "float32")):
        family.run("verify", f"dist/{folder}", "--strict")
        assert json.loads(family.read(f"dist/{folder}/config.json"))["dtype"] == dtype
        digest = hashlib.sha256(family.read(f"dist/{folder}/model.safetensors")).hexdigest()
        assert digest.encode() in family.read(f"dist/{folder}/README.md")

    shutil.copytree(family.root / "runs/small", family.root / "runs/medium")
    replace_in(family, "release.toml", '"small", ', '"small", "medium", ')
    assert family.build().ran == instances("medium", "weights", "card", "whole", "clean", "sums")

    family.write("runs/large/eval.json", '{"accuracy": 0.125}')
    assert family.build().ran == instances("large", "card", "clean", "sums")
    assert b"| accuracy | 0.125 |" in family.read("dist/large-bf16/README.md")
    family.check()


def test_a_size_without_a_licence_fails_its_own_gate(family):
    replace_in(family, "runs/small/about.toml", "license =", "# license =")
    run = family.build("-k", exit=1)
    unbuilt = {name: status for name, status in run.statuses.items() if status != "built"}
    assert unbuilt == dict.fromkeys(instances("small", "clean"), "failed") | dict.fromkeys(
        instances("small", "sums"), "skipped"
    )
    assert all("licen" in error for error in run.errors)


def test_the_hub_reads_an_awkward_title_as_text(family):
    title = '"It\'s": a | b\n---\nlicense: {{ 7 * 7 }} <b>'
    family.write("runs/small/about.toml", f'title = {json.dumps(title)}\nlicense = "mit"')
    family.build("*:small:bf16")
    card = ModelCard.load(family.root / "dist/small-bf16/README.md")
    assert (card.data.model_name, card.data.license) == (title, "mit")
    assert '# "It\'s": a \\| b --- license: {{ 7 \\* 7 }} &lt;b&gt;\n' in card.text

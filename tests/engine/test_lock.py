import json
import random

import pytest

from support.seed import SEED
from support.toys import lock, replace_in, toy_spec, write_all


@pytest.fixture
def built(project):
    write_all(project, "data/a", "data/b")
    toy_spec(project, '[steps.loud]\nuses = "shout"\ninputs = "data"\noutput = "dist"')
    project.build("-j1")
    return project


def test_one_file_changed_is_one_line_for_input_and_one_for_output(built):
    before = built.read("release.lock").splitlines()
    built.write("data/a", "new")
    built.build()
    changed = [new for old, new in zip(before, built.read("release.lock").splitlines(), strict=True) if old != new]
    assert [json.loads(line.rstrip(b","))["path"] for line in changed] == ["data/a", "dist/data/a"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [
        ('"lock_version": 3', '"lock_version": 4', "upgrade releasebuild"),
        ('  "steps": {', '<<<<<<< HEAD\n  "steps": {', "take either side"),
        ('"outputs"', '"outpots"', "restore it from git"),
    ],
)
@pytest.mark.parametrize("command", ["build", "check"])
def test_unusable_lock_is_exit_2_with_advice_and_is_kept(built, old, new, advice, command):
    replace_in(built, "release.lock", old, new)
    before = built.read("release.lock")
    stderr = built.run(command, exit=2).stderr
    assert stderr.startswith("error: release.lock")
    assert advice in stderr
    assert built.read("release.lock") == before


@pytest.mark.parametrize("files", ["inputs", "outputs"])
def test_a_path_that_no_file_can_have_makes_the_lock_invalid(built, files):
    document = lock(built)
    next(iter(document["steps"].values()))[files][0]["path"] = "\ud800"
    built.write("release.lock", json.dumps(document))
    assert built.check("--allow-missing", exit=2).errors[0].startswith("release.lock: is not a valid lock")


@pytest.mark.slow
def test_any_value_replaced_gives_a_verdict(built):
    text, rng = built.read("release.lock"), random.Random(SEED)
    for _ in range(150):
        parent = document = json.loads(text)
        while True:
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not isinstance(parent[key], dict | list) or not parent[key] or rng.random() < 0.15:
                break
            parent = parent[key]
        parent[key] = rng.choice([None, 7, "x", "", "a\0b", "\ud800", [], [1], [{}], {}, {"x": []}])
        built.write("release.lock", json.dumps(document))
        run = built.check("--allow-missing", exit=None)
        assert run.exit_code in (0, 1, 2, 3)
        assert "Traceback" not in run.stderr


def test_locked_keeps_the_bytes_that_differ_and_shows_how_a_text_does(project, monkeypatch):
    project.spec('[steps.x]\nuses = "command"\nrun = ["sh", "-c", "(echo same; printenv V) > {output}"]\noutput = "o"')
    monkeypatch.setenv("V", "old")
    project.build()
    monkeypatch.setenv("V", "new")
    run = project.build("--locked", "-B", exit=3)
    kept = ".releasebuild/release/differing/x/o"
    assert (project.read("o"), project.read(kept)) == (b"same\nold\n", b"same\nnew\n")
    assert f"--- o\n+++ {kept}\n@@ -1,2 +1,2 @@\n same\n-old\n+new" in run.json["steps"]["x"]["notes"]
    project.run("clean")
    assert not (project.root / kept).exists()
    assert f"kept the new o as {kept}" in project.build("--locked", exit=3).stderr


@pytest.mark.parametrize("name", ["模" * 50, "a" * 50])
def test_locked_shows_other_line_ends_whatever_the_step_is_called(project, monkeypatch, name):
    project.spec(
        f"""
        [matrix]
        kind = ["{name}"]
        [steps."{name}"]
        uses = "command"
        description = "${{kind}}"
        run = ["sh", "-c", 'printf "$TEXT" > "$0"', "{{output}}"]
        output = "out.txt"
        """
    )
    monkeypatch.setenv("TEXT", "one\n")
    project.build()
    monkeypatch.setenv("TEXT", "one\r\n")
    [step] = project.build("--locked", "-B", exit=3).json["steps"].values()
    assert step["notes"][-1].endswith("-one\n+one\r")

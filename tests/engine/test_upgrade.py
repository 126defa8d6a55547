"""What users have stored opens whole. Never regenerate these projects: they stand for what users have committed."""

import os
import shutil
from pathlib import Path

import pytest

from releasebuild.testing import Project
from support.toys import contents, lock

STORED = Path(__file__).parents[1] / "data/compat"


@pytest.fixture
def stored(tmp_path):
    return lambda name: Project(shutil.copytree(STORED / name, tmp_path / name))


@pytest.mark.slow
def test_a_lock_of_version_1_stays_as_it_is_until_something_changes(stored):
    project = stored("lock-v1")
    before = project.read("release.lock")
    run = project.build()
    assert (run.ran, run.json["leftovers"]) == ([], ["out/all-1.txt"])
    assert run.warnings == ["data/b: is doubtful"]
    project.check()
    project.build("--locked", "-B")
    project.build("-B")
    assert project.read("release.lock") == before
    project.write("data/a", "new")
    project.build()
    assert lock(project)["lock_version"] == 3
    assert project.check().statuses.keys() == run.statuses.keys()


def test_a_mode_that_version_1_did_not_record_matches_any(stored):
    project = stored("lock-v1")
    (project.root / "out/all-2.txt").chmod(0o755)
    assert project.build().ran == []


@pytest.mark.slow
def test_a_project_with_every_step_of_0_1_reruns_only_revised_steps_and_to_the_same_bytes(stored):
    project = stored("every-step")
    before = contents(project, "out")
    run = project.build("-j1")
    assert {name: run.reasons(name) for name in run.ran} == {
        "weights": ["code of the step torch-zip-convert changed"],
        "shards": ["code of the step safetensors-reshard changed"],
        "whole": ["code of the step model-check changed"],
        "stats": ["code of the step webdataset-stats changed"],
        "index": ["code of the step tar-index changed"],
        "clean": ["code of the step release-check changed"],
    }
    assert contents(project, "out") == before
    shutil.rmtree(project.root / "out")
    project.build("--locked", "-j1")
    assert contents(project, "out") == before


def test_a_lock_of_version_2_opens_whole(stored):
    project = stored("lock-v2")
    assert project.build("--locked").ran == []
    assert project.check().statuses.keys() == {"files:a", "files:b", "seen"}
    os.chmod(project.root / "out/a/run.sh", 0o644)
    project.write("mount/b/3.txt", "B/3.TXT")
    run = project.check(exit=3)
    assert run.reasons("files:a") == ["output out/a/run.sh is no longer executable"]
    assert run.reasons("seen") == ["input folder ${data}/b changed"]


@pytest.mark.parametrize(
    ("name", "data", "why"), [("lock-v1", "data", "this lock is too old"), ("lock-v2", "mount", "only by folder")]
)
def test_an_old_lock_serves_without_the_files_and_says_when_it_cannot(stored, name, data, why):
    project = stored(name)
    before = project.read("release.lock")
    for folder in (data, "out"):
        shutil.rmtree(project.root / folder)
    assert project.build("--allow-missing").ran == []
    assert project.read("release.lock") == before
    assert why in project.build("--allow-missing", "-B", "-k", "-j1", exit=1).stderr


def test_a_lock_of_version_3_opens_whole(stored, monkeypatch):
    project = stored("lock-v3")
    monkeypatch.setenv("TOY_SOURCE", "source")
    assert project.check("--allow-missing", "--remote", exit=3).reasons("base")[0] == "moved to two"
    project.write("card.md", "mended")
    run = project.build("--allow-missing", "-j1")
    assert (run.ran, run.warnings) == (["audit"], ["data/b: is doubtful"])
    assert run.json["unseen"] == ["base/a.txt", "base/b.bin", "data/a", "data/b"]
    project.build("base")
    assert project.read("base/a.txt") == b"a.txt one"

"""A release is built and committed, and a runner that has none of its data judges the clone."""

import json
import shutil
from pathlib import Path

import pytest

import releasebuild as rb
from releasebuild.testing import Project
from support.checkpoints import layers, safetensors_file
from support.git import commit, git
from support.toys import replace_in

pytestmark = pytest.mark.needs("git")

GATE = Path(__file__).parents[2] / "plugins/eval_gate.py"
SPEC = """
    plugins = "eval_gate.py"

    [release]
    name = "tiny"
    version = "1.0"

    [steps.quality]
    uses = "eval-gate"
    inputs = "eval.json"
    metric = "accuracy"
    minimum = 0.9

    [steps.weights]
    uses = "safetensors-reshard"
    inputs = ["run/*.safetensors", "README.md"]
    max_shard_size = "2kB"
    output = "dist/model"

    [steps.bundle]
    uses = "tar-pack"
    needs = "quality"
    inputs = "@weights"
    output = "dist/${name}-${version}.tar.gz"

    [steps.sums]
    uses = "sha256sums"
    inputs = "dist"
    output = "dist/SHA256SUMS"
"""
COMMITTED = ["release.toml", "release.lock", "eval_gate.py", "eval.json", "README.md"]


@pytest.fixture
def origin(project):
    project.spec(SPEC)
    project.write("eval_gate.py", GATE.read_bytes())
    project.write("eval.json", '{"accuracy": 0.95}')
    project.write("README.md", "# Tiny\n")
    project.write("run/model.safetensors", safetensors_file(layers(6)))
    project.build("-j", "1")
    commit(project.root, *COMMITTED, tag="v1.0")
    return project


def clone_of(origin):
    git(origin.root.parent, "clone", "--quiet", origin.root, "clone")
    return Project(origin.root.parent / "clone")


def test_a_clone_without_the_data_passes_and_says_what_it_did_not_see(origin):
    clone = clone_of(origin)
    run = clone.check("--allow-missing", "--against", "v1.0", "--strict")
    assert set(run.statuses.values()) == {"up-to-date"}
    assert run.json["unseen"] == sorted(["run/model.safetensors", *(f"dist/{name}" for name in origin.files("dist"))])
    assert git(clone.root, "status", "--porcelain") == ""
    assert "input run/model.safetensors removed" in clone.check(exit=3).reasons("weights")


@pytest.mark.parametrize(
    ("path", "old", "new", "step", "reason"),
    [
        ("release.toml", '"2kB"', '"3kB"', "weights", "option max_shard_size changed from 2000 to 3000"),
        ("release.toml", "run/*.safetensors", "run/*", "weights", "input entry run/* added"),
        (
            "release.toml",
            '"1.0"',
            '"1.1"',
            "bundle",
            "output changed from dist/tiny-1.0.tar.gz to dist/tiny-1.1.tar.gz",
        ),
        ("eval_gate.py", "import json", "import json  # edited", "quality", "code of the plugin eval-gate changed"),
        ("eval.json", "0.95", "0.96", "quality", "input eval.json changed"),
        ("README.md", "Tiny", "Tine", "weights", "input README.md changed"),
    ],
    ids=["option", "pattern", "version", "plugin", "gate's input", "sidecar"],
)
def test_each_kind_of_change_is_caught_without_the_data(origin, path, old, new, step, reason):
    clone = clone_of(origin)
    replace_in(clone, path, old, new)
    run = clone.check("--allow-missing", exit=3)
    assert reason in run.reasons(step)
    assert run.statuses[step] == "out-of-date"


def test_files_that_are_present_are_compared(origin):
    clone = clone_of(origin)
    clone.write("dist/SHA256SUMS", origin.read("dist/SHA256SUMS"))
    assert "dist/SHA256SUMS" not in clone.check("--allow-missing").json["unseen"]
    clone.write("dist/SHA256SUMS", origin.read("dist/SHA256SUMS").upper())
    assert clone.check("--allow-missing", exit=3).reasons("sums") == ["output dist/SHA256SUMS changed"]
    clone.write("run/other.safetensors", safetensors_file(layers(1)))
    assert clone.check("--allow-missing", exit=3).reasons("weights") == ["input run/other.safetensors added"]


def test_new_bytes_need_a_new_version(origin):
    origin.write("run/model.safetensors", safetensors_file(layers(7)))
    origin.build("-j", "1")
    commit(origin.root, *COMMITTED)
    clone = clone_of(origin)
    clone.check("--allow-missing")
    errors = clone.check("--allow-missing", "--against", "v1.0", exit=3).errors
    assert "dist/tiny-1.0.tar.gz: differs from v1.0, but the version is still 1.0" in errors

    replace_in(origin, "release.toml", '"1.0"', '"1.1"')
    origin.build()
    commit(origin.root, *COMMITTED)
    git(clone.root, "pull", "--quiet")
    clone.check("--allow-missing", "--against", "v1.0")


def test_a_lock_of_a_failed_build_does_not_pass(origin):
    origin.write("eval.json", '{"accuracy": 0.5}')
    origin.build(exit=1)
    commit(origin.root, *COMMITTED)
    assert clone_of(origin).check("--allow-missing", exit=3).reasons("quality") == ["its last build failed"]


def test_a_lock_merged_from_two_builds_does_not_pass(origin):
    lock = json.loads(origin.read("release.lock"))
    lock["steps"]["bundle"]["outputs"][0]["sha256"] = "0" * 64
    clone = clone_of(origin)
    clone.write("release.lock", json.dumps(lock))
    assert clone.check("--allow-missing", exit=3).reasons("sums") == ["input dist/tiny-1.0.tar.gz changed"]


def test_no_lock_and_no_revision_do_not_pass(origin):
    clone = clone_of(origin)
    assert clone.check("--allow-missing", "--against", "v9", exit=2).errors == ["v9 is not a git revision here"]
    (clone.root / "release.lock").unlink()
    assert clone.check("--allow-missing", exit=3).errors == ["release.lock: does not exist"]


def test_a_locked_build_reproduces_the_release_and_leaves_the_lock_alone(origin):
    clone = clone_of(origin)
    shutil.copytree(origin.root / "run", clone.root / "run")
    assert clone.build("--locked", "-j", "1").ran == ["weights", "bundle", "sums"]
    assert clone.read("dist/SHA256SUMS") == origin.read("dist/SHA256SUMS")

    clone.write("README.md", "# Other\n")
    run = clone.build("--locked", exit=3)
    assert (run.ran, run.reasons("weights")) == ([], ["input README.md changed"])
    assert clone.read("dist/model/README.md") == b"# Tiny\n"
    assert clone.read("release.lock") == origin.read("release.lock")


def test_python_returns_what_json_prints(origin):
    def timeless(document):
        return {**document, "steps": {name: {**step, "seconds": 0} for name, step in document["steps"].items()}}

    spec = origin.root / "release.toml"
    assert timeless(rb.build(spec).as_json()) == timeless(origin.build().json)
    result = rb.check(spec, vars={"version": "2.0"})
    assert timeless(result.as_json()) == timeless(origin.check("--set", "version=2.0", exit=3).json)
    assert (result.status, result["status"]) == ("out-of-date", "out-of-date")

    result = rb.build(spec, ["bundle"], vars={"version": "2.0"})
    assert list(result.steps) == ["quality", "weights", "bundle"]
    assert [output.path for output in result.steps["bundle"].outputs] == ["dist/tiny-2.0.tar.gz"]
    assert rb.build(origin.root / "absent.toml").status == "invalid"


def test_two_clones_with_the_data_at_different_paths_agree_on_one_lock(project, tmp_path, monkeypatch):
    project.spec("""
        [paths]
        data = "/mnt/runs"
        [steps.bundle]
        uses = "tar-pack"
        inputs = "${data}"
        output = "dist/run.tar"
    """)
    locks = []
    for member, mount in {"first": "nfs/runs", "second": "scratch/copy"}.items():
        Project(tmp_path / mount).write("42/last.pt", "weights")
        monkeypatch.setenv("RELEASEBUILD_PATH_DATA", str(tmp_path / mount))
        clone = Project(shutil.copytree(project.root, tmp_path / member))
        clone.build()
        locks.append(clone.read("release.lock"))
    assert locks[0] == locks[1]
    monkeypatch.delenv("RELEASEBUILD_PATH_DATA")
    project.write("release.lock", locks[0])
    assert project.check("--allow-missing").json["unseen"] == ["${data}/42/last.pt", "dist/run.tar"]

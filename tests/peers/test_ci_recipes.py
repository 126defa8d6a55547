"""The jobs and the hook of the CI page, against the real actionlint and pre-commit."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support.git import ENV, commit, publish
from support.releases import FIRST, build, contents
from support.toys import replace_in, write_all

ROOT = Path(__file__).parents[2]
GITHUB, GITLAB, PRE_COMMIT, ON_A_TAG = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)

pytestmark = pytest.mark.needs("git")


@pytest.fixture
def released(project):
    write_all(project, "data/a")
    project.spec('[steps.pack]\nuses = "tar-pack"\ninputs = "data"\noutput = "dist/a.tar.gz"\nlevel = 1')
    project.build()
    commit(project.root, "release.toml", "release.lock")
    for folder in ("data", "dist"):
        shutil.rmtree(project.root / folder)
    return project


def shell(project, command, **variables):
    env = {**os.environ, **ENV, **variables, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(command, shell=True, cwd=project.root, env=env, capture_output=True, text=True)


def passes_until_the_spec_changes(project, command, **variables):
    done = shell(project, command, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    replace_in(project, "release.toml", "level = 1", "level = 2")
    done = shell(project, command, **variables)
    assert done.returncode != 0
    assert "option level changed from 1 to 2" in done.stdout + done.stderr


@pytest.mark.needs("actionlint")
def test_the_github_job(released):
    done = subprocess.run(["actionlint", "-"], input=GITHUB, cwd=released.root, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
    passes_until_the_spec_changes(released, yaml.safe_load(GITHUB)["jobs"]["check"]["steps"][-1]["run"], BASE="main")


@pytest.mark.needs("actionlint")
def test_the_job_that_publishes_on_a_tag(project):
    release = build(project, FIRST, "out/${version}", version="1.0")
    commit(project.root, "release.toml", "release.lock")
    done = subprocess.run(["actionlint", "-"], input=ON_A_TAG, cwd=project.root, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
    (project.root / "dist/SHA256SUMS").unlink()
    script = " && ".join(step["run"] for step in yaml.safe_load(ON_A_TAG)["jobs"]["publish"]["steps"][-2:])
    assert shell(project, script, GITHUB_REF_NAME="v2.0").returncode == 3
    assert not (project.root / "out").exists()
    assert shell(project, script, GITHUB_REF_NAME="v1.0").returncode == 0
    assert contents(project.root / "out/1.0") == release


def test_the_gitlab_job(released):
    job = yaml.safe_load(GITLAB)["release-check"]
    passes_until_the_spec_changes(released, job["script"][-1], CI_MERGE_REQUEST_DIFF_BASE_SHA="main")
    assert b"<failure" in released.read(job["artifacts"]["reports"]["junit"])


def test_the_pre_commit_hook(released, tmp_path):
    copy = tmp_path / "releasebuild"
    publish(copy, tag="TAG")
    released.write(".pre-commit-config.yaml", PRE_COMMIT.replace("https://HOST/releasebuild", str(copy)))
    passes_until_the_spec_changes(released, "pre-commit run --all-files", PRE_COMMIT_HOME=str(tmp_path / "hooks"))

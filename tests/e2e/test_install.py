"""The project as a user gets it: installed outside the checkout, from a wheel and from a git URL."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from support.git import CHECKOUT, publish

OFFLINE = ["--quiet", "--no-index", "--no-build-isolation", "--no-deps"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", folder, CHECKOUT)
    [path] = folder.glob("*.whl")
    return path


def git_url(folder):
    publish(folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, pytest.param(git_url, marks=pytest.mark.needs("git"))])
def test_init_build_and_check(project, tmp_path, source):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    python = venv / "bin/python"
    # It borrows pip and the dependencies. A borrowed folder's own .pth files, which lead to the checkout, are not read.
    [site] = venv.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    run(python, "-m", "pip", "install", *OFFLINE, "--no-compile", "-I", source(tmp_path / "source"), env=env)
    assert run(python, "-c", "import releasebuild; print(releasebuild.__file__)", env=env).startswith(str(site))
    assert (site / "releasebuild/py.typed").exists()

    shutil.copytree(CHECKOUT / "specs/demo/run", project.root, dirs_exist_ok=True)
    for command in (["init"], [], ["check"], ["verify", "dist/model"]):
        run(venv / "bin/releasebuild", *command, cwd=project.root, env=env)
    assert "model.safetensors" in project.files("dist/model")

"""The project as a user gets it: as a wheel, and installed from a git URL outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from support.git import CHECKOUT, publish

OFFLINE = ["--quiet", "--no-index", "--no-build-isolation", "--no-deps"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_wheel_has_every_file_of_the_package(tmp_path):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=CHECKOUT)
    [path] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(path) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    files = [path for path in CHECKOUT.glob("src/releasebuild/**/[!.]*") if path.is_file() and path.suffix != ".pyc"]
    assert packed == {path.relative_to(CHECKOUT / "src").as_posix() for path in files}


@pytest.mark.needs("git")
def test_init_build_and_check(project, tmp_path):
    publish(source := tmp_path / "source")
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    python = venv / "bin/python"
    # It borrows pip and the dependencies. A borrowed folder's own .pth files, which lead to the checkout, are not read.
    [site] = venv.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")}
    run(python, "-m", "pip", "install", *OFFLINE, "--no-compile", "-I", f"git+{source.as_uri()}", env=env)
    assert run(python, "-c", "import releasebuild; print(releasebuild.__file__)", env=env).startswith(str(site))
    assert (site / "releasebuild/py.typed").exists()

    shutil.copytree(CHECKOUT / "specs/demo/run", project.root, dirs_exist_ok=True)
    for command in (["init"], [], ["check"], ["verify", "dist/model"]):
        run(venv / "bin/releasebuild", *command, cwd=project.root, env=env)
    assert "model.safetensors" in project.files("dist/model")

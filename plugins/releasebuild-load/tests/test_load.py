"""With the package installed, a spec gets the built-in step. These tests need none of the libraries."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    target = tmp_path_factory.mktemp("site")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-build-isolation", "--no-deps"]
    subprocess.run([*pip, "--target", target, PACKAGE], check=True)
    return target


@pytest.fixture
def failure(project, site, monkeypatch):
    """Builds with the installed plugin, and returns the one error."""
    monkeypatch.syspath_prepend(site)

    def build(**options):
        lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in options.items())
        project.spec(f'[steps.loads]\nuses = "load-check"\ninputs = "model"\n{lines}')
        [error] = project.build(exit=1).json["steps"]["loads"]["errors"]
        assert "traceback" not in error
        return f"{error['message']}\n{error.get('hint')}"

    project.write("model/model.safetensors", "")
    return build


def test_a_missing_library_fails_with_the_way_out(project, failure):
    project.write("model/config.json", '{"model_type": "bert"}')
    project.write("bare", f'#!/bin/sh\nexec "{sys.executable}" -I -S "$@"\n').chmod(0o755)
    said = failure(python="./bare", ignore=["load-error"])
    assert said.startswith("model: needs transformers, which is not installed\npip install transformers")


def test_it_does_not_pass_what_it_could_not_load(failure):
    assert "nothing could be loaded" in failure()


def test_an_interpreter_that_is_missing_or_writes_no_result_fails(failure):
    assert failure(python="no-such-python").startswith("no-such-python: ")
    assert "the loader ended early, with code 0" in failure(python="true")


def test_a_spec_may_still_name_the_package(project):
    project.write("model/model.gguf", "GGUF")
    package = json.dumps(str(PACKAGE / "src/releasebuild_load"))
    project.spec(f'plugins = [{package}]\n[steps.loads]\nuses = "load-check"\ninputs = "model"')
    assert project.build().json["steps"]["loads"]["notes"] == [
        "model: not loaded: its GGUF files, which need other runtimes"
    ]


def test_base_model_is_a_folder(project, failure):
    project.write("base", "")
    assert "base_model is not a folder" in failure(base_model="base")

"""What all tests share. `@pytest.mark.needs("git")` skips a test where that program is missing, except in CI."""

import os
import shutil
import signal

import pytest

# A shell's background job ignores Ctrl-C, and so would the builds that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Most tests in these folders start processes or servers, or build whole releases.
SLOW_FOLDERS = ("plugins/", "tests/cli/init/", "tests/e2e/", "tests/faults/", "tests/publishing/")


def pytest_itemcollected(item):
    if item.nodeid.startswith(SLOW_FOLDERS):
        item.add_marker("slow")


def pytest_runtest_setup(item):
    for program in (program for mark in item.iter_markers("needs") for program in mark.args):
        if not shutil.which(program):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


@pytest.fixture
def one_job(monkeypatch):
    """For tests that workers have no part in, since starting those takes most of a small build's time."""
    monkeypatch.setattr("releasebuild.posix.cpu_count", lambda: 1)


@pytest.fixture
def real_loaders():
    """Lets `init` turn `load-check` on, where the libraries are installed."""


@pytest.fixture(autouse=True)
def _no_loaders(request, monkeypatch):
    """Otherwise each spec that `init` writes would import torch or datasets, which takes seconds."""
    if "real_loaders" not in request.fixturenames:
        monkeypatch.setattr("releasebuild.scaffold.loaders.find_python", lambda modules: None)

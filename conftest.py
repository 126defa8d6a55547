"""`@pytest.mark.needs("git")` skips a test where that program is missing, except in CI."""

import os
import shutil

import pytest


def pytest_runtest_setup(item):
    for program in (program for mark in item.iter_markers("needs") for program in mark.args):
        if not shutil.which(program):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")

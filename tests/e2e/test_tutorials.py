"""Types the manual's commands into a shell, and looks for the output that it shows."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import git

ROOT = Path(__file__).parents[2]


class Reader:
    def __init__(self, home, folder):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = {**os.environ, **git.ENV, "HOME": str(home), "PATH": path, "GITHUB_ACTIONS": ""}
        self.folder = folder

    def follow(self, page, *, appending_toml=False):
        text = (ROOT / page).read_text()
        blocks = re.findall(r"```(console|toml)\n(.*?)```", text, re.DOTALL)
        assert blocks
        for kind, block in blocks:
            if kind == "console":
                for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
                    self.type(command, shown)
            elif appending_toml:
                with open(self.folder / "release.toml", "a") as spec:
                    spec.write(f"\n{block}")

    def type(self, command, shown):
        done = subprocess.run(
            ["bash", "-c", f"exec 2>&1; {command}; pwd"], cwd=self.folder, env=self.env, capture_output=True, text=True
        )
        *lines, folder = done.stdout.splitlines(keepends=True)
        self.folder = Path(folder.strip())
        pattern = re.escape(timeless(shown)).replace(re.escape("...\n"), "(?s:.*)")
        assert not shown or re.fullmatch(pattern, timeless("".join(lines))), f"$ {command}\n{''.join(lines)}"


def timeless(text):
    return re.sub(r"in [0-9.]+ s", "in no time", text)


@pytest.fixture
def reader(tmp_path):
    return Reader(tmp_path, ROOT)


def test_readme(reader, tmp_path):
    reader.folder = shutil.copytree(ROOT / "specs/fsdp/run", tmp_path / "tiny-lm/run").parent
    reader.follow("README.md", appending_toml=True)


@pytest.mark.needs("git")
def test_a_model_and_then_ci(reader):
    reader.follow("docs/tutorial-model.md", appending_toml=True)
    reader.follow("docs/ci.md")


def test_a_model_is_published(reader):
    reader.follow("docs/tutorial-publish.md", appending_toml=True)


def test_a_dataset(reader):
    reader.follow("docs/tutorial-dataset.md")

"""Types the manual's commands into a shell, and looks for the output that it shows."""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from releasebuild.cli.main import main
from support import git

ROOT = Path(__file__).parents[2]


class Reader:
    def __init__(self, home, folder):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = {**os.environ, **git.ENV, "HOME": str(home), "PATH": path, "GITHUB_ACTIONS": ""}
        self.folder = folder
        self.in_process = True  # where no shell is needed, since starting takes most of a command's time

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

    def type(self, line, shown):
        output = ""
        for command in line.split(" && "):
            is_plain = re.fullmatch(r"releasebuild[\w ./=-]*", command)
            code, text = self._call(command) if is_plain and self.in_process else self._start(command)
            output += text
            if code:
                break
        pattern = re.escape(timeless(shown)).replace(re.escape("...\n"), "(?s:.*)")
        assert re.fullmatch(pattern, timeless(output)) if shown else not code, f"$ {line}\n{output}"

    def _call(self, command):
        with redirect_stdout(io.StringIO()) as output, redirect_stderr(output):
            return main(["-C", str(self.folder), *shlex.split(command)[1:]]), output.getvalue()

    def _start(self, command):
        script = f"exec 2>&1; trap pwd EXIT; {command}"
        done = subprocess.run(["bash", "-c", script], cwd=self.folder, env=self.env, capture_output=True, text=True)
        *lines, folder = done.stdout.splitlines(keepends=True)
        self.folder = Path(folder.strip())
        return done.returncode, "".join(lines)


def timeless(text):
    return re.sub(r"in [0-9.]+ s", "in no time", text)


@pytest.fixture
def reader(tmp_path, monkeypatch, one_job):
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    return Reader(tmp_path, ROOT)


def test_readme(reader, tmp_path):
    reader.folder = shutil.copytree(ROOT / "specs/fsdp/run", tmp_path / "tiny-lm/run").parent
    (reader.folder / "card.md").write_text("# tiny-lm\n")
    reader.in_process = False
    reader.follow("README.md", appending_toml=True)


@pytest.mark.needs("git")
def test_a_model_and_then_ci(reader):
    reader.follow("docs/tutorial-model.md", appending_toml=True)
    reader.follow("docs/ci.md")


def test_a_model_is_published(reader):
    reader.follow("docs/tutorial-publish.md", appending_toml=True)


def test_a_dataset(reader):
    reader.follow("docs/tutorial-dataset.md")


def test_a_text_dataset(reader):
    reader.follow(guide := "docs/guides/release-a-text-dataset.md")
    example = (ROOT / "specs/chats/release.toml").read_text()
    assert all(block in example for block in re.findall(r"```toml\n(.*?)```", (ROOT / guide).read_text(), re.DOTALL))


@pytest.mark.needs("git")
def test_a_card_is_fixed_without_the_data(reader):
    reader.follow("docs/guides/fix-a-card-without-the-data.md", appending_toml=True)

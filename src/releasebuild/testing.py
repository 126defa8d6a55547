"""A pytest fixture for plugin authors: write a spec, build, and assert what ran.

Turn it on with `pytest_plugins = ["releasebuild.testing"]` in `conftest.py`, then:

    def test_gate(project):
        project.spec('...')
        project.write("eval.json", '{"accuracy": 0.95}')
        assert project.build().ran == ["quality"]
        assert project.build().ran == []
"""

import io
import json
import subprocess
import sys
import textwrap
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest


@dataclass(frozen=True)
class Run:
    """One finished command."""

    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self) -> Any:
        return json.loads(self.stdout)

    @property
    def ran(self) -> list[str]:
        """The steps that were built, in dependency order and otherwise in the spec's."""
        return [name for name, status in self.statuses.items() if status == "built"]

    @property
    def statuses(self) -> dict[str, str]:
        return {name: step["status"] for name, step in self.json["steps"].items()}

    @property
    def errors(self) -> list[str]:
        return [error["message"] for error in self.json["errors"]] + self._messages("errors")

    @property
    def warnings(self) -> list[str]:
        return self._messages("warnings")

    def reasons(self, step: str) -> list[str]:
        return list(self.json["steps"][step]["reasons"])

    def _messages(self, kind: str) -> list[str]:
        return [message["message"] for step in self.json.get("steps", {}).values() for message in step[kind]]


@dataclass(frozen=True)
class Project:
    """A folder with a spec. Each command fails the test unless it exits with `exit`; `None` accepts any code."""

    root: Path

    def write(self, path: str, content: str | bytes) -> Path:
        """Write a file, and the folders above it."""
        target = self.root / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content.encode() if isinstance(content, str) else content)
        return target

    def spec(self, text: str) -> Path:
        """Write `release.toml`, dedented."""
        return self.write("release.toml", textwrap.dedent(text).lstrip("\n"))

    def read(self, path: str) -> bytes:
        return (self.root / path).read_bytes()

    def files(self, folder: str = ".") -> list[str]:
        """The sorted paths of all files below a folder, relative to it."""
        top = self.root / folder
        return sorted(path.relative_to(top).as_posix() for path in top.rglob("*") if not path.is_dir())

    def build(self, *args: str, exit: int | None = 0) -> Run:
        return self.run("build", "--json", *args, exit=exit)

    def check(self, *args: str, exit: int | None = 0) -> Run:
        return self.run("check", "--json", *args, exit=exit)

    def run(self, *args: str, exit: int | None = 0) -> Run:
        """Run the command line in this process, from the project's folder."""
        from releasebuild.cli.main import main

        with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
            code = main(["-C", str(self.root), *args])
        run = Run(code, stdout.getvalue(), stderr.getvalue())
        if exit is not None and code != exit:
            pytest.fail(f"releasebuild {' '.join(args)} exited {code}, not {exit}:\n{run.stderr}", pytrace=False)
        return run

    def spawn(self, *args: str, **popen: Any) -> subprocess.Popen[str]:
        """Start the command line as a process of its own, for tests of signals and of builds side by side."""
        popen = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.root, **popen}
        return subprocess.Popen([sys.executable, "-m", "releasebuild", *args], text=True, **popen)


@pytest.fixture
def project(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Project:
    """An empty project. Its commands add no annotation or summary to the CI job that runs the tests."""
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    root = tmp_path / "project"
    root.mkdir()
    return Project(root)

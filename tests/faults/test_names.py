"""Any name that a file can have passes through the lock, the checksum list, the archive and the terminal."""

import os
import subprocess
import sys
import tarfile

import pytest

from support.toys import lock, write_all

NAMES = ["a b", "[x]", "*", "-rf", "new\nline", "cr\r", "back\\slash", "é日本", "\x1b[2J", '"q"', "${x}", "::error::"]
if sys.platform == "linux":  # macOS stores only UTF-8 names
    NAMES.append(os.fsdecode(b"caf\xe9"))

SPEC = """
[steps.copies]
uses = "copy"
inputs = "data/."
output = "dist/files"
[steps.pack]
uses = "tar-pack"
inputs = "dist/files/."
output = "dist/all.tar.gz"
[steps.sums]
uses = "sha256sums"
inputs = "dist"
output = "dist/SHA256SUMS"
"""


@pytest.fixture
def built(project):
    write_all(project, *(f"data/{name}" for name in NAMES))
    project.spec(SPEC)
    project.build()
    return project


def test_names_survive(built):
    assert built.files("dist/files") == sorted(NAMES)
    assert [file["name"] for file in lock(built)["steps"]["copies"]["inputs"]] == sorted(NAMES)
    assert built.build().ran == []
    subprocess.run(["sha256sum", "--check", "--strict", "SHA256SUMS"], cwd=built.root / "dist", check=True)
    with tarfile.open(built.root / "dist/all.tar.gz") as archive:
        assert sorted(archive.getnames()) == sorted([*NAMES, "manifest.json"])
    built.run("verify", "--strict", "dist")
    built.run("verify", "dist/all.tar.gz")


def test_terminal_shows_them_as_text(built):
    for name in NAMES:
        built.write(f"data/{name}", "edited")
    process = built.spawn("check", "-v", env={**os.environ, "LC_ALL": "C.UTF-8", "GITHUB_ACTIONS": ""})
    lines = process.communicate()[1].split("\n")
    shown = {line.removeprefix("  input data/").removesuffix(" changed") for line in lines if " input " in line}
    assert len(shown) == len(NAMES)
    assert {"new\\nline", "\\x1b[2J", "é日本", "cr\\r"} <= shown

import os

import pytest

from support.packing import write_odd_files
from support.toys import contents


def spec(project, options=""):
    project.spec(f'[steps.files]\nuses = "copy"\ninputs = ["src/*"]\noutput = "dist"\n{options}\n')


def test_copies_odd_names(project):
    written = write_odd_files(project, "src")
    spec(project)
    project.build("-j", "1")
    assert contents(project, "dist") == written


@pytest.mark.slow
def test_renames_and_swaps(project):
    for name in "abc":
        project.write(f"src/{name}", name)
    spec(project, 'rename = { a = "b", b = "a", c = "./docs/c.txt" }')
    project.build()
    assert contents(project, "dist") == {"a": b"b", "b": b"a", "docs/c.txt": b"c"}


def test_follows_a_change_of_the_executable_bit(project):
    script = project.write("src/run.sh", "true")
    spec(project)
    project.build()
    assert not os.access(project.root / "dist/run.sh", os.X_OK)
    script.chmod(0o755)
    project.build()
    assert os.access(project.root / "dist/run.sh", os.X_OK)


def test_an_unchanged_file_is_not_copied_again(project):
    project.write("src/big", "big")
    project.write("src/small", "1")
    spec(project)
    project.build("-j", "1")
    before = (project.root / "dist/big").stat().st_ino
    project.write("src/small", "22")
    project.build("-j", "1")
    assert project.read("dist/small") == b"22"
    assert (project.root / "dist/big").stat().st_ino == before


@pytest.mark.parametrize(
    ("rename", "code", "cause"),
    [
        ('{ crad = "README.md" }', 1, "did you mean card?"),
        ('{ card = "notes" }', 1, "two files would be named notes"),
        ('{ card = "notes/card" }', 1, "notes would be both a file and a folder"),
        ('{ card = "../card" }', 2, "climbs outside"),
        ('{ card = "/card" }', 2, "absolute"),
        ('{ card = "docs/" }', 2, "a folder"),
    ],
)
def test_bad_renames(project, rename, code, cause):
    project.write("src/card", "1")
    project.write("src/notes", "2")
    spec(project, f"rename = {rename}")
    assert cause in project.build(exit=code).stderr
    assert project.files("dist") == []

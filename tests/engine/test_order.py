"""Nobody writes the order down."""

import json

import pytest

from support.toys import toy_spec, write_all


def step(name, inputs, output, more=""):
    uses = "shout" if output.endswith("/") else "join"
    return f'[steps.{name}]\nuses = "{uses}"\ninputs = {json.dumps(inputs)}\noutput = "{output}"\n{more}\n'


@pytest.fixture(autouse=True)
def _files(project):
    write_all(project, "src/a", "dist/README")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("entry", "output", "more", "waits"),
    [
        ("@writer", "dist/x", "", True),
        ("dist/x", "./dist/x", "", True),
        ("dist", "dist/deep/x", "", True),
        (".", "dist/x", "", True),
        ("dist/*", "dist/model/", "", True),
        ("**/*.bin", "dist/model/", "", True),
        ("dist/model/a", "dist/model/", "", True),
        ("dist/model/*", "dist/", "", True),
        ("dist/x[1]", "dist/x[1]", "", True),
        ("dist/R*", "out", 'needs = "writer"', True),
        ("dist/R*", "dist/x", "", False),
        ("dist/R*", "dist/model/", "", False),
        ("dist", "distant/x", "", False),
        ("dist", "dist/.x", "", False),
        ("dist", "dist/x.sig", 'exclude = "*.sig"', False),
        ("dist", "dist/model/", 'exclude = "model/"', False),
    ],
)
def test_edges(project, entry, output, more, waits):
    toy_spec(project, step("reader", entry, ".out", more) + step("writer", "src/a", output))
    assert list(project.build("-n", exit=None).statuses) == (["writer", "reader"] if waits else ["reader", "writer"])


def test_two_spellings_of_one_folder_overlap(project):
    (project.root / "alias").symlink_to("dist")
    toy_spec(project, step("reader", "alias", "out") + step("writer", "src/a", "dist/x"))
    assert project.build().ran == ["writer", "reader"]
    assert b"alias/x=" in project.read("out")


def test_list_leaves_out_itself_and_its_own_signature(project):
    toy_spec(project, step("sign", "dist/SUMS", "dist/SUMS.sig") + step("sums", "dist", "dist/SUMS"))
    assert project.build().ran == ["sums", "sign"]
    assert project.build().ran == []
    project.build("-B")
    assert project.read("dist/SUMS") == b"dist/README=dist/README\n"


def test_release_built_in_place_sees_the_same_files_twice(project):
    toy_spec(project, step("loud", "src/*", "src/", 'suffix = ".loud"') + step("all", ".", "ALL"))
    assert project.build().ran == ["loud", "all"]
    assert project.build().ran == []
    assert project.files("src") == ["a", "a.loud"]


def test_cycle_is_printed_with_the_ways_out(project):
    toy_spec(project, step("one", "dist", "dist/1") + step("two", "dist", "dist/2"))
    run = project.build(exit=2)
    assert "one -> two -> one" in run.stderr
    assert "one reads dist, which overlaps dist/2" in run.stderr
    assert "`needs`" in run.stderr
    assert "`exclude`" in run.stderr
    toy_spec(project, step("one", "dist", "dist/1", 'needs = "two"') + step("two", "dist", "dist/2"))
    assert project.build().ran == ["two", "one"]


def test_step_that_reads_itself_is_a_cycle(project):
    toy_spec(project, step("one", "@one", "out"))
    assert "one -> one" in project.build(exit=2).stderr


def test_unknown_step_gets_a_suggestion(project):
    toy_spec(project, step("bundle", "src", "out"))
    assert "did you mean bundle?" in project.build("bundel", exit=2).stderr

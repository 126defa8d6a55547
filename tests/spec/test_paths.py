"""Names under [paths], whose values differ between machines and are never recorded; and [publish] tables."""

import json
import shutil

import pytest

from releasebuild.spec.load import load_spec
from support.toys import lock, replace_in, write_all

SPEC = """
[paths]
data = "mount"
runs = "${data}/runs"

[vars]
run = "${runs}/42"

[inputs]
set = { root = "${run}", include = "*.pt" }

[steps.it]
uses = "copy"
inputs = ["${run}/eval.json", "@set"]
output = "${data}/out"

[publish.nas]
folder = "${data}/out/"
to = "${data}//releases"
"""


@pytest.fixture(autouse=True)
def _spec(project):
    project.spec(SPEC)


def load(project, **overrides):
    return load_spec(project.root / "release.toml", overrides)


def test_the_spelling_is_kept_also_through_a_var(project):
    spec = load(project)
    assert [entry.path for entry in spec.steps["it"].entries] == ["${runs}/42/eval.json", "${runs}/42/*.pt"]
    assert (spec.steps["it"].output, spec.release.vars) == ("${data}/out", {"run": "${runs}/42"})
    assert spec.targets["nas"][1:3] == ("${data}/out", "${data}/releases")
    root = spec.file.root
    located = [spec.file.locate(path) for path in ("${runs}/42", "${data}", "${other}/a", "a", ".", "/a")]
    assert located == [f"{root}/mount/runs/42", f"{root}/mount", root + "/${other}/a", f"{root}/a", root, "/a"]


def test_set_wins_over_the_environment_and_that_over_the_spec(project, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("RELEASEBUILD_PATH_DATA", "~/${runs}/")
    monkeypatch.setenv("RELEASEBUILD_PATH_RUNS", "")
    assert load(project).file.paths["data"] == "/home/me/${runs}"
    assert load(project, data="/mnt").file.paths == {"data": "/mnt", "runs": "/mnt/runs"}
    assert project.build("--set", "data=", exit=2).errors == ["release.toml:2: paths.data must not be empty"]


def test_a_path_with_no_default_must_be_given(project):
    replace_in(project, "release.toml", '"mount"', '""')
    assert load(project, data="/mnt").file.paths["runs"] == "/mnt/runs"
    assert "with --set data=FOLDER, or in RELEASEBUILD_PATH_DATA" in project.build(exit=2).stderr


def test_a_var_that_is_set_may_start_with_one(project):
    assert load(project, run="${data}/43").steps["it"].entries[0].path == "${data}/43/eval.json"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"${run}/eval.json"', '"a/${run}"', "13: steps.it.inputs cannot hold ${runs} there"),
        ('"${data}/out"', '"${data}-out"', "14: steps.it.output cannot hold ${data} there"),
        ('"copy"', '"copy"\nexclude = "${data}/a"', "13: steps.it.exclude cannot hold ${data} there"),
        (
            '"copy"',
            '"template"\ntemplate = "t"\nvalues.a = "${run}"',
            "14: steps.it.values.a cannot hold ${runs} there",
        ),
        ("[vars]", '[release]\nname = "${data}"\n[vars]', "6: release.name cannot hold ${data} there"),
        ('"*.pt"', '"${data}/a"', "9: inputs.set has an entry, ${data}/a, that leaves its root"),
        ("[vars]", '[vars]\ndata = "a"', "2: paths.data is also under [vars]"),
        ('"${data}/runs"', '"s3://bucket"', "3: paths.runs must not be a URL"),
        ('"mount"', "1", "2: paths.data must be a string, not 1"),
        ("${data}//releases", "s3://bucket/${data}", "18: publish.nas.to cannot hold ${data} there"),
        ("${data}//releases", "~/releases", "18: publish.nas.to starts with ~"),
        ("to =", "#", "16: publish.nas.to is required"),
        ("to =", "privat = true\nto =", "18: publish.nas.privat is not a known key"),
    ],
)
def test_mistake(project, old, new, message):
    replace_in(project, "release.toml", old, new)
    [error] = project.build(exit=2).errors
    assert error.startswith(f"release.toml:{message}")


@pytest.mark.slow
@pytest.mark.parametrize(
    "run",
    [
        ["sh", "${output}/job.sh", "${output}/a", "{inputs}", "{output}"],
        ["sh", "-c", 'output=own; test $${output} = own && sh ${output}/job.sh "${output}/a" {inputs} {output}'],
    ],
)
def test_a_command_gets_the_value_as_text_and_the_lock_its_name(project, run):
    first, second = project.root.parent / "it's $(a) mount", project.root.parent / "other"
    project.write("mount/job.sh", 'cat "$1" "$2" "$MORE" > "$3"')
    write_all(project, "mount/a", "mount/b", "mount/c")
    shutil.move(project.root / "mount", first)
    project.spec(
        f"""
        paths.output = {json.dumps(str(first))}
        [steps.job]
        uses = "command"
        inputs = "${{output}}/b"
        run = {json.dumps(run)}
        env.MORE = "${{output}}/c"
        sources = "${{output}}/a*"
        output = "out"
        """
    )
    project.build()
    assert project.read("out") == b"mount/amount/bmount/c"
    assert " mount" not in json.dumps(lock(project))
    shutil.move(first, second)
    assert project.build("--set", f"output={second}").ran == []
    for name in ("job.sh", "a", "c"):
        (second / name).write_text((second / name).read_text() + "\n")
        assert project.build("--set", f"output={second}").reasons("job") == [f"input ${{output}}/{name} changed"]


def test_a_command_notes_what_it_names_there_and_nothing_tracks(project):
    write_all(project, "mount/in/a", "mount/b", "mount/c", "mount/d", "mount/e")
    project.spec(
        """
        paths.data = "mount"
        [steps.job]
        uses = "command"
        inputs = "${data}/c"
        run = ["sh", "-c", "cat ${data}/b ${data}/c > ${data}/log", "--files=x,${data}/e"]
        env = { FOLDER = "${data}/in", FILE = "${data}/d" }
        """
    )
    notes = project.build().json["steps"]["job"]["notes"]
    assert [note.split()[3] for note in notes] == ["${data}/in", "${data}/b", "${data}/e"]
    assert project.build().ran == []

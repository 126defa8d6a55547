"""Which files an entry gives a step, and what they are called."""

import json
import os
import shutil

import pytest

from support.toys import lock, toy_spec, write_all

FILES = ["runs/42/eval.json", "runs/42/model/config.json", "runs/42/model/sub/w.bin", "data/a/0.tar", "data/1.tar"]
MODEL = ["model/config.json", "model/sub/w.bin"]


def declare(project, entries, more="", sets="", uses="gate"):
    toy_spec(project, f'{sets}\n[steps.it]\nuses = "{uses}"\ninputs = {json.dumps(entries)}\n{more}')


def names(project, *args, **kwargs):
    declare(project, *args, **kwargs)
    project.build()
    return [file["name"] for file in lock(project)["steps"]["it"]["inputs"]]


def errors(project, *args, **kwargs):
    declare(project, *args, **kwargs)
    return project.build(exit=1).errors


@pytest.fixture(autouse=True)
def _files(project):
    write_all(project, *FILES)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("runs/42/eval.json", ["eval.json"]),
        ("runs/42/model", MODEL),
        ("./runs//42/model/", MODEL),
        ("data/../runs/42/model", MODEL),
        ("runs/42/model/.", ["config.json", "sub/w.bin"]),
        ("runs/42/model/*", ["config.json", "sub/w.bin"]),
        ("runs/42/model/**", ["config.json", "sub/w.bin"]),
        ("data/**/*.tar", ["1.tar", "a/0.tar"]),
        ("runs/*/model/*.json", ["42/model/config.json"]),
        ("data/[0-9].tar", ["1.tar"]),
        (".", sorted(FILES)),
    ],
)
def test_names_follow_cp(project, entry, expected):
    assert names(project, entry) == expected


def test_absolute_paths_are_recorded_as_typed(project):
    assert names(project, [f"{project.root}/runs/42/model", f"{project.root}/data/*.tar"]) == ["1.tar", *MODEL]
    assert lock(project)["steps"]["it"]["inputs"][0]["path"] == f"{project.root}/data/1.tar"


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ('"runs/42/model"', MODEL),
        ('["data/1.tar", "runs/42/eval.json"]', ["1.tar", "eval.json"]),
        ('{ root = "runs" }', [path.removeprefix("runs/") for path in FILES[:3]]),
        ('{ root = "runs", include = "42/model/*.json", optional = ["onnx", "*.txt"] }', ["42/model/config.json"]),
        ('{ root = "runs/42", include = "model", exclude = "sub/" }', ["model/config.json"]),
    ],
)
def test_named_sets(project, table, expected):
    assert names(project, "@set", sets=f"[inputs]\nset = {table}") == expected


@pytest.mark.slow
def test_step_outputs_are_named_as_if_the_output_stood_there(project):
    producer = '[steps.loud]\nuses = "shout"\ninputs = "data/*"\noutput = "dist/loud"'
    project.write("dist/loud/foreign", "")
    assert names(project, "@loud", 'exclude = "a"', sets=producer) == ["loud/1.tar"]


@pytest.mark.parametrize(
    ("exclude", "expected"),
    [
        (["*.json"], ["42/model/sub/w.bin"]),
        (["*.json", "!eval.json"], ["42/eval.json", "42/model/sub/w.bin"]),
        (["42/model"], ["42/eval.json"]),
        (["/model", "eval.json/"], ["42/eval.json", "42/model/config.json", "42/model/sub/w.bin"]),
    ],
)
def test_exclude_matches_names(project, exclude, expected):
    assert names(project, "runs/42", f"exclude = {json.dumps(exclude)}") == expected


def test_existing_path_is_literal_brackets_and_all(project):
    write_all(project, "run[1]/a.txt", "run1/b.txt")
    assert names(project, ["run[1]", "run[1]/*.txt"]) == ["a.txt", "run[1]/a.txt"]


def test_variable_is_never_a_wildcard(project):
    assert errors(project, "data/${x}.tar", sets='[vars]\nx = "*"') == ["data/*.tar: no such file or folder"]
    write_all(project, "data/[a]-0", "data/a-0")
    assert names(project, "data/${x}-*", sets='[vars]\nx = "[a]"') == ["[a]-0"]


def test_walks_skip_hidden_files_and_say_so(project):
    write_all(project, "data/.env", "data/.cache/x", "data/__pycache__/m", "data/m.pyc", "data/.git/HEAD")
    declare(project, "data")
    assert project.build().json["steps"]["it"]["notes"] == ["skipped hidden data/.cache, data/.env"]
    visible = ["data/1.tar", "data/a/0.tar"]
    assert names(project, "data") == visible
    hidden = '[inputs]\nset = { include = "data", hidden = true }'
    assert names(project, "@set", sets=hidden) == ["data/.cache/x", "data/.env", *visible]
    assert names(project, ["data/.e*", "data/m.pyc", "release.toml"]) == [".env", "m.pyc", "release.toml"]


def test_walks_skip_what_belongs_to_releasebuild(project):
    names(project, "data")
    project.write("data/other.lock", project.read("release.lock"))
    write_all(project, "release.schema.json", "uv.lock")
    everything = '[inputs]\nset = { include = ".", hidden = true }'
    assert names(project, "@set", sets=everything) == [".plugins/toy.py", *sorted(FILES), "uv.lock"]


def test_links_are_followed_and_recorded_unresolved(project):
    (project.root / "snapshot").mkdir()
    (project.root / "snapshot/config").symlink_to("../runs/42/eval.json")
    (project.root / "snapshot/more").symlink_to("../data/a")
    assert names(project, "snapshot") == ["snapshot/config", "snapshot/more/0.tar"]
    assert b"eval.json" not in project.read("release.lock")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.symlink_to("gone"), "is a dangling symbolic link to gone"),
        (lambda path: path.symlink_to("odd"), "is a cyclic symbolic link"),
        (lambda path: path.symlink_to("/dev/null"), "is a device, not a regular file"),
        (os.mkfifo, "is a FIFO, not a regular file"),
    ],
)
@pytest.mark.parametrize("entry", ["data", "data/*", "data/odd"])
def test_what_is_not_a_file_is_named(project, make, cause, entry):
    make(project.root / "data/odd")
    assert errors(project, entry) == [f"data/odd: {cause}"]


def test_link_to_a_folder_above_is_an_error(project):
    (project.root / "data/a/up").symlink_to("..")
    assert errors(project, "data") == ["data/a/up: is a cyclic symbolic link: it leads to a folder above it"]


def test_entries_that_match_nothing_are_reported_together(project):
    (project.root / "empty").mkdir()
    assert errors(project, ["gone.txt", "data/*.zip", "empty", "data"]) == [
        "gone.txt: no such file or folder",
        "data/*.zip: matches no file",
        "empty: matches no file",
    ]


def test_step_with_nothing_to_look_at_fails(project):
    assert errors(project, "data", 'exclude = "*"') == ["has no input: all is excluded, or optional and absent"]


def test_one_name_for_two_files_fails_only_a_step_that_uses_names(project):
    project.write("other/1.tar", "")
    entries = ["data/1.tar", "other/1.tar", "data/*.tar"]
    assert names(project, entries) == ["1.tar", "1.tar"]
    assert errors(project, entries, 'output = "dist"', uses="shout") == [
        "other/1.tar: and data/1.tar are both named 1.tar"
    ]


def test_an_exclude_that_spells_a_path_is_pointed_out(project):
    assert names(project, ["runs/42/model"], 'exclude = "runs/42/model/sub"') == MODEL
    assert "w.bin is not excluded: `exclude` matches names, and its name is model/sub/w.bin" in project.run().stderr
    assert names(project, ["runs/42/model"], 'exclude = "model/sub"') == MODEL[:1]
    assert "not excluded" not in project.run().stderr


@pytest.mark.parametrize(("link", "target"), [("pub/latest", "../dist/all"), ("pub/folder", "../dist")])
def test_a_link_to_another_steps_output_is_not_left_out_silently(project, link, target):
    write_all(project, "pub/readme")
    writer = '[steps.all]\nuses = "join"\ninputs = "data"\noutput = "dist/all"'
    toy_spec(project, writer)
    project.build()
    (project.root / link).symlink_to(target)
    [error] = errors(project, ["pub"], sets=writer)
    assert error.endswith("leads to an output of all, which may run later")
    assert len(names(project, ["pub"], 'needs = "all"', sets=writer)) == 2


def test_a_glob_that_ends_in_a_slash_takes_only_folders(project):
    assert names(project, ["data/*/"]) == ["a/0.tar"]
    assert names(project, ["data/**/"]) == ["1.tar", "a/0.tar"]


@pytest.mark.parametrize("keys", ['inputs = "${run}/a"\noutput = "o"', 'inputs = "a"\noutput = "${run}/a"'])
def test_an_empty_variable_does_not_make_a_path_absolute(project, keys):
    toy_spec(project, f'[vars]\nrun = "runs"\n[steps.it]\nuses = "join"\n{keys}')
    assert (
        "becomes the absolute path /a, because ${run} is empty" in project.run("graph", "--set", "run=", exit=2).stderr
    )
    project.run("graph", "--set", f"run={project.root}/runs")


def test_a_dangling_link_passes_as_absent_only_if_it_is_locked(project):
    names(project, ["data"])
    shutil.rmtree(project.root / "data/a")
    (project.root / "data/a").symlink_to("elsewhere")
    assert project.check("--allow-missing").json["unseen"] == ["data/a/0.tar"]
    (project.root / "data/new").symlink_to("nowhere")
    [reason] = project.check("--allow-missing", exit=3).reasons("it")
    assert reason == "input data/new: is a dangling symbolic link to nowhere"


def test_a_tree_beyond_the_depth_limit_is_named(project):
    project.write("data/" + "d/" * 300 + "f", "")
    project.spec('[steps.files]\nuses = "copy"\ninputs = "data"\noutput = "dist"')
    assert project.build(exit=1).errors[0].endswith("lies deeper than the limit of 256 folders")


def test_an_escaped_wildcard_matches_itself(project):
    write_all(project, "a*b/1.tar", "axb/2.tar")
    project.spec('[steps.files]\nuses = "copy"\ninputs = "a[*]b/*.tar"\noutput = "dist"')
    project.build()
    assert project.files("dist") == ["a*b/1.tar"]


@pytest.mark.parametrize(
    "step",
    [
        'uses = "tar-pack"\ninputs = "@set"\noutput = "a.tar"',
        'uses = "command"\nrun = ["cp", "${data}/job", "{output}"]\noutput = "out"',
    ],
)
def test_what_is_optional_on_an_absent_mount_is_not_taken_for_gone(project, step):
    write_all(project, "a", "mount/job")
    project.spec(
        f'[paths]\ndata = "mount"\n[inputs]\nset = {{ include = "a", optional = "${{data}}/job" }}\n[steps.s]\n{step}'
    )
    project.build()
    before = project.read("release.lock")
    assert project.build("--set", "data=nowhere", exit=1).errors == ["${data}: no such folder"]
    assert project.read("release.lock") == before
    project.check("--set", "data=nowhere", "--allow-missing")


def test_a_step_that_reads_one_never_built_has_no_fault_of_its_own(project):
    write_all(project, "a")
    steps = (
        '[steps.a]\nuses = "copy"\ninputs = "a"\noutput = "d"\n[steps.b]\nuses = "copy"\ninputs = "@a"\noutput = "e"'
    )
    project.spec(steps)
    assert project.check(exit=3).reasons("b") == ["never built"]

"""After exit 0, every step saw the files that are there, and the lock says so."""

import os
import shutil

import pytest

import releasebuild as rb
from releasebuild.testing import Project
from support.git import commit
from support.toys import lock, replace_in, toy_spec, until, write_all

GATED = """
    [steps.gate]
    uses = "gate"
    inputs = "run"
    [steps.meddle]
    uses = "command"
    needs = "gate"
    run = ["sh", "-c", "{script}"]
"""
PACK = """
    [steps.pack]
    uses = "join"
    needs = "meddle"
    inputs = "run"
    output = "dist/all"
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "change"),
    [
        ("printf FAIL > run/a", "input run/a changed"),
        ("printf WARN > run/new", "input run/new added"),
        ("rm run/b", "input run/b removed"),
        ("chmod +x run/a", "input run/a is now executable"),
    ],
)
@pytest.mark.parametrize("later", [PACK, ""])
def test_a_source_that_changes_after_its_gate_fails_the_build(project, script, change, later):
    write_all(project, "run/a", "run/b")
    toy_spec(project, GATED.format(script=script) + later)
    assert project.build(exit=1).errors == [f"gate: its files changed during the build: {change}"]


def test_bytes_that_a_gate_did_not_see_are_never_packed(project):
    write_all(project, "run/a")
    toy_spec(project, GATED.format(script="printf other > run/a") + PACK)
    project.build(exit=1)
    assert not (project.root / "dist").exists()


def test_a_source_that_is_only_touched_meanwhile_passes(project):
    write_all(project, "run/a")
    toy_spec(project, GATED.format(script="touch run/a") + PACK)
    project.build()
    project.check()


def test_an_output_that_a_later_step_alters_fails_the_build(project):
    write_all(project, "run/a")
    after = '\n    [steps.late]\n    uses = "command"\n    needs = "pack"\n    run = ["sh", "-c", "echo >> dist/all"]'
    toy_spec(project, GATED.format(script="true") + PACK + after)
    assert project.build(exit=1).errors == ["pack: its files changed during the build: output dist/all changed"]


def test_an_outputs_lost_executable_bit_is_restored_before_it_is_packed(project):
    project.write("src/run.sh", "#!/bin/sh\n").chmod(0o755)
    project.spec("""
        [steps.files]
        uses = "copy"
        inputs = "src/*"
        output = "dist/m"
        [steps.pack]
        uses = "tar-pack"
        inputs = "@files"
        output = "dist/r.tar"
    """)
    project.build()
    (project.root / "dist/m/run.sh").chmod(0o644)
    assert project.check(exit=3).reasons("files") == ["output dist/m/run.sh is no longer executable"]
    assert project.build().ran == ["files"]
    assert os.access(project.root / "dist/m/run.sh", os.X_OK)


def test_a_build_without_the_data_leaves_the_lock_as_it_was(project, tmp_path):
    write_all(project, "run/a")
    toy_spec(project, GATED.format(script="true") + PACK)
    project.build()
    ignored = shutil.ignore_patterns("run", "dist", ".releasebuild")
    clone = Project(shutil.copytree(project.root, tmp_path / "clone", ignore=ignored))
    clone.build("-k", exit=1)
    assert clone.read("release.lock") == project.read("release.lock")
    clone.check("--allow-missing")


@pytest.mark.parametrize("inputs", ['inputs = "run"', ""])
def test_so_does_a_step_that_fails_for_want_of_the_files_that_git_lacks(project, inputs):
    write_all(project, "run/config", "run/weights")
    project.spec(f'[steps.c]\nuses = "command"\n{inputs}\nrun = ["cp", "run/weights", "{{output}}"]\noutput = "out"')
    project.build()
    before = project.read("release.lock")
    for path in ("run/weights", "out"):
        (project.root / path).unlink()
    project.build(exit=1)
    assert project.read("release.lock") == before


@pytest.mark.needs("git")
def test_a_mode_counts_against_a_revision_and_where_the_files_are_absent(project):
    script = project.write("src/run.sh", "")
    pack = '[steps.pack]\nuses = "tar-pack"\ninputs = "@files"\noutput = "dist/r.tar"'
    project.spec(f'[steps.files]\nuses = "copy"\ninputs = "src/*"\noutput = "dist"\n{pack}')
    project.build()
    commit(project.root, "release.lock")
    script.chmod(0o755)
    project.build("files")
    shutil.rmtree(project.root / "dist")
    run = project.check("--allow-missing", "--against", "main", exit=3)
    assert run.errors == ["dist/run.sh: differs from main, but the release has no version"]
    assert run.reasons("pack") == ["input dist/run.sh is now executable"]


def plugin(project, body, produces=None):
    project.write(
        "p.py",
        f"""import asyncio
import releasebuild as rb
def path_of(task, file):
    return file.spelled
class S(rb.Step):
    "A step."
    name, produces = "s", {produces!r}
    def run(self, ctx):
        {body}
@rb.hookimpl
def releasebuild_steps():
    return [S]
""",
    )
    write_all(project, "one/f")
    project.write("two/f", "one/f")
    output = 'output = "out"' if produces else ""
    project.spec(f'plugins = "p.py"\n[vars]\nr = "one"\n[steps.s]\nuses = "s"\ninputs = "${{r}}/f"\n{output}')


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ('ctx.stream(lambda file: ctx.check(False, "bad"), ctx.inputs)', "bad"),
        ("return False", "returns False from run"),
        ('yield ctx.check(False, "bad")', "would do nothing when called"),
        ('return rb.StepError("bad")', "returns a StepError from run"),
        ("raise asyncio.CancelledError()", "raised CancelledError"),
        ("raise SystemExit(0)", "SystemExit"),
    ],
)
def test_a_gate_cannot_pass_by_accident(project, body, error):
    plugin(project, body)
    run = project.build(exit=None)
    assert run.exit_code in (1, 2)
    assert error in run.errors[0]


def test_steps_given_as_a_generator_are_built(project):
    plugin(project, 'ctx.check(False, "bad")')
    assert rb.build(project.root / "release.toml", (name for name in ["s"])).status == "failed"


def test_an_item_is_not_recalled_for_equal_bytes_at_another_path(project):
    plugin(project, "ctx.output.write_json(list(ctx.map(path_of, ctx.inputs)))", "file")
    project.build()
    project.build("--set", "r=two")
    assert b"two/f" in project.read("out")


def test_a_warning_does_not_bring_a_mount_into_the_lock(project):
    plugin(project, 'ctx.warn(f"one/f and {ctx.inputs[0].path} are odd", hint=f"see {ctx.inputs[0].path.parent}.")')
    replace_in(project, "release.toml", "[vars]", "[paths]")
    project.build()
    assert lock(project)["steps"]["s"]["warnings"] == [{"message": "one/f and ${r}/f are odd", "hint": "see ${r}."}]


@pytest.mark.parametrize(("inputs", "output"), [("${data}", "SUMS"), ("one", "${data}/SUMS")])
def test_a_list_whose_names_would_depend_on_a_mount_is_refused(project, inputs, output):
    write_all(project, "one/f")
    text = '[paths]\ndata = "one"\n[steps.sums]\nuses = "sha256sums"\ninputs = "{}"\noutput = "{}"'
    project.spec(text.format(inputs, output))
    assert "depends on where ${data} is" in project.build(exit=1).errors[0]
    project.spec(text.format("${data}", "${data}/SUMS"))
    project.build()
    assert project.read("one/SUMS").endswith(b"  f\n")


def test_two_specs_write_into_one_folder_at_once(project):
    wait = "touch ../started; until test -e ../go; do sleep 0.02; done"
    for name, script in {"a": f"echo > {{output}}/a1; {wait}; echo > {{output}}/a2", "b": "echo > {output}/b"}.items():
        step = f'[steps.export]\nuses = "command"\nrun = ["sh", "-c", "{script}"]\noutput = "../dist/"'
        project.write(f"{name}/release.toml", step)
    with project.spawn("-C", "a") as first:
        until((project.root / "started").exists)
        other = Project(project.root / "b").build(exit=None)
        project.write("go", "")
        first.communicate()
    assert (first.returncode, other.exit_code, project.files("dist")) == (0, 0, ["a1", "a2", "b"])


@pytest.fixture
def orphaned(project):
    write_all(project, "raw/a", "data/mine")
    pack = '[steps.pack]\nuses = "join"\ninputs = "data"\noutput = "all"\n'
    toy_spec(project, f'[steps.make]\nuses = "copy"\ninputs = "raw/*"\noutput = "data"\n{pack}')
    project.build()
    toy_spec(project, pack)
    return project


def test_the_files_of_a_removed_step_are_not_dropped_unannounced(orphaned):
    warning = "leaves out what the removed step make wrote: data/a"
    orphaned.build("--strict", exit=1)
    assert orphaned.build().warnings == orphaned.build().warnings == orphaned.check().warnings == [warning]
    orphaned.check("--strict", exit=1)
    assert lock(orphaned)["steps"]["pack"]["warnings"] == []


@pytest.mark.slow
@pytest.mark.parametrize(("flag", "packed"), [("--leftovers", [b"data/mine"]), ("--disown", [b"data/a", b"data/mine"])])
@pytest.mark.parametrize("built_since", [False, True])
def test_clean_deletes_them_or_makes_them_sources(orphaned, flag, packed, built_since):
    if built_since:
        orphaned.build()
    orphaned.run("clean", flag)
    orphaned.build("--strict")
    assert [line.partition(b"=")[0] for line in orphaned.read("all").splitlines()] == packed
    assert (orphaned.root / "data/a").exists() == (flag == "--disown")


def test_two_steps_that_write_a_readme_are_told_of_the_card(project):
    write_all(project, "a/README.md", "b/README.md")
    project.spec("".join(f'[steps.{n}]\nuses = "copy"\ninputs = "{n}/*"\noutput = "dist"\n' for n in "ab"))
    assert "card = false" in project.build("-j1", exit=1).stderr


def test_a_cycle_that_a_reference_would_end_suggests_it(project):
    write_all(project, "run/a")
    project.spec("""
        [steps.files]
        uses = "copy"
        inputs = "run/*"
        output = "dist"
        [steps.card]
        uses = "sha256sums"
        inputs = "dist"
        output = "dist/CARD"
        [steps.sums]
        uses = "sha256sums"
        inputs = "dist"
        output = "dist/SUMS"
    """)
    assert "if card means what files writes, use @files for dist" in project.build(exit=2).stderr
    replace_in(
        project, "release.toml", 'inputs = "dist"\noutput = "dist/CARD"', 'inputs = "@files"\noutput = "dist/CARD"'
    )
    project.build()

"""Whatever links a user makes, and whatever a program does with its inputs, the only copy of a file stays."""

import os
import shutil
import signal

import pytest

from releasebuild.engine.lock import folding
from support.toys import lock, replace_in, toy_spec, until, write_all

pytestmark = pytest.mark.usefixtures("one_job")

COPY = '[steps.files]\nuses = "copy"\ninputs = "{inputs}"\noutput = "dist"\n'


def link(project, path, target):
    location = project.root / path
    is_folder = location.is_dir() and not location.is_symlink()
    shutil.rmtree(location) if is_folder else location.unlink(missing_ok=True)
    location.parent.mkdir(exist_ok=True)
    location.symlink_to(target)


@pytest.fixture
def copied(project):
    write_all(project, "run/config", "run/sub/big")
    project.spec(COPY.format(inputs="run/*"))
    project.build()
    return project


LINKS = [("run/sub/big", "../../dist/sub/big"), ("run/sub", "../dist/sub")]


@pytest.mark.slow
@pytest.mark.parametrize(("path", "target"), LINKS)
@pytest.mark.parametrize("flags", [(), ("--force",), ("-B",)])
def test_a_source_that_links_to_its_own_copy_stops_the_build(copied, path, target, flags):
    link(copied, path, target)
    assert copied.build(*flags, exit=1).errors == ["run/sub/big: leads to dist/sub/big, which this step writes"]
    copied.check(exit=1)
    assert copied.read("run/sub/big") == b"run/sub/big"


@pytest.mark.parametrize(("path", "target"), LINKS)
def test_clean_keeps_what_a_source_links_to(copied, path, target):
    link(copied, path, target)
    assert "run/sub/big leads to it" in copied.run("clean").stdout
    assert copied.files("dist") == ["sub/big"]


@pytest.mark.parametrize(("path", "target"), [("dist/sub", "../run/sub"), ("dist", "run")])
@pytest.mark.parametrize("folded", [False, True])
def test_an_output_folder_that_links_to_the_sources_stops_build_and_clean(project, monkeypatch, path, target, folded):
    monkeypatch.setattr(folding, "MOST_SOURCES", 1 if folded else 100)
    monkeypatch.setattr(folding, "_MOST_RARE", 0)
    write_all(project, "run/config", "run/sub/big", "README")
    project.spec(COPY.format(inputs="run/*").replace('"run/*"', '["run/*", "README"]'))
    project.build()
    link(project, path, target)
    project.build("--force", exit=1)
    project.run("clean")
    assert project.read("run/sub/big") == b"run/sub/big"


@pytest.mark.parametrize(("path", "target", "code"), [("dist/sub", "../run/sub", 0), ("dist", "run", 1)])
def test_a_source_does_not_become_a_leftover_through_a_link(copied, path, target, code):
    copied.write("README", "")
    copied.spec(COPY.replace('"dist"', '"dist2"').replace('"{inputs}"', '["run/*", "README"]'))
    copied.build()
    link(copied, path, target)
    copied.build(exit=code)
    copied.run("clean", "--leftovers")
    assert copied.read("run/sub/big") == copied.read("dist2/sub/big") == b"run/sub/big"


@pytest.mark.parametrize(("path", "target"), [("dist/sub", "../run/sub"), ("dist", "run")])
def test_an_output_folder_that_links_to_the_sources_is_seen_after_a_failure(copied, path, target):
    replace_in(copied, "release.toml", "output", 'rename = { none = "x" }\noutput')
    copied.build(exit=1)
    copied.spec(COPY.format(inputs="run/*"))
    link(copied, path, target)
    assert "run/sub/big: leads to dist/sub/big, which this step writes" in copied.build(exit=1).errors
    copied.run("clean")
    assert copied.read("run/sub/big") == b"run/sub/big"


@pytest.mark.parametrize("inputs", ["other/*", "run/config"])
def test_a_locked_source_is_kept_though_no_entry_matches_it_any_more(copied, inputs):
    link(copied, *LINKS[0])
    write_all(copied, "other/sub/big")
    copied.spec(COPY.format(inputs=inputs))
    error = "run/sub/big: was a source, and is now one file with dist/sub/big, which files writes"
    assert copied.build(exit=1).errors == copied.build("-n", exit=1).errors == copied.check(exit=1).errors == [error]
    assert copied.run("clean", "--json").json["kept"] == ["dist/sub/big"]
    assert copied.read("run/sub/big") == b"run/sub/big"
    (copied.root / "run/sub/big").unlink()
    copied.build()


def test_links_in_both_directions_count(copied):
    copied.spec(COPY.format(inputs="run/*").replace('"dist"', '"dist2"'))
    copied.build()
    link(copied, "dist/sub", "../run/sub")
    link(copied, "run/sub/big", "../../dist/config")
    copied.build()
    copied.run("clean", "--leftovers")
    assert copied.read("run/sub/big") == b"run/config"


def test_a_chain_of_links_counts(copied):
    link(copied, "hop", "dist/sub/big")
    link(copied, "run/sub/big", "../../hop")
    copied.build(exit=1)
    copied.run("clean")
    assert copied.read("run/sub/big") == b"run/sub/big"


def test_a_first_build_does_not_replace_what_a_source_links_to(project):
    write_all(project, "dist/big", "run/config")
    link(project, "run/big", "../dist/big")
    toy_spec(project, '[steps.loud]\nuses = "shout"\ninputs = "run/*"\noutput = "dist"')
    assert "is one of the step's sources" in project.build("--force", exit=1).errors[0]
    assert project.read("run/big") == b"dist/big"


@pytest.mark.parametrize("command", [("clean",), ("clean", "--leftovers")])
def test_a_leftover_that_a_source_links_to_is_an_input_and_stays(copied, command):
    replace_in(copied, "release.toml", '"dist"', '"dist2"')
    link(copied, "run/sub/big", "../../dist/sub/big")
    copied.build()
    assert copied.files("dist2") == ["config", "sub/big"]
    copied.run(*command)
    assert copied.read("run/sub/big") == b"run/sub/big"


def test_an_output_that_another_steps_source_links_to_is_not_deleted_as_obsolete(copied):
    link(copied, "kept/big", "../dist/sub/big")
    text = '[steps.pack]\nuses = "tar-pack"\nneeds = "files"\ninputs = "kept"\noutput = "r.tar"\n'
    copied.spec(COPY.format(inputs="run/*") + text)
    copied.build()
    shutil.rmtree(copied.root / "run/sub")
    assert copied.build(exit=1).errors == ["dist/sub/big: would be deleted, but kept/big leads to it"]
    assert copied.read("kept/big") == b"run/sub/big"


def test_a_link_to_the_latest_archive_beside_the_sources_is_skipped_with_a_note(project):
    write_all(project, "run/a")
    project.spec('[steps.pack]\nuses = "tar-pack"\ninputs = "run"\noutput = "r.tar"')
    project.build()
    link(project, "run/latest.tar", "../r.tar")
    project.write("run/a", "new")
    assert "skipped run/latest.tar, a link to r.tar" in project.build().json["steps"]["pack"]["notes"]
    project.check()


@pytest.mark.slow
@pytest.mark.parametrize(("uses", "output"), [("tar-pack", "dist/{}.tar"), ("copy", "dist/{}")])
def test_a_latest_link_is_never_packed_and_never_stops_a_build(project, uses, output):
    write_all(project, "a")
    steps = '[steps.gate]\nuses = "gate"\ninputs = "."\n[steps.pack]\nneeds = "gate"\ninputs = "."\n'
    toy_spec(project, f'[release]\nversion = "1"\n{steps}uses = "{uses}"\noutput = "{output.format("${version}")}"')
    project.build()
    link(project, "latest", output.format(1))
    project.write("a", "FAIL")
    project.build(exit=1)
    project.write("a", "mended")
    project.build()
    replace_in(project, "release.toml", '"1"', '"2"')
    assert f"skipped latest, a link to {output.format(1)}" in project.build().json["steps"]["pack"]["notes"]
    assert [file["path"] for file in lock(project)["steps"]["pack"]["inputs"]] == ["a"]
    link(project, "latest", output.format(2))
    project.check()


def test_a_latest_link_does_not_stop_an_archive_whose_last_build_failed(project):
    write_all(project, "run/a")
    project.spec('[steps.pack]\nuses = "tar-pack"\ninputs = "run/*"\noutput = "r.tar"')
    project.build()
    link(project, "run/latest.tar", "../r.tar")
    clash = project.write("run/manifest.json", "")
    project.build(exit=1)
    clash.unlink()
    project.build()


def test_a_link_into_staging_is_refused_before_staging_goes(copied):
    staged = "dist/.releasebuild-staging-old/big"
    copied.write(staged, "only")
    link(copied, "run/other", f"../{staged}")
    assert "staging folder" in copied.build(exit=1).errors[0]
    assert copied.read("run/other") == b"only"


def test_an_output_that_is_hard_linked_to_its_source_can_be_rebuilt(copied):
    (copied.root / "dist/config").unlink()
    os.link(copied.root / "run/config", copied.root / "dist/config")
    copied.write("run/sub/big", "new")
    assert copied.build().ran == ["files"]
    assert (copied.read("dist/config"), copied.read("dist/sub/big")) == (b"run/config", b"new")


def test_an_optional_glob_below_a_dangling_link_is_an_error(project):
    write_all(project, "run/a")
    link(project, "run/onnx", "/unmounted/share")
    project.spec("""
        [inputs]
        r = { root = "run", include = "a", optional = "onnx/*" }
        [steps.pack]
        uses = "tar-pack"
        inputs = "@r"
        output = "r.tar"
    """)
    assert project.build(exit=1).errors == ["run/onnx: is a dangling symbolic link to /unmounted/share"]


def command(project, script, output="dist/model"):
    project.write("last", "precious")
    project.spec(f'[steps.c]\nuses = "command"\ninputs = "last"\nrun = ["sh", "-c", "{script}"]\noutput = "{output}"')


@pytest.mark.parametrize(("script", "output"), [("mv last {output}", "dist/model"), ("mv last {output}/x", "dist/")])
def test_an_input_that_a_program_moves_into_its_output_is_put_back(project, script, output):
    command(project, script, output)
    assert project.build(exit=1).errors[-1] == "put back what the step had moved into its output: last"
    assert project.read("last") == b"precious"


@pytest.mark.parametrize("moved", ["run/last", "run"])
def test_an_input_that_a_program_moves_and_links_to_is_put_back(project, moved):
    command(project, f"mv {moved} {{output}}/x; ln -s {{output}}/x {moved}", "dist/")
    replace_in(project, "release.toml", '"last"', '"run"')
    project.write("run/last", "precious")
    project.build(exit=1)
    assert project.read("run/last") == b"precious"
    assert not (project.root / moved).is_symlink()


def test_an_input_that_a_program_moves_and_writes_anew_is_set_aside(project):
    command(project, "mv last {output}; echo other > last")
    project.build(exit=1)
    assert [project.read(f"dist/{name}") for name in project.files("dist")] == [b"precious"]


def test_what_a_program_made_of_an_input_that_it_deleted_is_set_aside(project):
    command(project, "cat last > {output}; rm last")
    assert "when last vanished" in project.build(exit=1).errors[-1]
    assert [project.read(f"dist/{name}") for name in project.files("dist")] == [b"precious"]


def test_an_input_that_was_moved_before_a_kill_is_put_back_without_the_cache(project):
    command(project, "test -e once && exec cp last {output}; mv last {output}; echo $$$$ > once; exec sleep 60")
    with project.spawn() as build:
        child = int(until(lambda: (project.root / "once").exists() and project.read("once")))
        build.kill()
        os.kill(child, signal.SIGKILL)
    shutil.rmtree(project.root / ".releasebuild")
    project.build()
    assert project.read("last") == project.read("dist/model") == b"precious"


@pytest.mark.parametrize("option", ["-s", ""])
def test_an_output_that_a_program_makes_a_link_becomes_a_copy(project, option):
    command(project, f"ln {option} $PWD/last {{output}}")
    before = (project.root / "last").stat()
    run = project.build(exit=None)
    assert (project.read("last"), (project.root / "last").stat().st_mtime_ns) == (b"precious", before.st_mtime_ns)
    assert not list(project.root.rglob("*rescued*"))
    if option:  # a hard link changes the input's stamp, which fails the step
        assert run.exit_code == 0
        assert not (project.root / "dist/model").is_symlink()
        assert project.read("dist/model") == b"precious"


def test_an_output_that_is_only_respelled_is_not_deleted_under_its_old_name(project):
    """A link between two folders makes one file of two paths, as a volume that ignores case does."""
    write_all(project, "run/docs/a")
    project.spec(COPY.format(inputs="run/*"))
    project.build()
    link(project, "dist/DOCS", "docs")
    (project.root / "run/docs").rename(project.root / "run/DOCS")
    project.build()
    assert project.read("dist/DOCS/a") == b"run/docs/a"
    project.check()

"""Build, change one thing, build again, and assert exactly what ran."""

import os
import random
import shutil

import pytest

from releasebuild.testing import Project
from support.seed import SEED
from support.toys import contents, items_ran, lock, replace_in, toy_spec, write_all

ALL = ["loud", "notes", "bundle", "sums"]
FROM_DATA = ["loud", "bundle", "sums"]


@pytest.fixture
def built(project):
    write_all(project, "data/a", "data/b", "notes.txt")
    toy_spec(
        project,
        """
        [release]
        name = "toy"
        version = "1.0"
        [steps.sums]
        uses = "sha256sums"
        inputs = "dist"
        output = "dist/SHA256SUMS"
        [steps.loud]
        uses = "shout"
        inputs = "data/*"
        output = "dist/loud"
        [steps.notes]
        uses = "join"
        inputs = "notes.txt"
        header = "one"
        output = "dist/notes"
        [steps.bundle]
        uses = "tar-pack"
        inputs = "@loud"
        output = "dist/${name}-${version}.tar"
        """,
    )
    assert project.build("-j1").ran == ALL
    return project


def test_second_build_runs_nothing_and_leaves_the_lock_alone(built):
    before = (built.root / "release.lock").stat()
    assert built.build().ran == []
    after = (built.root / "release.lock").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_touch(built):
    for path in ("data/a", "dist/notes"):
        (built.root / path).touch()
    assert built.build().ran == []


@pytest.mark.slow
@pytest.mark.parametrize(("path", "ran"), [("data/a", FROM_DATA), ("dist/notes", ["notes"])])
def test_edit_that_keeps_size_and_mtime(built, path, ran):
    before = (built.root / path).stat()
    built.write(path, b"x" * before.st_size)
    os.utime(built.root / path, ns=(before.st_atime_ns, before.st_mtime_ns))
    run = built.build()
    assert run.ran == ran
    assert run.reasons(ran[0]) == [f"{'input' if path == 'data/a' else 'output'} {path} changed"]


def test_file_added_runs_one_item(built):
    built.write("data/c", "c")
    run = built.build()
    assert (run.ran, run.reasons("loud"), items_ran(run, "loud")) == (FROM_DATA, ["input data/c added"], 1)


@pytest.mark.slow
def test_file_renamed(built):
    (built.root / "data/b").rename(built.root / "data/c")
    run = built.build()
    assert (run.ran, run.reasons("loud")) == (FROM_DATA, ["input data/b removed", "input data/c added"])
    assert built.files("dist/loud") == ["a", "c"]


def test_file_made_executable_reruns_no_dependant_of_equal_bytes(built):
    (built.root / "data/a").chmod(0o755)
    run = built.build()
    assert (run.ran, run.reasons("loud")) == (["loud"], ["input data/a is now executable"])


@pytest.mark.slow
@pytest.mark.parametrize("harm", [os.unlink, lambda path: path.write_text("mine")], ids=["deleted", "edited"])
def test_harmed_output_is_restored(built, harm):
    before = contents(built)
    harm(built.root / "dist/loud/a")
    run = built.build()
    assert (run.ran, items_ran(run, "loud")) == (["loud"], 1)
    assert contents(built) == before


def test_option_changed(built):
    replace_in(built, "release.toml", '"one"', '"two"')
    run = built.build()
    assert (run.ran, run.reasons("notes")) == (["notes", "sums"], ['option header changed from "one" to "two"'])


def test_spelling_out_a_default_or_describing_a_step_runs_nothing(built):
    replace_in(built, "release.toml", 'uses = "shout"', 'uses = "shout"\nsuffix = ""\ndescription = "Capitals"')
    assert built.build().ran == []


def test_entry_respelled_updates_the_lock_without_running(built):
    replace_in(built, "release.toml", '"data/*"', '"data/?"')
    built.check(exit=3)
    assert built.build().ran == []
    built.check()


def test_fewer_files_than_before(built):
    (built.root / "data/b").unlink()
    assert built.build().ran == FROM_DATA
    assert built.files("dist/loud") == ["a"]
    assert b"loud/b" not in built.read("dist/SHA256SUMS")


def test_version_bump_leaves_a_leftover_out_of_the_release(built):
    replace_in(built, "release.toml", '"1.0"', '"1.1"')
    run = built.build()
    assert (run.ran, run.json["leftovers"]) == (["bundle", "sums"], ["dist/toy-1.0.tar"])
    assert (built.root / "dist/toy-1.0.tar").exists()
    assert b"toy-1.0" not in built.read("dist/SHA256SUMS")
    again = built.build()
    assert (again.ran, again.json["leftovers"]) == ([], ["dist/toy-1.0.tar"])
    built.check()
    built.build("--locked")


@pytest.mark.slow
def test_plugin_edit_reruns_its_steps_but_line_ends_do_not(built):
    source = built.read(".plugins/toy.py")
    built.write(".plugins/toy.py", source.replace(b"\n", b"\r\n"))
    assert built.build().ran == []
    built.write(".plugins/toy.py", source + b"# edited\n")
    run = built.build()
    assert (run.ran, run.reasons("notes")) == (["loud", "notes"], ["code of the plugin join changed"])


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
def test_project_moved_or_copied(built, tmp_path, transfer):
    transfer(built.root, tmp_path / "elsewhere")
    moved = Project(tmp_path / "elsewhere")
    before = moved.read("release.lock")
    assert moved.build().ran == []
    assert moved.read("release.lock") == before
    assert os.fsencode(tmp_path) not in before


def test_cache_deleted(built):
    shutil.rmtree(built.root / ".releasebuild")
    assert built.build().ran == []


@pytest.mark.slow
def test_cache_corrupt_anywhere_costs_only_time(built):
    [cache] = built.root.glob(".releasebuild/*/*.sqlite")
    whole, before, rng = cache.read_bytes(), contents(built), random.Random(SEED)
    used = [index for index, byte in enumerate(whole) if byte]
    damaged = [b"", b"not a database" * 99, whole[: len(whole) // 2]]
    for _ in range(20):
        data = bytearray(whole)
        for index in rng.sample(used, 10):
            data[index] ^= 1 << rng.randrange(8)
        damaged.append(data)
    for data in damaged:
        cache.write_bytes(data)
        (built.root / "dist/loud/a").unlink()
        assert built.build("-j1").ran == ["loud"]
        assert contents(built) == before


def test_spec_and_lock_saved_on_windows(built):
    for path in ("release.toml", "release.lock"):
        built.write(path, b"\xef\xbb\xbf" + built.read(path).replace(b"\n", b"\r\n"))
    assert built.build().ran == []
    built.check()


@pytest.mark.slow
def test_always_reruns_every_step_and_item(built):
    run = built.build("-B")
    assert (run.ran, items_ran(run, "loud")) == (ALL, 2)


@pytest.mark.slow
def test_named_step_builds_only_its_predecessors(built):
    built.write("data/a", "new")
    built.write("notes.txt", "new")
    assert built.build("bundle").statuses == {"loud": "built", "bundle": "built"}
    assert built.build().ran == ["notes", "sums"]


def test_dry_run_says_why_and_changes_nothing(built):
    built.write("data/a", "new")
    before = contents(built), built.read("release.lock")
    run = built.build("-n")
    assert run.statuses == {
        "loud": "out-of-date",
        "notes": "up-to-date",
        "bundle": "out-of-date",
        "sums": "out-of-date",
    }
    assert run.reasons("loud") == ["input data/a changed"]
    assert (contents(built), built.read("release.lock")) == before


@pytest.mark.slow
def test_failure_keeps_the_release_and_skips_dependants(built):
    before = contents(built)
    built.write("data/a", "FAIL")
    run = built.build("-k", exit=1)
    assert run.statuses == {"loud": "failed", "notes": "up-to-date", "bundle": "skipped", "sums": "skipped"}
    assert run.errors == ["data/a: is bad"]
    assert run.json["steps"]["bundle"]["stale"] == ["dist/toy-1.0.tar"]
    assert contents(built) == before
    record = lock(built)["steps"]["loud"]
    assert ("inputs" in record, len(record["outputs"])) == (False, 2)
    write_all(built, "data/a")
    assert built.build().ran == ["loud"]


def test_without_keep_going_no_step_starts_after_a_failure(built):
    built.write("data/a", "FAIL")
    built.write("notes.txt", "new")
    assert built.build("-j1", exit=1).statuses["notes"] == "skipped"
    assert built.build("-j1", "-k", exit=1).ran == ["notes"]


@pytest.mark.slow
def test_failed_checks_are_all_reported(built):
    built.write("data/a", "CHECK")
    built.write("data/b", "CHECK")
    for _ in range(2):
        assert built.build(exit=1).errors == ["data/a: is wrong", "data/b: is wrong"]


@pytest.mark.slow
def test_warnings_are_shown_again_and_strict_fails_before_the_commit(built):
    before = contents(built)
    built.write("data/a", "WARN")
    assert built.build("--strict", exit=1).errors == ["data/a: is doubtful (a warning, with --strict)"]
    assert contents(built) == before
    assert built.build().warnings == ["data/a: is doubtful"]
    assert built.build().warnings == ["data/a: is doubtful"]
    built.build("--strict", exit=1)
    built.write("data/c", "c")
    run = built.build()
    assert (items_ran(run, "loud"), run.warnings) == (1, ["data/a: is doubtful"])


@pytest.mark.slow
def test_same_bytes_and_lock_elsewhere_with_other_jobs(built, tmp_path):
    shutil.copytree(built.root, tmp_path / "other", ignore=shutil.ignore_patterns("dist", "*.lock", ".releasebuild"))
    other = Project(tmp_path / "other")
    other.build("-j4")
    assert (contents(other), other.read("release.lock")) == (contents(built), built.read("release.lock"))


def test_a_dry_run_reports_what_strict_and_locked_would_find_and_exits_0(project):
    project.write("data/a", "WARN")
    toy_spec(project, '[release]\nversion = "1"\n[steps.gate]\nuses = "gate"\ninputs = "data"')
    project.build()
    assert project.build("-n", "--strict").errors == ["data/a: is doubtful (a warning, with --strict)"]
    replace_in(project, "release.toml", '"data"', '"data/"\nexclude = "*.tmp"')
    assert project.build("-n").statuses == {"gate": "up-to-date"}
    run = project.build("-n", "--locked", "--set", "version=2")
    assert run.reasons("gate") == ["input entry data changed"]
    assert run.errors == ['release.lock: release version changed from "1" to "2"']

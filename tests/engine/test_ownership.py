"""Nothing is lost: which existing files a commit may replace or delete."""

import shutil

import pytest

from support.toys import contents, lock, replace_in, toy_spec, write_all

pytestmark = pytest.mark.usefixtures("one_job")

LOUD = '[steps.loud]\nuses = "shout"\ninputs = "data/*"\noutput = "dist"\n'
OTHER = '[steps.other]\nuses = "shout"\ninputs = "more/*"\noutput = "dist"\n'
SUMS = '[steps.sums]\nuses = "sha256sums"\ninputs = "dist"\noutput = "SUMS"\n'


@pytest.fixture(autouse=True)
def _files(project):
    write_all(project, "data/a", "data/b", "more/c", "more/d")
    toy_spec(project, LOUD)


def test_foreign_file_is_replaced_only_if_identical_or_forced(project):
    project.write("dist/a", "mine")
    project.write("dist/b", "<DATA/B>")
    assert project.build(exit=1).errors == ["dist/a: exists, and no step wrote it"]
    assert contents(project) == {"a": b"mine", "b": b"<DATA/B>"}
    project.build("--force")
    assert project.read("dist/a") == b"<DATA/A>"


@pytest.mark.parametrize("uses", ["shout", "copy"])
def test_input_is_never_replaced_or_claimed_even_with_force(project, uses):
    toy_spec(project, LOUD.replace('"dist"', '"data"').replace("shout", uses))
    assert "data/a: is one of the step's sources" in project.build("--force", exit=1).errors[0]
    assert contents(project, "data") == {"a": b"data/a", "b": b"data/b"}


def test_link_at_the_destination_is_replaced_and_its_target_untouched(project):
    project.build()
    (project.root / "dist/a").unlink()
    (project.root / "dist/a").symlink_to("../more/c")
    project.build()
    assert (project.read("dist/a"), project.read("more/c")) == (b"<DATA/A>", b"more/c")


def test_folder_in_the_way_is_named(project):
    project.write("dist/a/mine", "")
    assert project.build("--force", exit=1).errors == ["dist/a: is a folder, where the step writes a file"]


def test_several_steps_share_a_folder_with_the_users_files(project):
    toy_spec(project, LOUD + OTHER)
    project.write("dist/README", "mine")
    project.build()
    (project.root / "data/b").unlink()
    assert project.build().ran == ["loud"]
    assert project.files("dist") == ["README", "a", "c", "d"]


@pytest.mark.slow
@pytest.mark.parametrize("jobs", ["-j1", "-j2"])
def test_two_steps_writing_one_file_fail(project, jobs):
    toy_spec(project, LOUD + OTHER)
    project.write("more/a", "")
    for _ in range(2):
        [error] = project.build(jobs, "--force", exit=1).errors
        assert error.startswith("dist/a: is written by both")


def test_file_may_pass_to_a_step_whose_turn_comes_first(project):
    toy_spec(project, LOUD + OTHER)
    project.build()
    (project.root / "more/c").rename(project.root / "data/c")
    assert project.build("-j1").ran == ["loud", "other"]
    assert [file["path"] for file in lock(project)["steps"]["loud"]["outputs"]] == ["dist/a", "dist/b", "dist/c"]
    project.check()


def test_modified_obsolete_file_is_not_deleted(project):
    project.build()
    (project.root / "data/b").unlink()
    project.write("dist/b", "mine")
    assert project.build(exit=1).errors == ["dist/b: is no longer an output, but was modified after it was built"]
    assert project.read("dist/b") == b"mine"
    project.build("--force")
    assert project.files("dist") == ["a"]


def test_file_and_folder_trade_places(project):
    project.build()
    (project.root / "data/a").unlink()
    project.write("data/a/deep/x", "")
    project.build()
    assert project.files("dist") == ["a/deep/x", "b"]
    shutil.rmtree(project.root / "data/a")
    project.write("data/a", "")
    project.build()
    assert project.files("dist") == ["a", "b"]


def test_removed_step_leaves_leftovers_until_they_are_gone(project):
    toy_spec(project, LOUD + OTHER + SUMS)
    project.build()
    toy_spec(project, LOUD + SUMS)
    run = project.build()
    assert (run.ran, run.json["leftovers"]) == (["sums"], ["dist/c", "dist/d"])
    assert b"dist/c" not in project.read("SUMS")
    (project.root / "dist/c").unlink()
    assert project.build().json["leftovers"] == ["dist/d"]
    assert [leftover["path"] for leftover in lock(project)["leftovers"]] == ["dist/d"]


def test_renamed_step_takes_over_its_files(project):
    project.build()
    replace_in(project, "release.toml", "steps.loud", "steps.louder")
    project.write("data/a", "new")
    assert project.build().json["leftovers"] == []
    assert project.read("dist/a") == b"<NEW>"


def test_what_this_checkout_wrote_survives_git_swapping_the_lock(project):
    toy_spec(project, LOUD + SUMS)
    project.build()
    old_lock = project.read("release.lock")
    project.write("data/z", "z")
    project.build()
    project.write("release.lock", old_lock)
    (project.root / "data/z").unlink()
    assert project.build().reasons("loud") == ["output dist/z is obsolete"]
    assert (project.files("dist"), project.read("release.lock")) == (["a", "b"], old_lock)
    (project.root / "release.lock").unlink()
    project.write("data/a", "new")
    project.build()
    assert contents(project) == {"a": b"<NEW>", "b": b"<DATA/B>"}


def test_failed_first_build_leaves_nothing(project):
    replace_in(project, "release.toml", '"dist"', '"dist/deep"')
    project.write("data/b", "FAIL")
    project.build(exit=1)
    assert not (project.root / "dist").exists()
    assert not (project.root / "release.lock").exists()


def test_an_output_changes_from_folder_to_file_and_back(project):
    project.spec('[steps.job]\nuses = "command"\nrun = ["cp", "data/a", "{output}"]\noutput = "dist/x/"')
    project.build()
    replace_in(project, "release.toml", "x/", "x")
    assert project.build().reasons("job") == ["output dist/x is now a file"]
    assert project.files("dist") == ["x"]
    replace_in(project, "release.toml", "/x", "/x/")
    assert project.build(exit=1).errors == ["dist/x: is a file, where the step writes a folder"]
    project.run("clean", "job")
    project.build()
    assert project.files("dist") == ["x/a"]


def test_no_output_takes_the_place_of_a_lock_that_is_yet_to_be_written(project):
    project.spec('[steps.it]\nuses = "copy"\ninputs = "data/a"\nrename = { a = "release.lock" }\noutput = "."')
    assert project.build(exit=1).errors[0].startswith("release.lock: is one of the step's sources")


@pytest.mark.parametrize("flag", ["--rehash", "--allow-missing"])
def test_check_sees_an_output_change_from_file_to_folder(project, flag):
    project.spec('[steps.job]\nuses = "command"\nrun = ["cp", "data/a", "{output}"]\noutput = "dist/x"')
    project.build()
    replace_in(project, "release.toml", "/x", "/x/")
    assert project.check(flag, exit=3).reasons("job") == ["output dist/x is now a folder"]


def test_check_knows_the_file_that_a_build_under_an_older_lock_would_delete(project):
    write_all(project, "src/a")
    project.spec('[steps.c]\nuses = "copy"\ninputs = "src/*"\noutput = "dist"')
    project.build()
    older = project.read("release.lock")
    write_all(project, "src/b")
    project.build()
    project.write("release.lock", older)
    (project.root / "src/b").unlink()
    for run in (project.check(exit=3), project.build("-n"), project.build()):
        assert run.reasons("c") == ["output dist/b is obsolete"]


@pytest.mark.parametrize("by_link", [False, True])
def test_a_locked_path_that_leads_elsewhere_now_gives_no_right_to_the_file_there(project, tmp_path, by_link):
    write_all(project, "src/config.json", "b/model/config.json", "a/keep")
    project.spec('[paths]\nout = "link"\n[steps.c]\nuses = "copy"\ninputs = "src/*"\noutput = "${out}/model"')
    (project.root / "link").symlink_to("a")
    project.build()
    project.write("a/model/config.json", "modified")
    assert project.build().ran == ["c"]
    if by_link:
        (project.root / "link").unlink()
        (project.root / "link").symlink_to("b")
    flags = () if by_link else ("--set", "out=b")
    for _ in range(2):
        assert project.build(*flags, exit=1).errors == ["${out}/model/config.json: exists, and no step wrote it"]
    assert project.read("b/model/config.json") == b"b/model/config.json"
    project.build(*flags, "--force")


def test_a_file_that_is_newer_than_the_lock_is_still_a_leftover_when_its_step_goes(project):
    project.write("f", "0")
    project.spec('[steps.c]\nuses = "copy"\ninputs = "f"\noutput = "dist/old"')
    project.build()
    lagging = project.read("release.lock")
    project.write("f", "1")
    project.build()
    project.write("release.lock", lagging)  # as a kill between two writes of the lock leaves it
    project.spec('[steps.d]\nuses = "copy"\ninputs = "f"\noutput = "dist/new"')
    project.build()
    assert project.run("clean", "--leftovers", "--json").json["removed"] == ["dist/old/f"]

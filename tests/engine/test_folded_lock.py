"""A lock over more files than can be committed one by one."""

import shutil

import pytest

from releasebuild.engine.lock import folding
from releasebuild.testing import Project
from support.toys import lock, toy_spec, write_all


@pytest.mark.slow
def test_the_lock_of_12000_loose_files_is_small_and_sees_one_change(project):
    for folder in range(80):
        (project.root / f"data/{folder}").mkdir(parents=True)
        first = project.write(f"data/{folder}/0.jpg", "image")
        for number in range(1, 150):
            first.with_name(f"{number}.jpg").hardlink_to(first)
    project.spec('[steps.seen]\nuses = "command"\ninputs = "data"\nrun = ["true"]')
    project.build()
    assert len(project.read("release.lock")) < 100_000
    project.write("new", "IMAGE").replace(project.root / "data/7/5.jpg")
    assert project.check(exit=3).reasons("seen") == ["input data/7/5.jpg changed"]


@pytest.fixture
def folded(project, monkeypatch):
    monkeypatch.setattr(folding, "MOST_SOURCES", 100)
    write_all(project, "data/README.md", *(f"data/{kind}/{number}.jpg" for kind in "ab" for number in range(60)))
    toy_spec(project, '[steps.all]\nuses = "join"\ninputs = "data"\noutput = "all"')
    project.build("-j1")
    return project


def test_rare_files_stay_listed(folded):
    record = lock(folded)["steps"]["all"]
    assert [file["path"] for file in record["inputs"]] == ["data/README.md"]
    assert [(folder["path"], folder["files"]) for folder in record["input_folders"]] == [("data/a", 60), ("data/b", 60)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "by_file", "by_folder"),
    [
        (lambda path: path.write_text("DATA/A/1.JPG"), "input data/a/1.jpg changed", "input folder data/a changed"),
        (lambda path: path.chmod(0o755), "input data/a/1.jpg is now executable", "input folder data/a changed"),
        (lambda path: path.unlink(), "input data/a/1.jpg removed", "input folder data/a has 59 files, and had 60"),
        (lambda path: path.rename(path.with_stem("x")), "input data/a/1.jpg removed", "input folder data/a changed"),
    ],
)
def test_a_reason_names_the_file_where_the_cache_knows_it(folded, change, by_file, by_folder):
    change(folded.root / "data/a/1.jpg")
    assert folded.check(exit=3).reasons("all")[0] == by_file
    shutil.rmtree(folded.root / ".releasebuild")
    assert folded.check(exit=3).reasons("all") == [by_folder]
    assert folded.build("-j1").ran == ["all"]
    folded.check()


def test_without_the_cache_nothing_reruns_and_the_lock_stays(folded):
    before = folded.read("release.lock")
    shutil.rmtree(folded.root / ".releasebuild")
    assert folded.build("--locked").ran == folded.build().ran == []
    assert folded.read("release.lock") == before


def test_a_clone_without_the_data_still_judges_the_files_that_git_holds(folded, tmp_path):
    ignored = shutil.ignore_patterns("a", "b", "all", ".releasebuild")
    clone = Project(shutil.copytree(folded.root, tmp_path / "clone", ignore=ignored))
    assert clone.check("--allow-missing").json["unseen"] == ["all", "data/a/", "data/b/"]
    clone.write("data/README.md", "edited")
    assert clone.check("--allow-missing", exit=3).reasons("all") == ["input data/README.md changed"]


def test_a_record_that_lists_every_file_is_folded_when_the_lock_is_next_written(folded, monkeypatch):
    small = lock(folded)["steps"]
    (folded.root / "release.lock").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(folding, "MOST_SOURCES", 1000)
        folded.build("-j1")
    folded.build()
    assert len(lock(folded)["steps"]["all"]["inputs"]) == 121
    folded.write("release.toml", folded.read("release.toml") + b'\n[release]\nversion = "2"')
    assert folded.build().ran == []
    assert lock(folded)["steps"] == small
    folded.check("--rehash")


def test_diff_compares_a_list_with_a_lock_that_has_its_files_by_folder(folded):
    def diff(exit=0):
        return folded.run("diff", "--json", str(folded.root / "old"), exit=exit)

    folded.spec('[steps.sums]\nuses = "sha256sums"\ninputs = "data"\noutput = "data/SUMS"')
    folded.build()
    folded.write("old", folded.read("data/SUMS"))
    assert diff().json["unchanged"] == 121
    folded.write("data/a/1.jpg", "other")
    folded.build()
    assert (diff().json["changed"], diff().json["unchanged"]) == (["a/1.jpg"], 120)
    (folded.root / "data/SUMS").unlink()
    assert "only by folder" in diff(exit=1).errors[0]

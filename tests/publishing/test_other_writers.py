"""`publish` when someone else writes to the same folder, or it holds what must not be overwritten."""

import os
import random
import resource
import shutil
import signal
import time
from collections import Counter

import pytest

from releasebuild import posix
from releasebuild.engine.lock import folding
from releasebuild.engine.plan.order import Graph
from releasebuild.stores.folder import FolderStore
from releasebuild.testing import Project
from support.races import Race
from support.releases import FIRST, SECOND, WEIGHTS, build, contents, publish, refusal
from support.seed import SEED

CARD_AFTER_LIST = """
[steps.card]
uses = "command"
inputs = ["@sums", "notice"]
run = ["cp", "notice", "{output}"]
output = "dist/NOTICE"
"""


def test_publishers_that_race_and_are_killed_leave_no_untrue_list(tmp_path, monkeypatch, one_job):
    out, chance, statuses = tmp_path / "out", random.Random(SEED), Counter()
    race = Race(tmp_path, out, monkeypatch, FolderStore, ["files", "write", "delete"])
    for _ in range(40):
        shutil.rmtree(out, ignore_errors=True)
        statuses.update(publisher.status for publisher in race.play(chance, lambda: contents(out)))
    assert statuses.keys() == {"ok", "failed", "killed"}


def test_the_second_publisher_loses_until_the_first_is_killed(project):
    out, other = project.root / "out", Project(project.root.parent / "other")
    other.root.mkdir()
    build(project, {str(number): b"first" for number in range(2000)}, "out")
    release = build(other, SECOND, out)
    with project.spawn("publish", "--replace", "-j1") as first:
        try:
            while not (out / "0").exists():
                assert first.poll() is None
                time.sleep(0.001)
            first.send_signal(signal.SIGSTOP)
            assert "another publisher is writing there" in refusal(other, "publish", "--replace")
        finally:
            first.kill()
    publish(other, "--replace")
    assert {name: data for name, data in contents(out).items() if data != b"first"} == release


def test_a_folder_without_locks_is_claimed_instead(project, monkeypatch):
    build(project, FIRST, "out")
    publish(project)
    release, flock, write, names = build(project, SECOND, "out"), posix.flock, FolderStore.write, []

    def unsupported(fd, **options):
        if os.path.samestat(os.fstat(fd), os.stat(next((project.root / "out").glob(".*lock*"), "/"))):
            raise OSError("no locks available")
        return flock(fd, **options)

    monkeypatch.setattr(posix, "flock", unsupported)
    monkeypatch.setattr(
        FolderStore, "write", lambda s, file, *a, **o: names.append(file.name) or write(s, file, *a, **o)
    )
    publish(project, "--replace")
    assert (names[0], contents(project.root / "out")) == (".SHA256SUMS.new", release)


def test_an_edited_card_needs_replace_and_other_repairs_are_named(project):
    release = build(project, FIRST | {"README.md": b"ours"}, "out")
    publish(project)
    project.write("out/README.md", "theirs")
    assert "someone has edited README.md" in refusal(project, "publish")
    assert project.read("out/README.md") == b"theirs"
    assert "had other bytes as README.md" in project.run("publish", "--replace").stderr
    project.write("out/config.json", "[]")
    assert "had other bytes as config.json" in project.run("publish").stderr
    assert contents(project.root / "out") == release


def test_a_file_outside_the_list_changes_only_with_replace_and_gets_a_warning(project):
    project.write("notice", "MIT")
    build(project, FIRST, "out", more=CARD_AFTER_LIST)
    assert "fetch will not get NOTICE" in project.run("publish").stderr
    project.write("notice", "proprietary")
    project.build()
    assert "other bytes as NOTICE, which the list does not cover" in refusal(project, "publish")
    assert project.read("out/NOTICE") == b"MIT"
    assert publish(project, "--replace")["uploaded"] == ["NOTICE"]


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize(
    ("to", "source"), [("run", "run/a"), ("run/a", "run/a"), ("link", "run/a"), ("run/a", "link"), ("run/a", "run")]
)
def test_a_destination_that_holds_sources_is_refused(project, monkeypatch, to, source, folded):
    monkeypatch.setattr(folding, "MOST_SOURCES", 1 if folded else 100)
    monkeypatch.setattr(folding, "_MOST_RARE", 0)
    monkeypatch.setattr(folding, "_MOST_FOLDERS", 1)
    project.write("run/a/config.json", "the only copy")
    project.write("run/a/more.json", "more")
    project.write("run/b/more.json", "more")
    (project.root / "link").symlink_to("run/a")
    build(project, FIRST, to, more=f'[steps.gate]\nuses = "command"\ninputs = "{source}"\nrun = ["true"]')
    assert "which the build reads" in refusal(project, "publish", "--replace")
    assert project.read("run/a/config.json") == b"the only copy"


def test_two_targets_for_one_place_are_refused(project):
    build(project, FIRST, "out", more=f'[publish.again]\nfolder = "dist"\nto = "file://{project.root}/out/"')
    assert "publish.again.to is the same place as that of out" in refusal(project, "publish", "--replace", exit=2)
    assert not (project.root / "out").exists()


def test_many_targets_share_one_graph(project, monkeypatch):
    build(project, FIRST, "out/${n}", more=f"[matrix]\nn = {list(map(str, range(30)))}")
    graphs, of = [], Graph.of
    monkeypatch.setattr(Graph, "of", lambda spec: graphs.append(spec) or of(spec))
    assert len(project.run("publish", "-n", "--json").json["targets"]) == 30
    assert len(graphs) <= 2


@pytest.mark.parametrize("command", [["publish"], ["fetch", "dist", "out"]])
def test_a_full_disk_names_the_file_and_the_next_run_carries_on(project, command):
    release = build(project, FIRST, "out")
    limit = (len(WEIGHTS) - 1,) * 2
    process = project.spawn(*command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))
    assert "out/weights.bin: cannot be written: File too large" in process.communicate()[1]
    assert process.returncode == 1
    project.run(*command)
    assert contents(project.root / "out") == release

"""No file is read for a digest that is known, and no digest outlives its file."""

import os
import sys
from collections import Counter
from contextlib import closing

import pytest

from releasebuild.engine.cache.digests import DigestTable
from releasebuild.engine.cache.store import Cache
from releasebuild.engine.files.stamps import Stamp
from support.toys import replace_in, toy_spec, write_all

_opened = []


@sys.addaudithook
def _record(event, args):
    if _opened and event == "open" and not args[2] & os.O_DIRECTORY:
        _opened.append(args[0])


@pytest.fixture
def reads(project):
    """Builds in this process, and counts how often each file in `data` and `dist` is opened."""

    def build(*args, **kwargs):
        _opened[:] = ["on"]
        try:
            project.build("-j1", *args, **kwargs)
            paths = [os.path.relpath(path, project.root) for path in _opened if isinstance(path, str | os.PathLike)]
        finally:
            _opened.clear()
        return Counter(path for path in paths if path.startswith(("data/", "dist/")) and ".releasebuild" not in path)

    return build


SPEC = """
[steps.copies]
uses = "copy"
inputs = "data/*"
output = "dist/copies"
[steps.sums]
uses = "sha256sums"
inputs = ["data", "dist"]
output = "SUMS"
"""


def test_each_file_is_read_once_and_outputs_never(project, reads):
    write_all(project, "data/a", "data/b")
    project.spec(SPEC)
    assert {path: count for path, count in reads().items() if path != "dist/copies"} == {"data/a": 1, "data/b": 1}
    assert reads() == {}
    (project.root / "data/a").touch()
    assert reads() == {"data/a": 1}
    assert reads("--rehash") == dict.fromkeys(["data/a", "data/b", "dist/copies/a", "dist/copies/b"], 1)


def test_digests_survive_a_failed_step(project, reads):
    write_all(project, "data/a")
    project.write("data/b", "CHECK")
    toy_spec(project, '[steps.it]\nuses = "shout"\ninputs = "data"\noutput = "out"')
    reads(exit=1)
    replace_in(project, "release.toml", "shout", "sha256sums")
    assert reads() == {}


def test_edits_within_one_tick_of_a_coarse_clock_are_seen(project, monkeypatch):
    def whole_seconds(stat):
        return Stamp(stat.st_size, int(stat.st_mtime) * 10**9, int(stat.st_ctime) * 10**9, stat.st_ino)

    monkeypatch.setattr(Stamp, "of", whole_seconds)
    toy_spec(project, '[steps.it]\nuses = "join"\ninputs = "in"\noutput = "out"')
    project.write("in", "1")
    project.build()
    project.write("in", "2")
    assert project.build().ran == ["it"]
    project.write("out", "in=3\n")
    assert project.build().ran == ["it"]
    assert project.read("out") == b"in=2\n"


def test_file_dated_in_the_future_is_hashed_once(project, reads):
    os.utime(project.write("data/a", "a"), (2**33, 2**33))
    project.spec(SPEC)
    reads()
    assert reads() == {}


def test_what_rehash_finds_under_an_unchanged_stamp_is_not_forgotten(project, monkeypatch):
    monkeypatch.setattr(Stamp, "of", classmethod(lambda cls, stat: cls(stat.st_size, 1, 1, stat.st_ino)))
    project.write("a", "1")
    project.spec('[steps.sums]\nuses = "sha256sums"\ninputs = "a"\noutput = "SUMS"')
    project.build()
    project.write("a", "2")
    assert project.build().ran == []
    project.check("--rehash", exit=3)
    assert project.build().reasons("sums") == ["input a changed"]


def test_a_step_that_rests_keeps_its_digests_while_another_runs(project, reads):
    write_all(project, "data/a", "other")
    step = '[steps.{0}]\nuses = "sha256sums"\ninputs = "{0}"\noutput = "{0}.sums"\n'
    project.spec(step.format("data") + step.format("other"))
    project.build()
    project.write("other", "edited")
    assert project.build().ran == ["other"]
    project.write("data/b", "new")
    assert reads() == {"data/b": 1}


@pytest.mark.parametrize(
    ("batches", "pages"),
    [
        ([range(300), range(300, 600)], 2),
        ([range(300), range(299, 600)], 1),
        ([[number] for number in range(10)], 1),
    ],
    ids=["full", "overridden", "scattered"],
)
def test_pages_are_merged_only_if_they_are_many_or_hold_dead_rows(tmp_path, batches, pages):
    stamp, latest = Stamp(1, 2, 3, 4), {}
    with closing(Cache(str(tmp_path / "state"))) as cache:
        table = DigestTable(cache, distrust=False)
        for turn, batch in enumerate(batches):
            digests = {f"{number}.txt": f"digest {turn}" for number in batch}
            table.remember(dict.fromkeys(digests, stamp), digests)
            latest |= digests
        table.forget_unused()
        assert len(cache.all("digests")) == pages
        table = DigestTable(cache, distrust=False)
        assert {path: table.known(path, stamp) for path in latest} == latest

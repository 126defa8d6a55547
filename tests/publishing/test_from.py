"""`publish --from` and `--allow-missing`, between folders and from a web server."""

import itertools
import shutil
from urllib.parse import unquote

import pytest

import releasebuild as rb
from releasebuild.stores import folder
from support.releases import FIRST, WEIGHTS, build, contents, fix_card, publish, refusal
from support.servers import serve

TO = "shelf/${version}"
UNCHANGED = sorted(FIRST)


@pytest.fixture
def shelf(project):
    build(project, FIRST | {"README.md": b"tpyo"}, TO)
    publish(project)
    return project.root / "shelf"


@pytest.mark.parametrize("absent", [[], ["weights.bin", "old/notes.txt", "empty"]])
@pytest.mark.parametrize("source", ["1", "shelf/1", "file://{shelf}/1/SHA256SUMS"])
def test_unchanged_files_are_copied_and_never_linked(project, shelf, source, absent):
    old, release = contents(shelf / "1"), fix_card(project, FIRST, TO, absent)
    flags = ["--from", source.format(shelf=shelf)]
    assert "2 to upload (390 B), 4 to copy" in project.run("publish", "-n", *flags).stdout
    assert not (shelf / "2").exists()
    result = publish(project, *flags)
    assert (result["copied"], result["uploaded"], result["bytes"]) == (UNCHANGED, ["README.md", "SHA256SUMS"], 390)
    assert (contents(shelf / "1"), contents(shelf / "2")) == (old, release)
    assert (shelf / "2/weights.bin").stat().st_nlink == 1
    assert publish(project, "--allow-missing")["kept"] == sorted(release)


def test_a_file_is_found_by_its_digest_in_any_of_the_releases(project, shelf):
    build(project, {"other": b"other"}, TO, version="0")
    publish(project)
    release = fix_card(project, {"renamed.bin": WEIGHTS, "x": b"other"}, TO, ["renamed.bin", "x"])
    result = rb.publish(project.root / "release.toml", from_=["9", "0", "1"])
    assert (result.targets["out"].copied, contents(shelf / "2")) == (("renamed.bin", "x"), release)
    assert [str(warning) for warning in result.warnings] == [f"{shelf}/9: has no SHA256SUMS"]


def test_absent_files_that_no_release_has_are_named_before_anything_is_sent(project, shelf):
    fix_card(project, FIRST, TO, ["weights.bin"])
    refusal(project, "publish", exit=3)
    assert "no other release from --from has them: weights.bin" in refusal(project, "publish", "--allow-missing")
    assert "shelf/9: has no SHA256SUMS" in refusal(project, "publish", "--from", "9")
    assert "--from is empty" in refusal(project, "publish", "--from", "", exit=2)
    assert contents(shelf / "2") == {}


@pytest.mark.parametrize("absent", [[], ["weights.bin"]])
@pytest.mark.parametrize("now", [WEIGHTS[::-1], WEIGHTS[1:], None], ids=["changed", "cut", "deleted"])
def test_an_altered_source_is_an_error(project, shelf, now, absent):
    fix_card(project, FIRST, TO, absent)
    project.write("shelf/1/weights.bin", now) if now else (shelf / "1/weights.bin").unlink()
    assert "shelf/1: weights.bin was changed or deleted after it was published" in refusal(
        project, "publish", "--from", "1"
    )
    assert not {"weights.bin", "SHA256SUMS"} & contents(shelf / "2").keys()


def test_a_clone_with_no_file_at_all_publishes_the_same_release_elsewhere(project):
    more = '[steps.sign]\nuses = "command"\ninputs = "@sums"\nrun = ["cp", "{inputs}", "{output}"]\n'
    release = build(
        project, FIRST, TO, more=f'{more}output = "dist/SHA256SUMS.sig"\n[publish.b]\nfolder = "dist"\nto = "b"'
    )
    publish(project, "out")
    shutil.rmtree(project.root / "dist")
    shutil.rmtree(project.root / ".releasebuild")
    assert publish(project, "out", "--allow-missing")["kept"] == sorted(release)
    project.run("publish", "b", "--from", "1")
    assert contents(project.root / "b") == release
    assert not (project.root / "dist").exists()


def test_a_release_is_not_replaced_with_files_that_only_it_has(project):
    old = build(project, FIRST, "out")
    publish(project)
    fix_card(project, {"renamed.bin": WEIGHTS}, "out", ["renamed.bin"])
    assert "has them: renamed.bin" in refusal(project, "publish", "--from", "1", "--replace")
    assert contents(project.root / "out") == old


def test_absent_files_are_fetched_from_an_unlike_store(project, shelf):
    release, files = fix_card(project, FIRST, TO, ["weights.bin"]), contents(shelf / "1")
    with serve(lambda request: request.answer_with_file(files[unquote(request.path[1:])])) as url:
        files["weights.bin"] = WEIGHTS[::-1]
        assert "weights.bin was changed" in refusal(project, "publish", "--from", f"{url}/")
        files["weights.bin"] = WEIGHTS
        assert publish(project, "--from", f"{url}/")["copied"] == ["weights.bin"]
    assert contents(shelf / "2") == release
    assert not [path for path in (project.root / ".releasebuild").rglob("*") if path.stat().st_size == len(WEIGHTS)]


def test_a_copy_that_is_interrupted_carries_on(project, shelf, monkeypatch):
    release, stream, offsets = fix_card(project, FIRST, TO, ["weights.bin"]), folder.stream, []

    def interrupted_once(store, name, progress, offset, state):
        offsets.extend([offset] * (name == "weights.bin"))
        yield from itertools.islice(stream(store, name, progress, offset), None if offset else 1)
        if name == "weights.bin" and not offset:
            raise KeyboardInterrupt

    monkeypatch.setattr(folder, "stream", interrupted_once)
    project.run("publish", "--from", "1", exit=130)
    publish(project, "--from", "1")
    assert (offsets, contents(shelf / "2")) == ([0, 1 << 19], release)

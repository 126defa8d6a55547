"""The rules of `publish`, with a folder as the destination."""

import itertools
import os
import re
from pathlib import Path

import pytest

import releasebuild as rb
from releasebuild.api.store import LockedFile
from releasebuild.engine.report.events import Reporter
from releasebuild.stores.folder import FolderStore
from support.releases import AWKWARD, FIRST, SECOND, WEIGHTS, build, contents, is_whole_or_unlisted, publish, refusal


@pytest.fixture
def out(project):
    return project.root / "out"


def test_the_destination_gets_the_release_once_and_is_repaired(project, out):
    release = build(project, FIRST, "out")
    planned = project.run("publish", "-n").stdout
    assert planned.startswith("out: would publish to out: 5 to upload (1.5 MB), 0 kept, 0 to delete\n  upload SHA256")
    assert not out.exists()
    first = publish(project)
    assert (first["to"], first["proof"], first["uploaded"]) == ("out", "read-back", sorted(release))
    assert contents(out) == release
    assert [publish(project)[key] for key in ("uploaded", "kept", "deleted")] == [[], sorted(release), []]
    (out / "empty").unlink()
    (out / "config.json").write_text("[]")
    assert rb.publish(project.root / "release.toml").targets["out"].uploaded == ("config.json", "empty")
    assert contents(out) == release


def test_a_matrix_of_targets_under_a_named_path_each_with_its_bar(project, out):
    more = f'[paths]\nshelf = "{out}"\n[matrix]\nmirror = ["a", "b"]'
    release = build(project, FIRST, "${shelf}/${mirror}", more=more)
    bars = {}

    class Bars(Reporter):
        def progress(self, step, activity, done, total):
            bars.setdefault((step, activity), set()).add((done, total))

    targets = rb.publish(project.root / "release.toml", ["out"], reporter=Bars())["targets"]
    assert {name: target["to"] for name, target in targets.items()} == {"out:a": f"{out}/a", "out:b": f"{out}/b"}
    assert contents(out / "a") == contents(out / "b") == release
    size = sum(map(len, FIRST.values()))
    assert (size, size) in bars["out:a", "uploading"] & bars["out:b", "uploading"]


def test_awkward_names_go_there_and_back(project, out):
    release = build(project, {name: os.fsencode(name) for name in (*AWKWARD, "line\nbreak", "latin\udce9")}, "out")
    publish(project)
    project.run("fetch", "out", "got")
    assert contents(project.root / "got") == contents(out) == release


def test_only_the_list_its_files_and_what_later_steps_wrote_beside_it_are_sent(project):
    for name in ("data/a.bin", "data/draft.txt", "note"):
        project.write(name, name)
    project.spec("""
        [steps.sums]
        uses = "sha256sums"
        inputs = "data/*.bin"
        output = "SHA256SUMS"

        [steps.signature]
        uses = "command"
        inputs = "@sums"
        run = ["cp", "SHA256SUMS", "{output}"]
        output = "SHA256SUMS.sig"

        [steps.unrelated]
        uses = "command"
        inputs = "note"
        run = ["cp", "note", "{output}"]
        output = "report.txt"

        [publish.out]
        folder = "."
        to = "../out"
    """)
    project.build()
    run = project.run("publish", "--json")
    assert run.json["targets"]["out"]["left_out"] == ["data/draft.txt", "note", "release.toml", "report.txt"]
    assert "left out, as the list does not name them: data/draft.txt" in run.stderr
    assert project.files("../out") == ["SHA256SUMS", "SHA256SUMS.sig", "data/a.bin"]


@pytest.mark.parametrize("change", ["dist/config.json", "dist/SHA256SUMS", "dist/new", "gate"])
def test_nothing_is_sent_unless_every_step_is_up_to_date(project, out, change):
    project.write("gate", "")
    build(project, FIRST, "out", more='[steps.gate]\nuses = "command"\ninputs = "gate"\nrun = ["true"]')
    project.write(change, "changed")
    assert project.run("publish", "--json", exit=3).json["steps"].keys() == {"gate" if change == "gate" else "sums"}
    assert not out.exists()


def test_a_list_that_no_step_wrote_is_not_published(project):
    build(project, FIRST, "out", more='[publish.sub]\nfolder = "dist/old"\nto = "out2"')
    assert "no step writes dist/old/SHA256SUMS" in refusal(project, "publish")
    assert not (project.root / "out").exists()
    assert "did you mean sub?" in refusal(project, "publish", "subb", exit=2)


@pytest.mark.parametrize("now", [WEIGHTS[::-1], WEIGHTS[:-1]], ids=["changed", "cut"])
def test_a_file_that_changes_after_the_check_is_not_sent(project, out, monkeypatch, now):
    build(project, FIRST, "out")
    listed = FolderStore.files
    monkeypatch.setattr(FolderStore, "files", lambda store: project.write("dist/weights.bin", now) and listed(store))
    assert "weights.bin: no longer has the bytes that were locked" in refusal(project, "publish")
    assert not {"weights.bin", "SHA256SUMS"} & contents(out).keys()


def test_another_release_is_replaced_only_on_request(project, out):
    old = build(project, FIRST, "out")
    publish(project)
    new = build(project, SECOND, "out")
    assert re.search("(?s)holds another release.*--replace", refusal(project, "publish"))
    assert publish(project, "--replace", "-n")["deleted"] == ["old/notes.txt"]
    assert contents(out) == old
    project.write("out/theirs.txt", "x")
    run = project.run("publish", "--replace")
    assert "also holds 1 file of no release: theirs.txt" in run.stderr
    assert contents(out) == {**new, "theirs.txt": b"x"}


def test_other_bytes_without_a_list_are_refused(project, out):
    release = build(project, FIRST, "out")
    project.write("out/config.json", "[]")
    assert re.search("(?s)other bytes as config.json.*--replace", refusal(project, "publish"))
    assert project.files("out") == ["config.json"]
    project.write("out/weights.bin", WEIGHTS[:1000])  # another release's, as no upload to a folder leaves it
    assert "weights.bin" in refusal(project, "publish")
    publish(project, "--replace")
    assert contents(out) == release


def test_an_unlisted_file_that_a_loader_would_prefer_is_an_error(project):
    build(project, {"model.safetensors.index.json": b"{}"}, "out")
    project.write("out/model.safetensors", "old")
    assert "holds model.safetensors, which no list names" in refusal(project, "publish", "--replace")


def test_nothing_is_written_through_a_link(project, out):
    build(project, FIRST, "out")
    project.write("elsewhere/notes.txt", "theirs")
    out.mkdir()
    (out / "old").symlink_to("../elsewhere")
    assert "through a link" in refusal(project, "publish", "--replace")
    assert contents(project.root / "elsewhere") == {"notes.txt": b"theirs"}


def test_a_replacement_that_stops_at_any_point_can_be_finished(project, monkeypatch):
    for last in itertools.count():
        old = {"a": b"1", "b/c": b"2"}
        build(project, old, f"out{last}")
        publish(project)
        new = build(project, {"a": b"3", "b": b"4"}, f"out{last}")
        calls = itertools.count()
        with monkeypatch.context() as patch:
            for method in ("write", "delete"):

                def stopping(*args, real=getattr(FolderStore, method), calls=calls, last=last, **options):  # noqa: B008
                    if next(calls) >= last:
                        raise KeyboardInterrupt
                    return real(*args, **options)

                patch.setattr(FolderStore, method, stopping)
            if project.run("publish", "--replace", "-j1", exit=None).exit_code == 0:
                break
        assert is_whole_or_unlisted(contents(project.root / f"out{last}"))
        publish(project, "--replace")
        assert contents(project.root / f"out{last}") == new
    assert last == 7


def test_a_large_file_carries_on_where_it_stopped(project, out, monkeypatch):
    release = build(project, {"weights.bin": WEIGHTS}, "out")
    chunks, offsets = LockedFile.chunks, []

    def interrupted_once(file, *args, **options):
        offsets.extend([file.offset] * (file.name == "weights.bin"))
        for chunk in chunks(file, *args, **options):
            yield chunk
            if file.name == "weights.bin" and not file.offset:
                raise KeyboardInterrupt

    monkeypatch.setattr(LockedFile, "chunks", interrupted_once)
    project.run("publish", exit=130)
    publish(project)
    assert (offsets, contents(out)) == ([0, 1 << 19], release)


def test_the_store_of_the_manual(project, monkeypatch):
    [code] = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/stores.md").read_text(), re.DOTALL)
    project.write("sqlite_store.py", code)
    url = f"sqlite://{project.root}/releases.db"
    release = build(project, FIRST, url)
    assert "no plugin offers a store for sqlite://" in refusal(project, "publish", exit=2)
    project.write("release.toml", b'plugins = ["sqlite_store.py"]\n' + project.read("release.toml"))
    assert publish(project)["proof"] == "read-back"
    assert publish(project)["uploaded"] == []
    project.run("verify", "--strict", url)
    project.run("fetch", url, "got")
    assert contents(project.root / "got") == release


@pytest.mark.parametrize(
    ("url", "package", "extra"), [("s3://b/x", "botocore", "s3"), ("hf://a/b", "huggingface_hub", "hub")]
)
def test_a_missing_extra_gets_its_install_line(project, url, package, extra):
    project.write(f"hidden/{package}.py", f"raise ModuleNotFoundError(name={package!r})")
    path = os.pathsep.join([str(project.root / "hidden"), os.environ.get("PYTHONPATH", "")])
    process = project.spawn("fetch", url, "got", env={**os.environ, "PYTHONPATH": path})
    assert process.communicate()[1] == f"error: {url[:5]} needs {package}: pip install 'releasebuild[{extra}]'\n"
    assert process.returncode == 2


def test_a_release_is_not_published_onto_itself(project, out):
    build(project, FIRST, "out")
    out.symlink_to("dist")
    assert "is the folder that is to be sent" in project.run("publish", exit=1).stderr


def test_a_release_is_not_published_into_itself(project):
    build(project, FIRST, "dist/1.0")
    assert "lies inside the folder that is to be sent" in project.run("publish", exit=1).stderr
    assert not (project.root / "dist/1.0").exists()


@pytest.mark.parametrize("to", ["s3:/models/a", "hf:acme/a", "s3//models/a"])
def test_a_mistyped_url_does_not_become_a_folder(project, to):
    build(project, FIRST, "out")
    project.write("release.toml", project.read("release.toml").decode().replace('to = "out"', f'to = "{to}"'))
    assert f"start it with {to[:2]}://" in project.run("publish", exit=2).stderr


def test_an_empty_version_does_not_publish_one_folder_up(project):
    build(project, FIRST, "shelf/${name}/${version}")
    project.build("--set", "version=")
    assert "release.version is empty" in refusal(project, "publish", "--set", "version=", exit=2)
    assert not (project.root / "shelf").exists()


def test_a_store_without_tags_refuses_one(project, out):
    build(project, FIRST, "out", more='tag = "stable"')
    assert "publish.out.tag is set, but out has no tags" in refusal(project, "publish", exit=2)
    assert not out.exists()

"""The step `download`, from a web server, the Hub's stand-in, a folder and a plugin's store."""

import hashlib
import json
import re
import shutil
import threading
import time
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from releasebuild.stores import transfer
from support import hub as stand_in
from support.downloads import clone, downloaded, write_spec
from support.releases import FIRST, SECOND, WEIGHTS, build, publish, refusal, with_list
from support.servers import serve

pytestmark = pytest.mark.usefixtures("one_job")


class Site:
    def __init__(self):
        self.files, self.requests, self.etags = {"data.bin": WEIGHTS}, [], True
        self.special = lambda request: False

    def __call__(self, request):
        name = unquote(urlsplit(request.path).path).removeprefix("/r/")
        self.requests.append(request.headers.get("Range"))
        if self.special(request) is not False:
            return None
        if name not in self.files:
            return request.answer(200, b"<!DOCTYPE html><p>Index") if name == "/r" else request.answer(404)
        return self.send(request, self.files[name])

    def send(self, request, data, **options):
        request.answer_with_file(data, {"ETag": f'"{hashlib.md5(data).hexdigest()}"'} if self.etags else {}, **options)


@pytest.fixture
def site():
    with serve(site := Site()) as url:
        site.url = f"{url}/r"
        yield site


@pytest.fixture
def repository(monkeypatch):
    with stand_in.running(monkeypatch) as hub:
        repository = hub.repositories["acme/base"] = stand_in.Repository(private=False)
        repository.commit(FIRST)
        repository.proxy = hub.proxy
        yield repository


@pytest.mark.parametrize("etags", [True, False])
def test_a_file_is_pinned_until_an_update(project, site, etags):
    site.etags = etags
    write_spec(project, f"{site.url.replace('//', '//me:secret@')}/data.bin?token=secret")
    project.build()
    assert downloaded(project) == {"data.bin": WEIGHTS}
    assert b"secret" not in project.read("release.lock")
    site.requests.clear()
    assert (project.build().ran, project.build("-B").ran, site.requests) == ([], ["base"], [])
    project.check("--remote")
    assert project.build("--update").ran == []

    site.files["data.bin"] = WEIGHTS[::-1]
    other, lock = clone(project), project.read("release.lock")
    errors = refusal(other, "build")
    assert ("--update" in errors, "secret" in errors, downloaded(other)) == (True, False, {})
    assert project.check("--remote", exit=3).reasons("base") == ["data.bin changed at the source"]
    assert project.read("release.lock") == lock
    assert other.build("--update").ran == ["base"]
    assert downloaded(other) == {"data.bin": WEIGHTS[::-1]}


def test_sha256_states_the_digest_of_one_file(project, site):
    write_spec(project, f"{site.url}/data.bin", f'sha256 = "{"0" * 64}"')
    assert "data.bin does not have the bytes" in refusal(project, "build")
    assert downloaded(project) == {}
    write_spec(project, f"{site.url}/data.bin", f'sha256 = "{hashlib.sha256(WEIGHTS).hexdigest().upper()}"')
    project.build()
    write_spec(project, f"{site.url}/data.bin", f'sha256 = "{"0" * 64}"')
    assert f"has the SHA-256 {hashlib.sha256(WEIGHTS).hexdigest()}, not 000" in refusal(project, "build")
    site.files = with_list(FIRST)
    write_spec(project, f"{site.url}/", f'sha256 = "{"0" * 64}"')
    assert "has 5 files, and sha256 is the digest of one" in refusal(project, "build")


@pytest.mark.parametrize("ending", ["", "/", "/SHA256SUMS"])
def test_a_folder_on_a_web_server_is_verified_by_its_list(project, site, ending):
    write_spec(project, site.url + ending)
    assert "needs a SHA256SUMS" in refusal(project, "build")
    site.files = with_list(FIRST) | {"config.json": b"[]"}
    assert "config.json does not have the bytes" in refusal(project, "build")
    site.files = with_list(FIRST)
    project.build()
    assert downloaded(project) == site.files


@pytest.mark.parametrize("moves", [False, True])
def test_a_download_that_fails_carries_on_but_never_with_other_bytes(project, site, monkeypatch, moves):
    monkeypatch.setattr(transfer, "RETRIES", 0)
    write_spec(project, f"{site.url}/data.bin")
    site.special = lambda request: site.send(request, WEIGHTS, cut_at=1 << 20)
    assert "the connection fails" in refusal(project, "build")
    site.special = lambda request: False
    if moves:
        site.files["data.bin"] = WEIGHTS[::-1]
        assert "no longer has data.bin as it was pinned" in refusal(project, "build")
    project.build(*["--update"] * moves)
    assert (site.requests[-1], downloaded(project)) == (None if moves else "bytes=1048576-", site.files)


def test_a_kill_loses_nothing(project, site):
    site.files, over = with_list({"a.bin": WEIGHTS, "b.bin": WEIGHTS[::-1]}), threading.Event()

    def stall(request):
        return request.path.endswith("b.bin") and (site.send(request, WEIGHTS[::-1], cut_at=1 << 20), over.wait(60))

    def sizes():
        return sorted(path.stat().st_size for path in project.root.rglob("*") if path.suffix in (".bin", ".part"))

    site.special = stall
    write_spec(project, site.url, 'include = ["*.bin"]')
    with project.spawn("-j1") as process:
        try:
            while not list(project.root.rglob("a.bin")) or sizes() != [1 << 20, len(WEIGHTS)]:
                assert process.poll() is None
                time.sleep(0.05)
        finally:
            process.kill()
            over.set()
    site.special, site.requests = lambda request: False, []
    project.build()
    assert (site.requests, downloaded(project)) == (["bytes=1048576-"], {"a.bin": WEIGHTS, "b.bin": WEIGHTS[::-1]})
    assert project.files("base") == ["a.bin", "b.bin"]


def test_a_commit_gives_the_same_bytes_after_the_branch_has_moved(project, repository):
    write_spec(project, "hf://acme/base", 'include = ["*.json"]')
    project.build()
    first = repository.refs["main"]
    assert first in project.read("release.lock").decode()
    repository.commit(SECOND)
    project.check("--remote")  # no included file has changed

    project.run("clean")
    write_spec(project, "hf://acme/base")
    project.build()
    other = clone(project)
    other.build("--locked")
    assert downloaded(other) == downloaded(project) == FIRST

    repository.proxy.reset()
    assert project.build("--update").reasons("base") == [
        f"the source moved from commit {first} to {repository.refs['main']}",
        "old was added at the source",
        "old/notes.txt was removed at the source",
        "weights.bin changed at the source",
    ]
    assert downloaded(project) == SECOND
    assert sorted(one.path.rpartition("/")[2] for one in repository.proxy.passed if "/resolve/" in one.path) == [
        "old",
        "weights.bin",
    ]

    del repository.commits[first]
    assert "--update" in refusal(clone(other), "build")


def test_one_file_of_a_repository_is_checked_against_its_id(project, repository):
    write_spec(project, "hf://acme/base/old/notes.txt")
    repository.proxy.reset(lambda _, request: "flip download" if "/resolve/" in request.path else None)
    assert "notes.txt does not have the bytes" in refusal(project, "build")
    repository.proxy.reset()
    repository.commit(SECOND)
    project.build()
    assert downloaded(project) == {"notes.txt": b"notes"}


def test_a_clone_downloads_only_what_a_step_reads(project, repository):
    write_spec(project, "hf://acme/base")
    project.build()
    repository.commit({})
    other = clone(project)
    write_spec(other, "hf://acme/base", '[steps.config]\nuses = "copy"\ninputs = "base/config.json"\noutput = "dist"')
    other.build("--allow-missing")
    assert (other.read("dist/config.json"), "weights.bin" in downloaded(other)) == (b"{}", False)


@pytest.mark.parametrize(
    ("url", "more", "words"),
    [
        ("hf://acme/none", "", "no such repository"),
        ("hf://acme/base@none", "", "no such revision"),
        ("hf://acme/base/none", "", "has no files, or there is no such file"),
        ("hf://acme/base", 'include = ["*.jsn"]', "has no file that matches *.jsn"),
        ("hf://acme/base", 'include = ["!*"]', "has no file that include leaves"),
    ],
)
def test_what_goes_wrong_names_the_source(project, repository, url, more, words):
    write_spec(project, url, more)
    assert re.search(f"{url}: .*{re.escape(words)}", refusal(project, "build"))


def test_a_release_that_is_not_finished_is_no_source(project):
    project.write("shelf/.SHA256SUMS.old", "")
    project.write("shelf/a", "a")
    write_spec(project, f"file://{project.root}/shelf")
    assert "holds a release that is not finished" in refusal(project, "build")
    write_spec(project, "shelf")
    assert "url is not a URL" in refusal(project, "build", exit=2)


def test_no_name_leaves_the_folder(project, site):
    site.files = {"SHA256SUMS": with_list({"../outside": b"x"})["SHA256SUMS"]}
    write_spec(project, f"{site.url}/")
    assert "climbs outside the folder" in refusal(project, "build")


def test_the_store_of_a_plugin(project, tmp_path):
    [code] = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/stores.md").read_text(), re.DOTALL)
    project.write("sqlite_store.py", code)
    url, plugins = f"sqlite://{tmp_path}/releases.db", b'plugins = ["sqlite_store.py"]\n'
    release = build(project, FIRST, url)
    project.write("release.toml", plugins + project.read("release.toml"))
    publish(project)
    write_spec(project, url)
    project.write("release.toml", plugins + project.read("release.toml"))
    project.build()
    project.check("--remote")
    assert downloaded(project) == release


def test_the_pin_of_a_folder_holds_nothing_of_this_machine(project, tmp_path):
    project.write("../shelf/a", "a")
    write_spec(project, f"file://{tmp_path}/shelf/")
    project.build()
    pin = json.loads(project.read("release.lock"))["steps"]["base"]["pin"]
    assert pin["value"] == {"files": {"a": {"size": 1, "sha256": hashlib.sha256(b"a").hexdigest()}}}
    project.write("../shelf/a", "b")
    project.check("--remote", exit=3)
    shutil.rmtree(project.root / "base")
    assert "--update" in refusal(project, "build")


def test_a_source_is_no_place_to_publish_to(project, tmp_path):
    project.write("../shelf/42/a", "a")
    more = f'[steps.base]\nuses = "download"\nurl = "file://{tmp_path}/shelf/42"\noutput = "base"'
    build(project, {"42/a": b"b"}, "../shelf", more=more)
    assert "shelf/42, which the build reads" in refusal(project, "publish", "--replace")


def test_a_fragment_is_no_part_of_a_files_name(project, site):
    write_spec(project, f"{site.url}/data.bin#sha256=00")
    project.build()
    assert downloaded(project) == {"data.bin": WEIGHTS}


@pytest.mark.parametrize("name", ["config.json", "weights.bin"])
def test_a_file_that_is_edited_beside_its_list_has_changed_and_keeps_its_pin(project, repository, name):
    repository.commit(release := with_list(FIRST))
    write_spec(project, "hf://acme/base")
    project.build()
    lock = project.read("release.lock")
    repository.commit(release | {name: release[name][::-1]})
    assert project.check("--remote", exit=3).reasons("base")[1:] == [f"{name} changed at the source"]
    assert f"{name} was changed there, and no longer matches" in refusal(project, "build", "--update")
    project.build()
    assert project.read("release.lock") == lock
    other = clone(project)
    other.build("--locked")
    assert downloaded(other) == release


def test_a_file_in_a_folder_is_compared_though_its_list_is_the_same(project, tmp_path):
    for name, data in with_list({"a": b"a"}).items():
        project.write(f"../shelf/{name}", data)
    write_spec(project, f"file://{tmp_path}/shelf")
    project.build()
    project.check("--remote")
    project.write("../shelf/a", "b")
    assert project.check("--remote", exit=3).reasons("base") == ["a changed at the source"]


def test_a_link_to_a_folder_is_named_with_the_way_to_leave_it_out(project, tmp_path):
    project.write("../shelf/42/a", "a")
    (tmp_path / "shelf/latest").symlink_to("42")
    write_spec(project, f"file://{tmp_path}/shelf")
    assert 'add "!/latest" to include' in refusal(project, "build")
    write_spec(project, f"file://{tmp_path}/shelf", 'include = ["!/latest"]')
    project.build()
    assert downloaded(project) == {"42/a": b"a"}


def test_a_denied_file_is_named_and_a_denied_folder_is_read_by_its_list(project, site):
    site.special = lambda request: request.path in ("/r", "/r/data.bin") and request.answer(403)
    write_spec(project, f"{site.url}/data.bin")
    assert "data.bin: HTTP 403" in refusal(project, "build")
    site.files = with_list({"a": b"a"})
    write_spec(project, site.url)
    project.build()
    assert downloaded(project) == site.files


def test_only_a_web_server_may_show_a_folder_as_a_page(project, repository):
    repository.commit(files := {"card.jinja": b"<html>{{ name }}"})
    write_spec(project, "hf://acme/base/card.jinja")
    project.build()
    assert downloaded(project) == files

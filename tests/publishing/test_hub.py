"""The real Hub client, against a stand-in on loopback."""

import itertools
import random
import re

import pytest

from releasebuild.stores import transfer
from support import hub as stand_in
from support.hub import point_at
from support.packing import tool
from support.releases import AWKWARD, FIRST, SECOND, build, contents, is_whole_or_unlisted, publish, refusal
from support.seed import SEED
from support.servers import unused_address

URL = "hf://acme/tiny"


@pytest.fixture
def hub(monkeypatch):
    with stand_in.running(monkeypatch) as hub:
        yield hub


def held(hub, revision="main", name="acme/tiny"):
    files = hub.repositories[name].files(revision) if name in hub.repositories else {}
    return {name: data for name, data in files.items() if name != ".gitattributes"}


def test_the_life_of_a_repository(project, hub):
    first = build(project, FIRST | dict.fromkeys(AWKWARD, b"x"), URL)
    assert publish(project, "-n")["uploaded"] == sorted(first)
    assert hub.repositories == {}
    assert publish(project)["proof"] == "checksum"
    repository = hub.repositories["acme/tiny"]
    assert (held(hub), held(hub, "v1"), len(repository.commits), repository.private) == (first, first, 2, True)
    hub.proxy.reset()
    assert publish(project)["uploaded"] == []
    assert {one.method for one in hub.proxy.passed} == {"GET"}
    assert publish(project, "--read-back")["proof"] == "read-back"

    repository.commit(
        {**repository.files(), "config.json": b"[]", "weights.bin": SECOND["weights.bin"], "theirs": b"x"}
    )
    assert publish(project)["uploaded"] == ["config.json", "weights.bin"]

    build(project, SECOND, URL)
    assert re.search("(?s)tag v1 holds other files.*--replace", refusal(project, "publish"))
    second = build(project, SECOND, URL, version="2") | {"theirs": b"x"}
    assert publish(project)["deleted"] == sorted([*AWKWARD, "old/notes.txt"])
    assert (held(hub), held(hub, "v2"), held(hub, "v1")) == (second, second, first)

    project.run("fetch", f"{URL}@v1", "got")
    assert contents(project.root / "got") == first
    project.run("verify", "--strict", f"{URL}@v1")
    assert project.run("verify", "--json", URL).json["extra"] == ["theirs"]

    build(project, FIRST | dict.fromkeys(AWKWARD, b"x"), URL)
    assert publish(project)["uploaded"] == []
    assert held(hub) == second
    third = build(project, {"a": b"a"}, URL, version="2") | {"theirs": b"x"}
    publish(project, "--replace")
    assert held(hub, "v2") == held(hub) == third


def test_an_archive_in_a_repository_that_is_named_like_one(project, hub):
    project.write("a", "a")
    tool("tar", "-cf", "a.tar", "a", cwd=project.root)
    build(project, {"a.tar": project.read("a.tar"), "b": b"b"}, f"{URL}.tar")
    publish(project)
    assert project.run("verify", f"{URL}.tar@v1/a.tar").stdout == "ok: 1 verified\n"
    assert project.run("verify", f"{URL}.tar").stdout == "ok: 2 verified\n"


def test_a_public_dataset_in_a_subfolder_without_a_tag(project, hub):
    url = "hf://datasets/acme/tiny/small"
    release = build(project, FIRST, url, more="private = false")
    project.write("release.toml", project.read("release.toml").replace(b'version = "1"', b""))
    project.build()
    publish(project)
    repository = hub.repositories["datasets/acme/tiny"]
    assert (repository.private, list(repository.refs)) == (False, ["main"])
    assert held(hub, name="datasets/acme/tiny") == {f"small/{name}": data for name, data in release.items()}
    project.run("fetch", url, "got")
    assert contents(project.root / "got") == release
    project.write("dist/empty", "no longer")
    project.build()
    assert "holds another release" in refusal(project, "publish")


def test_a_repository_without_a_list_is_fetched_by_its_own_digests_at_one_commit(project, hub):
    repository = hub.repositories["acme/tiny"] = stand_in.Repository(private=False)
    repository.commit(FIRST)
    hub.proxy.reset(lambda number, _: repository.commit(SECOND) if number == 1 else None)
    assert "the repository's digests" in project.run("fetch", URL, "got").stdout
    assert contents(project.root / "got") == FIRST
    hub.proxy.reset(lambda _, request: "flip download" if "/resolve/" in request.path else None)
    assert project.run("verify", URL, "--json", exit=1).json["changed"] == ["config.json", "old", "weights.bin"]
    assert "has no SHA256SUMS" in refusal(project, "fetch", URL, "got", "--sha256", "0" * 64)


def test_replace_moves_a_tag_whose_weights_a_loader_would_prefer(project, hub):
    repository = hub.repositories["acme/tiny"] = stand_in.Repository(private=False)
    repository.commit({"model.safetensors": b"old"})
    repository.refs["v1"] = repository.refs["main"]
    release = build(project, {"model.safetensors.index.json": b"{}"}, URL)
    assert "holds model.safetensors, which no list names" in refusal(project, "publish", "--replace")
    repository.commit({".gitattributes": b""})
    publish(project, "--replace")
    assert held(hub, "v1") == release


def test_what_a_gitignore_would_drop_is_refused_before_the_commit(project, hub):
    repository = hub.repositories["acme/tiny"] = stand_in.Repository(private=False)
    repository.commit({".gitignore": b"*.bin"})
    build(project, FIRST, URL)
    assert ".gitignore matches weights.bin" in refusal(project, "publish")
    assert held(hub).keys() == {".gitignore"}


@pytest.mark.parametrize("name", ["config.json", "weights.bin"])
def test_a_file_that_changes_meanwhile_is_not_committed(project, hub, name):
    build(project, FIRST, URL)
    hub.proxy.reset(lambda _, r: "/preupload/" in r.path and project.write(f"dist/{name}", FIRST[name][::-1]) and None)
    assert f"{name}: no longer has the bytes" in refusal(project, "publish")
    assert held(hub) == {}


@pytest.mark.parametrize("moment", ["/commit/", "/tag/"])
def test_another_publisher_who_comes_first_is_not_overwritten(project, hub, moment):
    build(project, FIRST, URL)

    def overtake(_, request):
        if moment in request.path:
            repository = hub.repositories["acme/tiny"]
            repository.commit({"theirs": b"x"})
            repository.refs["v1"] = repository.refs["main"]

    hub.proxy.reset(overtake)
    assert "differs from the release" in refusal(project, "publish")
    assert held(hub, "v1") == held(hub) == {"theirs": b"x"}


def test_a_kill_at_any_request(project, hub, monkeypatch):
    release = build(project, FIRST, URL)
    for last in itertools.count():
        hub.repositories.clear()
        hub.objects.clear()
        hub.proxy.reset(lambda number, _, last=last: 400 if number >= last else None)
        if project.run("publish", exit=None).exit_code == 0:
            break
        assert is_whole_or_unlisted(held(hub))
        finished = hub.proxy.uploads()
        hub.proxy.reset()
        publish(project)
        assert len(finished + hub.proxy.uploads()) == 1
        assert (held(hub, "v1"), len(hub.repositories["acme/tiny"].commits)) == (release, 2)
    assert last > 10


def test_a_commit_whose_answer_is_lost_lands_once(project, hub):
    release = build(project, FIRST, URL)
    faults = iter([503, "drop answer"])
    hub.proxy.reset(lambda _, request: next(faults, None) if "/commit/" in request.path else None)
    publish(project)
    assert (held(hub, "v1"), len(hub.repositories["acme/tiny"].commits)) == (release, 2)


def test_a_flipped_byte_never_passes(project, hub):
    chance = random.Random(SEED)
    release = build(project, FIRST, URL)
    for _ in range(10):
        hub.repositories.clear()
        hub.proxy.reset(lambda *_: chance.choices([None, "flip upload", "flip download"], [8, 1, 1])[0])
        run = project.run("publish", exit=None)
        assert run.exit_code == 1 or held(hub, "v1").items() >= release.items()


def test_what_goes_wrong_gets_one_line(project, hub, monkeypatch):
    build(project, FIRST, URL)
    assert "no such repository" in refusal(project, "fetch", URL, "got")
    assert "is not of the form" in refusal(project, "fetch", "hf://datasets/acme", "got")
    monkeypatch.setenv("HF_TOKEN", "secret")
    errors = refusal(project, "publish")
    assert f"error: {URL}: Invalid credentials in Authorization header (HTTP 401)\n" in errors
    assert "secret" not in errors
    point_at(f"http://{unused_address()}", monkeypatch)
    monkeypatch.setattr(transfer, "RETRIES", 1)
    assert f"error: {URL}: the connection fails: Connection refused (tried 2 times)\n" in refusal(project, "publish")

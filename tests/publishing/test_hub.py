"""The real Hub client, against a stand-in on loopback."""

import itertools
import random
import re
from types import SimpleNamespace

import pytest

from releasebuild.publishing import commit
from releasebuild.stores import http, transfer
from releasebuild.stores import hub as hub_store
from support import hub as stand_in
from support.hub import point_at
from support.packing import tool
from support.releases import AWKWARD, FIRST, SECOND, build, contents, fix_card, is_whole_or_unlisted, publish, refusal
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


def family(project, sizes, to, *, version="1", more=""):
    """One folder for each size, with one target each."""
    for size in sizes:
        project.write(f"dist/{size}/w", size + version)
    project.spec(
        f'[release]\nversion = "{version}"\n[matrix]\nsize = {sizes}\n'
        '[steps.sums]\nuses = "sha256sums"\ninputs = "dist/${size}"\noutput = "dist/${size}/SHA256SUMS"\n'
        f'[publish.out]\nfolder = "dist/${{size}}"\nto = "{to}"\n{more}'
    )
    project.build("-j1")


@pytest.mark.parametrize("name", ["README.md", "old/notes.txt", "weights.bin", "LICENSE"])
def test_an_edit_on_the_hub_is_overwritten_only_with_replace(project, hub, name):
    build(project, FIRST | {"README.md": b"card"}, URL)
    publish(project)
    repository = hub.repositories["acme/tiny"]
    repository.commit(edited := repository.files() | {name: b"with a notice from legal" * 50})
    second = build(project, SECOND | {"README.md": b"card", "LICENSE": b"ours"}, URL, version="2")
    assert f"someone has edited {name} there" in refusal(project, "publish")
    assert repository.files() == edited
    assert f"had other bytes as {name}," in project.run("publish", "--replace").stderr
    assert held(hub, "v2") == second


def test_an_edit_that_the_next_release_has_too_is_no_obstacle(project, hub):
    build(project, {"README.md": b"card"}, URL)
    publish(project)
    hub.repositories["acme/tiny"].commit(held(hub) | {"README.md": b"edited"})
    build(project, {"README.md": b"edited"}, URL, version="2", more='message = "Fix the card of ${version}"')
    assert project.run("publish", "--json").json["warnings"] == []
    assert hub.repositories["acme/tiny"].messages == ["Release v1", "Fix the card of 2"]


@pytest.mark.parametrize("flags", [[], ["-n"]])
def test_the_card_is_validated_before_any_target_gets_a_file(project, hub, flags):
    more = f'[publish.hub]\nfolder = "dist"\nto = "{URL}"'
    build(project, FIRST | {"README.md": b"---\nlicense: apache2\n---\n"}, "out", more=more)
    assert 'the Hub refuses README.md: "license" must be one of' in refusal(project, "publish", *flags)
    assert (hub.objects, hub.repositories, project.files("out")) == ({}, {}, [])


def test_folders_of_one_repository_are_tagged_after_the_last(project, hub):
    family(project, ["small", "large"], URL + "/${size}")
    assert project.run("publish", "--json").json["warnings"] == []
    assert held(hub, "v1") == contents(project.root / "dist")
    family(project, ["small", "large"], URL + "/${size}", version="2")
    assert (
        "gets the tag v2 only when these targets are published too: out:large"
        in project.run("publish", "out:small").stderr
    )
    assert "v2" not in hub.repositories["acme/tiny"].refs
    project.run("publish", "out:large")
    assert held(hub, "v2") == contents(project.root / "dist")


def test_a_series_of_checkpoints_goes_to_branches_in_linear_time(project, hub):
    requests = []
    for count in (10, 20):
        hub.repositories.clear()
        hub.proxy.reset()
        family(project, steps := ["main", *(f"step-{number}" for number in range(count))], URL + "@${size}")
        project.run("publish")
        requests.append(hub.proxy.count)
        assert all(held(hub, step) == contents(project.root / "dist" / step) for step in steps)
        assert hub.repositories["acme/tiny"].refs.keys() == {*steps, "v1"}
        assert held(hub, "v1") == held(hub)
    assert requests[1] <= 2 * requests[0]


def test_a_new_branch_has_no_file_of_a_first_commit_that_git_pushed(project, hub):
    repository = hub.repositories["acme/tiny"] = stand_in.Repository(private=False)
    repository.files().update(FIRST)
    release = build(project, {"a": b"a"}, f"{URL}@step-1")
    publish(project)
    assert (held(hub, "step-1"), held(hub, "v1"), held(hub)) == (release, release, FIRST)


def test_one_tag_cannot_name_two_branches_but_one_branch_can_have_two_tags(project, hub):
    family(project, ["a", "b"], URL + "@${size}", more='tag = "stable"')
    assert "tag is stable, as for out:a on another branch" in refusal(project, "publish", exit=2)
    family(project, ["a", "b"], URL, more='tag = "${size}"')
    project.run("publish")
    assert [held(hub, tag)["w"] for tag in "ab"] == [b"a1", b"b1"]


@pytest.mark.parametrize("fault", [400, "drop answer"])
def test_many_files_go_in_several_commits_and_no_list_is_ever_untrue(project, hub, monkeypatch, fault):
    monkeypatch.setattr(commit, "MOST_CHANGES", 4)
    for last in itertools.count():
        hub.repositories.clear()
        hub.proxy.reset()
        build(project, dict.fromkeys("abcd", b"1"), URL)
        publish(project)
        release = build(project, dict.fromkeys("cdefgh", b"2"), URL, version="2")
        commits = itertools.count()
        hub.proxy.reset(lambda _, r, c=commits, last=last: fault if "/commit/" in r.path and next(c) == last else None)
        if project.run("publish", exit=None).exit_code:
            assert fault == 400
            assert "SHA256SUMS" in held(hub) or "has no SHA256SUMS" in refusal(project, "fetch", URL, "got")
            publish(project)
        assert held(hub, "v2") == release
        assert all(map(is_whole_or_unlisted, hub.repositories["acme/tiny"].commits.values()))
        if last >= next(commits):
            break
    assert last == 4


def test_several_commits_stop_when_another_publisher_comes_between(project, hub, monkeypatch):
    monkeypatch.setattr(commit, "MOST_CHANGES", 2)
    theirs, commits = build(project, {"c": b"theirs"}, URL), itertools.count()
    build(project, dict.fromkeys("abcd", b"1"), URL)
    hub.proxy.reset(
        lambda _, r: "/commit/" in r.path and next(commits) == 1 and hub.repositories["acme/tiny"].commit(theirs)
    )
    assert "differs from the release" in refusal(project, "publish")
    assert held(hub) == theirs


def test_a_repository_with_only_gitattributes_is_no_release(project, hub):
    hub.repositories["acme/tiny"] = stand_in.Repository(private=False)
    assert "has no SHA256SUMS" in refusal(project, "verify", URL)
    assert "has no SHA256SUMS" in refusal(project, "fetch", URL, "got")
    assert "is not of the form" in refusal(project, "fetch", "hf://buckets/acme/tiny", "got")


def test_a_huge_file_is_asked_for_in_bounded_ranges(project, hub, monkeypatch):
    build(project, FIRST, URL)
    publish(project)
    monkeypatch.setattr(http, "HUGE", 600_000)
    ranges = []
    hub.proxy.reset(lambda _, request: "weights.bin" in request.path and ranges.append(request.headers["Range"]))
    project.run("verify", URL)
    assert ranges == ["bytes=0-599999", "bytes=600000-1199999", "bytes=1200000-1499999"]


@pytest.mark.parametrize("fault", [503, "drop answer", "cut answer", "stall"])
def test_every_request_is_tried_again(project, hub, monkeypatch, fault):
    monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(sleep=lambda _: None))
    hung = []
    monkeypatch.setattr(hub_store, "TIMEOUT", 1 if fault == "stall" else 60)
    release, tried = build(project, {"README.md": b"card", "w": bytes(2000)}, f"{URL}@next"), set()

    def once(_, request):
        """The first request of each kind fails."""
        if (kind := (request.command, re.sub("[0-9a-f]{40,}", "", request.path))) in tried:
            return None
        tried.add(kind)
        if fault != "stall":
            return fault
        request.connection.settimeout(20)
        try:
            request.rfile.read(1)  # until the client hangs up
        except TimeoutError:
            hung.append(kind)
        return "drop request"

    hub.proxy.reset(once)
    publish(project)
    assert (held(hub, "v1"), hung, len(tried) > 10) == (release, [], True)


@pytest.mark.parametrize("to", [URL, URL + "/${version}", URL + "-${version}"])
def test_a_card_fix_moves_no_large_file(project, hub, to):
    first = build(project, FIRST | {"README.md": b"tpyo"}, to)
    publish(project)
    release = fix_card(project, FIRST, to, FIRST)
    hub.proxy.reset()
    result = publish(project, "--from", "1")
    assert (result["kept"], result["copied"]) == ((sorted(FIRST), []) if to == URL else ([], sorted(FIRST)))
    assert hub.proxy.moved() < 20_000
    for version, files in (("1", first), ("2", release)):
        repository, _, folder = to.replace("${version}", version).removeprefix("hf://acme/").partition("/")
        project.run("fetch", f"hf://acme/{repository}@v{version}/{folder}", version)
        assert contents(project.root / version) == files


def test_a_tag_whose_file_was_altered_is_no_source(project, hub):
    build(project, FIRST, URL + "/${version}")
    publish(project)
    hub.repositories["acme/tiny"].files("v1")["1/weights.bin"] = SECOND["weights.bin"]
    fix_card(project, FIRST, URL + "/${version}", FIRST)
    assert "at v1: weights.bin was changed or deleted" in refusal(project, "publish", "--from", "1")
    assert "v2" not in hub.repositories["acme/tiny"].refs

"""`fetch` and `verify URL`, from a web server on loopback."""

import base64
import gzip
import hashlib
import os
import random
import signal
import threading
import time
from unicodedata import normalize
from urllib.parse import unquote, urlsplit

import pytest
import urllib3

from releasebuild.stores import release, transfer
from releasebuild.stores.folder import FolderStore
from support.packing import tool
from support.proxy import Proxy
from support.releases import AWKWARD, FIRST, WEIGHTS, build, contents, refusal, with_list
from support.seed import SEED
from support.servers import serve, unused_address


class Site:
    def __init__(self):
        self.files = with_list(FIRST)
        self.requests = []
        self.special = lambda request, name: False

    def __call__(self, request):
        name = unquote(urlsplit(request.path).path).removeprefix("/r/")
        self.requests.append((name, request.headers))
        if self.special(request, name) is False:
            request.answer_with_file(self.files[name]) if name in self.files else request.answer(404)

    def ranges(self, name):
        return [headers.get("Range") for asked, headers in self.requests if asked == name]


@pytest.fixture
def site():
    with serve(site := Site()) as url:
        site.url = f"{url}/r"
        yield site


@pytest.fixture
def got(project):
    return project.root / "got"


def fetch(project, url, *args):
    return project.run("fetch", url, "got", "--json", *args).json


def test_a_release_arrives_with_its_signatures_and_right_files_are_left_alone(project, site, got):
    site.files = with_list(FIRST | dict.fromkeys(AWKWARD, b"x")) | {"model.sig": b"{}", "SHA256SUMS.sig": b"ssh"}
    assert fetch(project, site.url)["downloaded"] == sorted(site.files)
    assert contents(got) == site.files
    (got / "empty").unlink()
    assert fetch(project, f"{site.url}/SHA256SUMS")["downloaded"] == ["empty"]
    assert site.ranges("weights.bin") == [None]
    project.run("verify", "--strict", "got")


def test_other_local_bytes_need_force(project, site, got):
    project.write("got/config.json", "mine")
    assert "--force" in refusal(project, "fetch", site.url, "got")
    assert contents(got) == {"config.json": b"mine"}
    fetch(project, site.url, "--force")
    assert contents(got) == site.files


def test_what_remains_of_a_replaced_release_is_named_by_the_run_that_finishes(project, site, got):
    site.files = with_list({"0.tar": b"a", "1.tar": b"b"}) | {"model.sig": b"{}"}
    fetch(project, site.url)
    project.write("got/mine.txt", "mine")
    site.files = with_list({"0.tar": b"c"})
    site.special = lambda request, name: name == "0.tar" and request.answer(400)
    refusal(project, "fetch", site.url, "got", "--force")
    site.special = lambda request, name: False
    [warning] = fetch(project, site.url, "--force")["warnings"]
    assert warning["message"] == "got: still holds 2 files of the earlier release: 1.tar, model.sig"
    assert project.files("got") == ["0.tar", "1.tar", "SHA256SUMS", "mine.txt", "model.sig"]


def test_what_include_leaves_of_a_replaced_release_is_named(project, site):
    fetch(project, site.url)
    site.files = with_list(FIRST | {"config.json": b"[]", "weights.bin": b"new"})
    [warning] = fetch(project, site.url, "--force", "--include", "*.json")["warnings"]
    assert warning["message"] == "got: still holds 1 file of the earlier release: weights.bin"


def look_up_by(key, monkeypatch):
    """Stands in for a volume on which names with one key are one file."""

    def lexists(path):
        folder, name = os.path.split(path)
        return os.path.isdir(folder) and key(name) in map(key, os.listdir(folder))

    monkeypatch.setattr(os.path, "lexists", lexists)


VOLUMES = {"ext4": str, "exFAT": str.lower, "APFS with case": lambda name: normalize("NFD", name)}


@pytest.mark.parametrize("volume", VOLUMES)
@pytest.mark.parametrize("names", [("README.md", "readme.md"), ("A/x", "a/x"), ("e\u0301", "\xe9"), ("A/x", "a/y")])
def test_names_that_would_be_one_file_are_refused(project, site, got, monkeypatch, volume, names):
    site.files = with_list({name: name.encode() for name in names})
    look_up_by(key := VOLUMES[volume], monkeypatch)
    if key(names[0]) == key(names[1]):
        assert f"one file of {' and '.join(names)}" in refusal(project, "fetch", site.url, "got", "--force")
        assert contents(got) == {}
        fetch(project, site.url, "--include", f"!/{names[0]}")
        del site.files[names[0]]
    else:
        fetch(project, site.url)
    assert contents(got) == site.files


def test_a_link_between_folders_does_not_let_one_file_replace_another(project, site, got):
    site.files = with_list({"a/x": b"a", "b/x": b"b"})
    project.write("got/a/x", "a")
    (got / "b").symlink_to("a")
    assert "one file of a/x and b/x" in refusal(project, "fetch", site.url, "got", "--force")
    assert project.read("got/a/x") == b"a"


def test_a_file_under_its_earlier_spelling_is_not_called_stale(project, site, monkeypatch):
    site.files = with_list({"readme.md": b"1"})
    fetch(project, site.url)
    site.files = with_list({"README.md": b"2"})
    monkeypatch.setattr(FolderStore, "_ignores", lambda *_: True)
    assert fetch(project, site.url, "--force")["warnings"] == []


def test_include_may_name_the_list(project, site):
    fetch(project, site.url, "--include", "config.json", "--include", "SHA256SUMS")
    assert project.files("got") == ["SHA256SUMS", "config.json"]


def test_a_web_server_is_not_taken_for_s3(project, site, monkeypatch):
    settings = {"ENDPOINT_URL": site.url, "ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "a", "DEFAULT_REGION": "us-east-1"}
    for name, value in {**settings, "EC2_METADATA_DISABLED": "true"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    assert "s3://models/a: there is no bucket models" in refusal(project, "fetch", "s3://models/a", "got")


def test_a_local_file_that_a_loader_would_prefer_is_an_error(project, site):
    site.files = with_list({"model.safetensors.index.json": b"{}"})
    project.write("got/model.safetensors", "old")
    assert "a loader would take it for" in refusal(project, "fetch", site.url, "got", "--force")


def test_include_and_sha256(project, site):
    pin = hashlib.sha256(site.files["SHA256SUMS"]).hexdigest()
    assert f"has the SHA-256 {pin}" in refusal(project, "fetch", site.url, "got", "--sha256", "0" * 64)
    assert "no file that matches *.jsn" in refusal(project, "fetch", site.url, "got", "--include", "*.jsn")
    fetch(project, site.url, "--sha256", pin, "--include", "*.json", "--include", "old")
    assert project.files("got") == ["SHA256SUMS", "config.json", "old/notes.txt"]
    assert fetch(project, site.url, "--include", "!*.bin")["downloaded"] == ["empty"]


@pytest.mark.parametrize("patterns", [["!*.bin"], ["unet", "!*.bin"], ["!unet", "*.json"]])
def test_include_leaves_out_files_inside_a_folder(project, site, patterns):
    site.files = with_list({"unet/config.json": b"{}", "unet/weights.bin": b"x"})
    fetch(project, site.url, *(f"--include={pattern}" for pattern in patterns))
    assert project.files("got") == ["SHA256SUMS", "unet/config.json"]


def test_wrong_and_missing_files_get_no_name_and_no_list(project, site):
    site.files["config.json"] = b"[]"
    del site.files["empty"]
    errors = refusal(project, "fetch", site.url, "got")
    assert "config.json: changed" in errors
    assert "empty: missing" in errors
    assert not {"config.json", "empty", "SHA256SUMS"} & set(project.files("got"))
    found = project.run("verify", site.url, "--json", exit=1).json
    assert (found["verified"], found["changed"], found["missing"]) == (2, ["config.json"], ["empty"])


def test_verify_stores_nothing_and_cannot_be_strict_without_a_listing(project, site):
    assert project.run("verify", site.url).stdout == "ok: 4 verified\n"
    assert "cannot be listed" in refusal(project, "verify", site.url, "--strict")
    assert project.files() == []


def test_an_archive_is_verified_by_its_manifest_and_by_the_list_beside_it(project, site):
    project.write("weights.bin", WEIGHTS)
    project.spec('[steps.pack]\nuses = "tar-pack"\ninputs = "weights.bin"\noutput = "a.tar"')
    project.build("-j1")
    url, packed = f"{site.url}/a%20b.tar?token=t", project.read("a.tar")
    assert "no such file" in refusal(project, "verify", url)
    site.files = {"a b.tar": packed}
    site.special = lambda request, name: (
        name in site.files and len(site.ranges(name)) == 2 and request.answer(200, packed, cut_at=1 << 20)
    )
    assert project.run("verify", url, "--strict").stdout == "ok: 1 verified\n"
    assert site.ranges("a b.tar") == [None, None, "bytes=1048576-"]
    site.files = {"a b.tar": packed.replace(WEIGHTS, WEIGHTS[::-1])}
    assert project.run("verify", url, "--json", exit=1).json["changed"] == ["weights.bin"]
    site.files = with_list({"a b.tar": b"another"}) | {"a b.tar": packed}
    assert "a b.tar: has the SHA-256" in refusal(project, "verify", url)
    site.files = {"a b.tar": gzip.compress(packed, 1)[:-4]}
    assert "is truncated" in refusal(project, "verify", url)


def test_an_archive_without_a_manifest_needs_its_digest_or_a_list(project, site):
    project.write("weights.bin", WEIGHTS)
    tool("tar", "-cf", "a.tar", "weights.bin", cwd=project.root)
    url, site.files = f"{site.url}/a.tar", {"a.tar": project.read("a.tar")}
    assert "--sha256" in refusal(project, "verify", url)
    project.run("verify", url, "--sha256", hashlib.sha256(site.files["a.tar"]).hexdigest())
    assert project.run("verify", url, "--json", "--sha256", "0" * 64, exit=1).json["verified"] == 0
    site.files = with_list(site.files)
    assert project.run("verify", url).stdout == "ok: 1 verified\n"


@pytest.mark.parametrize("server", ["honours ranges", "ignores them", "had other bytes"])
def test_a_download_carries_on_in_the_next_run(project, site, got, monkeypatch, server):
    monkeypatch.setattr(transfer, "RETRIES", 0)
    site.files = with_list({"weights.bin": WEIGHTS})
    first = WEIGHTS[::-1] if server == "had other bytes" else WEIGHTS
    site.special = lambda request, name: name == "weights.bin" and request.answer(200, first, cut_at=1 << 20)
    assert "the connection fails" in refusal(project, "fetch", site.url, "got")
    site.special = lambda request, name: (
        server == "ignores them" and name == "weights.bin" and request.answer(200, WEIGHTS)
    )
    fetch(project, site.url)
    assert site.ranges("weights.bin")[:2] == [None, "bytes=1048576-"]
    assert contents(got) == site.files


@pytest.mark.parametrize("fault", [fault for fault in Proxy.FAULTS if "upload" not in str(fault)])
def test_a_bad_network_never_passes_wrong_bytes(project, site, fault):
    chance = random.Random(SEED)
    site.files["model.sig"] = b"a signature, which no list covers"
    with serve(proxy := Proxy(site.url)) as url:
        for rate in (0.15, 0.5, 1):
            proxy.reset(lambda *_, rate=rate: fault if chance.random() < rate else None)
            run = project.run("fetch", f"{url}/r", f"got{rate}", exit=None)
            got = {name: data for name, data in contents(project.root / f"got{rate}").items() if name[0] != "."}
            assert got == site.files if run.exit_code == 0 else got.items() < site.files.items()
            assert run.exit_code == 0 or rate > 0.15 or fault == "flip download"


def test_retry_after_is_honoured_within_a_bound(project, site):
    times = []

    def busy_at_first(request, name):
        times.append(time.monotonic())
        return len(times) == 1 and request.answer(429, headers={"Retry-After": "1"})

    site.special = busy_at_first
    fetch(project, site.url)
    assert times[1] - times[0] >= 1
    site.special = lambda request, _: request.answer(503, headers={"Retry-After": "3600"})
    assert "asks to wait 3600 s" in refusal(project, "verify", site.url)


@pytest.mark.parametrize(
    "names",
    [
        ["../outside"],
        ["a/../../outside"],
        ["{root}/outside"],
        ["link/outside"],
        ["a", "a/b"],
        [".releasebuild-0.part"],
        [".SHA256SUMS.old"],
    ],
)
def test_no_name_leaves_the_folder(project, site, got, names):
    got.mkdir()
    (got / "link").symlink_to(project.root)
    site.files = with_list({name.format(root=project.root): b"x" for name in names})
    site.special = lambda request, name: name != "SHA256SUMS" and request.answer(200, b"x")
    refusal(project, "fetch", site.url, "got", "--force")
    assert sorted(path.name for path in (*project.root.iterdir(), *got.iterdir())) == ["got", "link"]


def test_force_replaces_a_link_and_not_its_target(project, site, got):
    got.mkdir()
    (got / "config.json").symlink_to(project.write("theirs", "theirs"))
    fetch(project, site.url, "--force")
    assert (project.read("theirs"), contents(got)) == (b"theirs", site.files)


def test_a_huge_list_is_refused(project, site, monkeypatch):
    monkeypatch.setattr(release, "MAX_SIZE", 1 << 20)
    site.files["SHA256SUMS"] *= 5000
    assert "larger than the limit of 1 MiB" in refusal(project, "fetch", site.url, "got")


@pytest.mark.parametrize("answer", [(403, b""), (200, b"<!DOCTYPE html><p>Not found")])
def test_other_ways_to_say_that_there_is_no_signature(project, site, got, answer):
    site.special = lambda request, name: name not in site.files and request.answer(*answer)
    fetch(project, site.url)
    assert contents(got) == site.files


def test_a_list_as_an_editor_saved_it(project, site):
    site.files["SHA256SUMS"] = b"\xef\xbb\xbf" + site.files["SHA256SUMS"].replace(b"\n", b" \r\n\r\n")
    assert fetch(project, site.url)["downloaded"] == sorted(site.files)


def test_credentials_stay_with_their_host_and_out_of_the_output(project, site, got):
    def front(request):
        if request.headers.get("Authorization") != f"Basic {base64.b64encode(b'me:pass word').decode()}":
            return request.answer(401)
        return request.answer(302, headers={"Location": site.url + request.path.partition("?")[0]})

    with serve(front) as url:
        fetch(project, f"{url.replace('//', '//me:pass%20word@')}?token=t")
        run = project.run("fetch", f"{url.replace('//', '//me:secret@')}?token=secret", "got", "--json", exit=1)
    assert contents(got) == site.files
    assert not any("Authorization" in headers for _, headers in site.requests)
    assert "401" in run.stderr
    assert "secret" not in run.stdout + run.stderr


def test_the_environments_proxy_is_used(project, site, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", site.url)
    assert fetch(project, f"http://{unused_address()}/r")["downloaded"] == sorted(site.files)


def test_what_goes_wrong_gets_one_line(project, site):
    url = f"http://{unused_address()}/r"
    assert (
        refusal(project, "fetch", url, "got")
        == f"error: {url}: the connection fails: Connection refused (tried 6 times)\n"
    )
    assert "has no SHA256SUMS" in refusal(project, "fetch", f"{site.url}/absent", "got")
    assert "DIR: is empty" in refusal(project, "fetch", site.url, "", exit=2)
    build(project, FIRST, site.url)
    assert "can only be read" in refusal(project, "publish")


def test_ctrl_c_does_not_wait_for_a_stalled_server(project, site):
    asked, over = threading.Event(), threading.Event()
    site.special = lambda request, name: name == "weights.bin" and (asked.set(), over.wait(60))
    with project.spawn("fetch", site.url, "got") as process:
        try:
            assert asked.wait(30)
            process.send_signal(signal.SIGINT)
            assert process.wait(2) == 130
        finally:
            over.set()


def test_a_dry_run_says_what_would_be_downloaded(project, got):
    release = build(project, FIRST, "out")
    project.write("got/config.json", FIRST["config.json"])
    planned = project.run("fetch", "-n", "dist", "got").stdout
    assert (
        planned
        == "would download 4 files (1.5 MB), and keep 1\n  SHA256SUMS\n  empty\n  old/notes.txt\n  weights.bin\n"
    )
    assert fetch(project, "dist", "-n")["bytes"] == sum(map(len, release.values())) - 2
    assert project.files("got") == ["config.json"]


@pytest.mark.parametrize(("old", "new"), [("a", "a/b"), ("a/b", "a")])
def test_a_file_in_place_of_a_folder_is_refused_before_the_old_release_is_touched(project, site, got, old, new):
    site.files = earlier = with_list({old: b"1"})
    fetch(project, site.url)
    site.files = with_list({new: b"2"})
    assert "got/a: is a f" in refusal(project, "fetch", site.url, "got", "--force")
    assert contents(got) == earlier


def test_a_url_is_not_taken_for_a_local_folder(project, site):
    assert "fetch writes only to a local folder" in refusal(project, "fetch", site.url, "s3://bucket/1.0", exit=2)
    assert project.files() == []


@pytest.mark.parametrize("total", [len(WEIGHTS), "*"])
@pytest.mark.parametrize("early", [0, 100])
def test_a_server_may_send_only_a_part_of_a_range(project, site, got, total, early):
    def shorten(request, name):
        if name != "weights.bin":
            return False
        if "Range" not in request.headers:
            return request.answer(200, WEIGHTS, cut_at=1 << 19)
        if (start := int(request.headers["Range"][6:-1])) == len(WEIGHTS):
            return request.answer(416)
        part = WEIGHTS[start - early :][:300_000]
        return request.answer(
            206, part, {"Content-Range": f"bytes {start - early}-{start - early + len(part) - 1}/{total}"}
        )

    site.special = shorten
    project.run("verify", site.url)
    fetch(project, site.url)
    assert contents(got) == site.files


def test_a_server_that_keeps_sending_the_same_part_is_given_up(project, site):
    site.special = lambda request, name: (
        name == "weights.bin" and request.answer(206, b"x", {"Content-Range": "bytes 0-0/9"})
    )
    assert "another part than was asked for (tried 6 times)" in refusal(project, "verify", site.url)


def test_https_is_never_redirected_back_to_http(project, site, monkeypatch):
    """Both schemes reach the one server, which has no certificate."""
    request = urllib3.PoolManager.request
    monkeypatch.setattr(
        urllib3.PoolManager,
        "request",
        lambda pool, verb, url, **o: request(pool, verb, url.replace("https:", "http:"), **o),
    )
    hops = {"SHA256SUMS": f"{site.url.replace('http:', 'https:')}/secure", "secure": f"{site.url}/plain"}
    site.special = lambda request, name: request.answer(302, headers={"Location": hops[name]})
    assert "redirects from https to http" in refusal(project, "verify", site.url)

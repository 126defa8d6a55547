"""`publish`, `fetch` and `verify` against MinIO and `rclone serve s3`."""

import itertools
import random
import re
import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack

import pytest

import releasebuild as rb
from releasebuild.api.store import Checksum
from releasebuild.stores import transfer
from releasebuild.stores.s3 import multipart
from releasebuild.stores.s3.client import S3Client, in_base64
from releasebuild.testing import Project
from support import servers
from support.downloads import clone, downloaded, write_spec
from support.proxy import Proxy, flipped
from support.races import Race
from support.releases import AWKWARD, FIRST, SECOND, build, contents, fix_card, is_whole_or_unlisted, publish, refusal
from support.seed import SEED
from support.servers import BUCKET

pytestmark = pytest.mark.needs("minio", "rclone")
only_minio = pytest.mark.parametrize("server", ["minio"], indirect=True)

PART_SIZES = {"minio": 5 << 20, "rclone": 1 << 20}
"""The least that MinIO takes, and the least with which `FIRST` has no parts."""
NUMBERS = itertools.count()


class Bucket:
    """A fresh prefix, which the tests see directly and the product through a proxy."""

    def __init__(self, kind, client, proxy):
        self.client, self.proxy = client, proxy
        self.proof = "checksum" if kind == "minio" else "read-back"
        self.large = {"config.json": b"{}", "large.bin": random.Random(SEED).randbytes(2 * PART_SIZES[kind] + 9)}
        self.renew()

    def renew(self, *projects):
        """Move to another prefix, and these projects' targets with it."""
        self.prefix = f"r{next(NUMBERS)}/"
        self.url = f"s3://{BUCKET}/{self.prefix}"
        self.proxy.reset()
        for project in projects:
            project.write("release.toml", re.sub('s3://[^"]*', self.url, project.read("release.toml").decode()))

    def names(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=self.prefix)
        return [item["Key"].removeprefix(self.prefix) for page in pages for item in page.get("Contents", ())]

    def files(self):
        return {name: self.call("get_object", name)["Body"].read() for name in self.names()}

    def call(self, operation, name, **fields):
        return getattr(self.client, operation)(Bucket=BUCKET, Key=self.prefix + name, **fields)

    def unfinished(self, name):
        return self.client.list_multipart_uploads(Bucket=BUCKET, Prefix=self.prefix + name).get("Uploads", [])


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with ExitStack() as stack:
        kinds = {"minio": servers.minio, "rclone": servers.rclone_s3}
        yield {kind: stack.enter_context(start(tmp_path_factory.mktemp(kind))) for kind, start in kinds.items()}


@pytest.fixture(params=["minio", "rclone"])
def server(request, started):
    return request.param, started[request.param]


@pytest.fixture
def bucket(server, monkeypatch):
    kind, endpoint = server
    monkeypatch.setattr(multipart, "PART_SIZE", PART_SIZES[kind])
    monkeypatch.setattr(transfer, "FIRST_DELAY", 0.001)
    with servers.serve(proxy := Proxy(endpoint)) as url:
        servers.point_at_s3(url, monkeypatch)
        yield Bucket(kind, servers.s3_client(endpoint), proxy)


@pytest.fixture(params=["whole", "parts"])
def files(request, bucket):
    return FIRST if request.param == "whole" else bucket.large


def test_the_life_of_a_release(project, bucket):
    release = build(project, FIRST | bucket.large | dict.fromkeys(AWKWARD, b"x"), bucket.url)
    assert publish(project, "-n")["uploaded"] == sorted(release)
    assert {one.method for one in bucket.proxy.passed} == {"GET"}
    assert publish(project)["proof"] == bucket.proof
    assert bucket.files() == release
    assert bucket.proxy.uploads()[-1].endswith("/SHA256SUMS")

    bucket.proxy.reset()
    again = publish(project)
    assert (again["uploaded"], again["kept"], again["proof"]) == ([], sorted(release), bucket.proof)
    assert bucket.proxy.uploads() == []
    assert any(one.method == "GET" and "large" in one.path for one in bucket.proxy.passed) == (
        bucket.proof != "checksum"
    )
    assert publish(project, "--read-back")["proof"] == "read-back"

    bucket.call("delete_object", "empty")
    bucket.call("put_object", "config.json", Body=b"[]")
    bucket.call("put_object", "large.bin", Body=release["large.bin"][::-1])
    found = project.run("verify", bucket.url, "--json", exit=1).json
    assert (found["missing"], found["changed"]) == (["empty"], ["config.json", "large.bin"])
    assert publish(project)["uploaded"] == ["config.json", "empty", "large.bin"]
    project.run("verify", "--strict", bucket.url)
    project.run("fetch", bucket.url, "got")
    assert contents(project.root / "got") == release

    other = build(project, SECOND, bucket.url)
    assert "--replace" in refusal(project, "publish")
    assert bucket.files() == release
    bucket.call("put_object", "theirs.txt", Body=b"x")
    assert publish(project, "--replace")["deleted"] == sorted([*AWKWARD, "large.bin", "old/notes.txt"])
    assert bucket.files() == {**other, "theirs.txt": b"x"}


def test_an_echoed_checksum_proves_nothing(project, bucket):
    release = build(project, FIRST, bucket.url)
    publish(project)
    claimed = in_base64(Checksum.of(b"{}").digest)
    if bucket.proof == "checksum":
        with pytest.raises(Exception, match="Mismatch"):
            bucket.call("put_object", "config.json", Body=b"[]", ChecksumSHA256=claimed)
    else:
        bucket.call("put_object", "config.json", Body=b"[]", ChecksumSHA256=claimed)
        assert publish(project)["uploaded"] == ["config.json"]
    assert bucket.files() == release


def test_a_file_that_changes_meanwhile_never_arrives(project, bucket, files):
    build(project, files, bucket.url)
    name = max(files, key=lambda name: len(files[name]))

    def change(number, request):
        if number == 0 if files is FIRST else "uploads" in request.path and name in request.path:
            project.write(f"dist/{name}", files[name][::-1])

    bucket.proxy.reset(change)
    assert "no longer has the bytes that were locked" in refusal(project, "publish")
    deadline = time.monotonic() + 10  # rclone shows an upload until it has noticed that the client is gone
    while {name, "SHA256SUMS"} & set(bucket.names()):
        assert time.monotonic() < deadline


@pytest.mark.parametrize(
    ("server", "replacing"), [("minio", False), ("rclone", False), ("minio", True)], indirect=["server"]
)
def test_a_kill_at_any_request(project, bucket, monkeypatch, replacing):
    """From the server's side, a publisher whose requests no longer arrive has been killed."""
    old = Project(project.root.parent / "old")
    flags = ["--replace"] * replacing
    release = build(project, {"a": b"3", "b": b"4"} if replacing else bucket.large, bucket.url)
    old.root.mkdir()
    build(old, {"a": b"1", "b/c": b"2"}, bucket.url)
    for last in itertools.count():
        bucket.renew(project, old)
        if replacing:
            publish(old)
        bucket.proxy.reset(lambda n, _, last=last: None if n < last else "drop answer" if n == last else "drop request")
        with monkeypatch.context() as patch:
            patch.setattr(transfer, "RETRIES", 0)
            if project.run("publish", *flags, exit=None).exit_code == 0:
                break
        assert is_whole_or_unlisted(bucket.files())
        finished = {re.sub("uploadId=[^&]*", "", path) for path in bucket.proxy.uploads() if ".old" not in path}
        bucket.proxy.reset()
        publish(project, *flags)
        resent = finished & {re.sub("uploadId=[^&]*", "", path) for path in bucket.proxy.uploads()}
        assert resent == set()
        assert bucket.files() == release
        assert bucket.unfinished("large.bin") == []
    assert last > 10


@only_minio
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_within_a_large_file_loses_no_finished_part(project, bucket, stop):
    release = build(project, {"large.bin": bytes((32 << 20) + 1)}, bucket.url)
    over = threading.Event()
    bucket.proxy.reset(lambda _, request: "partNumber=2" in request.path and over.wait(120) and "drop request")
    with project.spawn("publish") as process:
        try:
            while len(bucket.proxy.uploads()) < 2:
                assert process.poll() is None
                time.sleep(0.05)
            process.send_signal(stop)
            assert process.wait(2) == (130 if stop == signal.SIGINT else -stop)
        finally:
            process.kill()
            over.set()
    assert bucket.names() == []
    bucket.proxy.reset()
    with project.spawn("publish") as process:
        assert process.wait() == 0
    assert [re.findall(r"partNumber=\d|SHA256SUMS", path) for path in bucket.proxy.uploads()] == [
        ["partNumber=2"],
        ["SHA256SUMS"],
    ]
    assert bucket.files() == release


def test_a_signature_that_is_damaged_alike_every_time_is_not_saved(project, bucket):
    step = '[steps.sign]\nuses = "command"\ninputs = "@sums"\nrun = ["cp", "{inputs}", "{output}"]\n'
    release = build(project, {"a": b"a"}, bucket.url, more=f'{step}output = "dist/model.sig"')
    publish(project)

    def damage(number, request):
        if request.command == "GET" and request.path.endswith("model.sig"):
            request.answer(200, flipped(release["model.sig"], 0))
            return "drop request"
        return None

    bucket.proxy.reset(damage)
    assert "model.sig arrives damaged every time" in refusal(project, "fetch", bucket.url, "got")
    bucket.proxy.reset()
    project.run("fetch", bucket.url, "got")
    assert contents(project.root / "got") == release


def test_the_first_bytes_of_a_file_are_ours_only_where_a_cut_upload_leaves_them(project, bucket):
    release = build(project, FIRST, bucket.url)
    bucket.call("put_object", "weights.bin", Body=release["weights.bin"][:1000])
    if bucket.proof == "checksum":
        assert "other bytes as weights.bin" in refusal(project, "publish")
    else:
        publish(project)
        assert bucket.files() == release


@pytest.mark.parametrize("fault", Proxy.FAULTS)
def test_a_bad_network_never_passes_wrong_bytes(project, bucket, fault):
    chance = random.Random(SEED)
    release = build(project, {"a": b"a", **bucket.large}, bucket.url)
    for rate in (0.15, 1):
        bucket.renew(project)

        def sometimes(number, request, rate=rate):
            return fault if chance.random() < rate else None

        bucket.proxy.reset(sometimes)
        run = project.run("publish", exit=None)
        assert run.exit_code in ((0,) if rate < 1 and "flip" not in str(fault) else (0, 1)), run.stderr
        assert is_whole_or_unlisted(bucket.files())
        assert run.exit_code or bucket.files() == release
        bucket.proxy.reset()
        publish(project)
        bucket.proxy.reset(sometimes)
        run = project.run("fetch", bucket.url, f"got{rate}", exit=None)
        assert run.exit_code in ((0,) if rate < 1 and "flip" not in str(fault) else (0, 1)), run.stderr
        got = {name: data for name, data in contents(project.root / f"got{rate}").items() if name[0] != "."}
        assert got == release if run.exit_code == 0 else got.items() < release.items()


@only_minio
def test_two_publishers_never_mix(project, bucket, files):
    projects = [project, Project(project.root.parent / "other")]
    projects[1].root.mkdir()
    differing = {name: data[::-1] if len(data) > 9 else data for name, data in files.items()}
    releases = [build(p, f, bucket.url) for p, f in zip(projects, (files, differing), strict=True)]
    for lag in (0, 0, 1):
        bucket.renew(*projects)
        results, both, first_ended, arrivals = {}, threading.Barrier(2), threading.Event(), itertools.count()

        def hold(number, request, lag=lag, both=both, first_ended=first_ended, arrivals=arrivals):
            """Both reach the request that names the large file. With a lag, one then waits for the other's end."""
            naming = request.command == "POST" and "uploadId" in request.path
            if naming or (request.command == "PUT" and request.path.endswith("weights.bin")):
                if (turn := next(arrivals)) < 2:
                    both.wait(20)
                if lag and turn == 1:
                    first_ended.wait(20)

        def run(index, results=results, first_ended=first_ended):
            results[index] = rb.publish(projects[index].root / "release.toml").status
            first_ended.set()

        bucket.proxy.reset(hold)
        threads = [threading.Thread(target=run, args=(index,)) for index in (0, 1)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert sorted(results.values()) == ["failed", "ok"]
        assert bucket.files() == releases[results[1] == "ok"]


@only_minio
def test_2500_files_with_awkward_names_go_there_and_back(project, bucket, server, monkeypatch):
    servers.point_at_s3(server[1], monkeypatch)
    names = [f"{number // 500}/{number} {AWKWARD[number % len(AWKWARD)]}" for number in range(2500 - len(AWKWARD))]
    release = build(project, {name: name.encode() for name in (*AWKWARD, *names)}, bucket.url)
    assert len(publish(project)["uploaded"]) == 2501
    assert sorted(bucket.names()) == sorted(release)
    project.run("fetch", bucket.url, "got")
    assert contents(project.root / "got") == release


@only_minio
@pytest.mark.parametrize(
    ("variables", "to", "cause"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "other-secret"}, BUCKET, "SignatureDoesNotMatch"),
        ({"AWS_ACCESS_KEY_ID": "other-key"}, BUCKET, "InvalidAccessKeyId"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, BUCKET, "no AWS credentials were found"),
        ({"AWS_PROFILE": "absent"}, BUCKET, "profile (absent) could not be found"),
        ({}, "absent", "there is no bucket absent"),
        (None, BUCKET, "Connection refused"),
    ],
)
def test_what_goes_wrong_gets_one_line(project, bucket, monkeypatch, variables, to, cause):
    build(project, FIRST, f"s3://{to}/x")
    if variables is None:
        servers.point_at_s3(f"http://{servers.unused_address()}", monkeypatch)
    for name, value in (variables or {}).items():
        monkeypatch.setenv(name, value)
    for command in (["publish"], ["fetch", f"s3://{to}/x", "got"]):
        run = project.run(*command, "--json", exit=1)
        [error] = run.json["errors"]
        assert re.fullmatch(f"s3://{to}/x: .*{re.escape(cause)}.*", error["message"])
        assert "-secret" not in run.stdout + run.stderr


def refuse(request, status, code):
    request.answer(status, f"<Error><Code>{code}</Code><Message>refused</Message></Error>".encode())
    return "drop request"


@only_minio
def test_publishers_that_race_and_are_killed_leave_no_untrue_list(tmp_path, bucket, server, monkeypatch, one_job):
    servers.point_at_s3(server[1], monkeypatch)
    race, chance, statuses = Race(tmp_path, bucket.url, monkeypatch, S3Client, ["call"]), random.Random(SEED), Counter()
    for _ in range(20):
        bucket.renew(*race.projects)
        statuses.update(publisher.status for publisher in race.play(chance, bucket.files))
    assert statuses.keys() == {"ok", "failed", "killed"}


@only_minio
@pytest.mark.parametrize("held", ["PUT /a", "PUT /SHA256SUMS", "DELETE /c"])
@pytest.mark.parametrize("second", ["finishes", "is killed"])
def test_a_replacer_that_is_overtaken_loses(project, bucket, held, second):
    other = Project(project.root.parent / "other")
    other.root.mkdir()
    build(other, {"a": b"0", "b": b"0", "c": b"0"}, bucket.url)
    publish(other)
    build(project, {"a": b"1", "b": b"1"}, bucket.url)
    release, overtaking = build(other, {"a": b"2", "b": b"2"}, bucket.url), []

    def overtake(_, request):
        line = f"{request.command} /{request.path.rpartition('/')[2]}"
        if line == held and not overtaking:
            overtaking.append("running")
            overtaking.append(rb.publish(other.root / "release.toml", replace=True, jobs=1).status)
        return 400 if overtaking == ["running"] and second == "is killed" and line == "PUT /b" else None

    bucket.proxy.reset(overtake)
    assert "someone else may be publishing" in refusal(project, "publish", "--replace", "-j1")
    if second == "is killed":
        assert (overtaking[1], "SHA256SUMS" in bucket.names()) == ("failed", False)
        assert "holds an unfinished release" in refusal(project, "publish")
        publish(other, "--replace")
    assert bucket.files() == release


@only_minio
@pytest.mark.parametrize("moment", range(1, 12, 2))
def test_two_runs_of_one_replacement_leave_it_whole(project, bucket, moment):
    build(project, {"a": b"0", "b": b"0"}, bucket.url)
    publish(project)
    release, claims = build(project, {"a": b"1", "b": b"1"}, bucket.url), []

    def run_twin(number, request):
        """It runs from start to end, so many requests after the first run's claim."""
        claims.extend([number] * (request.command == "PUT" and request.path.endswith(".new")))
        if claims and number == claims[0] + moment:
            rb.publish(project.root / "release.toml", replace=True)

    bucket.proxy.reset(run_twin)
    project.run("publish", "--replace", "-j1", exit=None)
    assert bucket.files().items() >= release.items()


@only_minio
def test_a_repair_that_is_overtaken_leaves_no_claim(project, bucket):
    other = Project(project.root.parent / "other")
    other.root.mkdir()
    build(project, {"a": b"0"}, bucket.url)
    publish(project)
    bucket.call("put_object", "a", Body=b"x")
    release, claims = build(other, {"a": b"1"}, bucket.url), itertools.count()

    def overtake(_, request):
        if request.command == "PUT" and request.path.endswith(".new") and not next(claims):
            rb.publish(other.root / "release.toml", replace=True)

    bucket.proxy.reset(overtake)
    assert "holds another release" in refusal(project, "publish")
    assert bucket.files() == release


@only_minio
def test_a_first_release_needs_no_right_to_delete(project, bucket, files):
    release = build(project, files, bucket.url)
    bucket.proxy.reset(lambda _, request: request.command == "DELETE" and refuse(request, 403, "AccessDenied"))
    publish(project)
    assert bucket.files() == release


@only_minio
@pytest.mark.parametrize("service", ["a collision", "a directory bucket", "Google"])
def test_other_services_take_an_upload_in_parts(project, bucket, service):
    release, spoiled = build(project, bucket.large, bucket.url), []

    def answer(_, request):
        if service == "a collision" and request.command == "POST" and "uploadId" in request.path:
            spoiled.append(request.path)
            return request.path == spoiled[0] and refuse(request, 409, "ConditionalRequestConflict")
        if service == "a directory bucket" and re.search("prefix=[^&]*(?<!%2F)(&|$)", request.path):
            return refuse(request, 400, "InvalidRequest")
        conditional = "uploadId" in request.path and "If-None-Match" in request.headers
        return service == "Google" and conditional and refuse(request, 400, "NotImplemented")

    bucket.proxy.reset(answer)
    publish(project)
    assert (bucket.files(), bucket.unfinished("large.bin")) == (release, [])


@only_minio
@pytest.mark.parametrize("fault", [503, "drop answer", "cut answer"])
def test_every_request_is_tried_again(project, bucket, fault):
    build(project, FIRST, bucket.url)
    publish(project)
    release, tried, expects = build(project, bucket.large, bucket.url), set(), []

    def once(_, request):
        expects.append(request.headers["Expect"])  # botocore spins for ever on a "100 Continue" that is cut off
        kind = request.command, re.sub("uploadId=[^&]*", "", request.path)
        return None if kind in tried else tried.add(kind) or fault

    bucket.proxy.reset(once)
    publish(project, "--replace")
    assert (bucket.files(), set(expects)) == (release, {None})


def versions(project, bucket, files):
    """Publish version 1, and prepare version 2 without its files. Returns what the bucket must hold in the end."""
    first = build(project, files | {"README.md": b"tpyo"}, bucket.url + "${version}")
    publish(project)
    second = fix_card(project, files, bucket.url + "${version}", files)
    bucket.proxy.reset()
    return {f"{version}/{name}": data for version, one in ((1, first), (2, second)) for name, data in one.items()}


@pytest.mark.parametrize("largest_copy", [1 << 30, 2 << 20], ids=["at once", "in parts"])
def test_a_card_fix_is_copied_inside_the_server_and_so_is_the_next(project, bucket, monkeypatch, largest_copy):
    monkeypatch.setattr(multipart, "LARGEST_COPY", largest_copy)
    files = FIRST | bucket.large | {"a b+c/é%41?.bin": b"x"}
    expected = versions(project, bucket, files)
    result = publish(project, "--from", "1")
    assert (result["copied"], result["proof"], bucket.files()) == (sorted(files), bucket.proof, expected)
    fix_card(project, files, bucket.url + "${version}", files, version="3")
    assert publish(project, "--from", "2")["proof"] == bucket.proof
    assert (bucket.proxy.moved() < 100_000) == (bucket.proof == "checksum")
    project.run("verify", "--strict", f"{bucket.url}3")


@pytest.mark.parametrize("how", ["with a checksum", "with our note", "during the copy"])
def test_an_altered_source_is_not_published(project, bucket, files, how):
    versions(project, bucket, files)
    name = max(files, key=lambda name: len(files[name]))
    data, note = files[name][::-1], bucket.call("head_object", f"1/{name}")["Metadata"]
    fields = {"ChecksumSHA256": in_base64(Checksum.of(data).digest)} if how == "with a checksum" else {"Metadata": note}

    def alter():
        bucket.call("put_object", f"1/{name}", Body=data, **fields)

    if how == "during the copy":
        bucket.proxy.reset(lambda _, request: name in request.headers.get("x-amz-copy-source", "") and alter())
    else:
        alter()
    assert f"{name} was changed or deleted after it was published" in refusal(project, "publish", "--from", "1")
    assert not {f"2/{name}", "2/SHA256SUMS"} & set(bucket.names())


@only_minio
def test_files_are_fetched_where_the_server_will_not_copy(project, bucket):
    expected = versions(project, bucket, FIRST)
    bucket.proxy.reset(
        lambda _, request: "x-amz-copy-source" in request.headers and refuse(request, 403, "AccessDenied")
    )
    publish(project, "--from", "1")
    assert bucket.files() == expected


@only_minio
def test_a_kill_at_any_request_of_a_copy(project, bucket, monkeypatch):
    expected = versions(project, bucket, {"a": b"a", "b": b"b"})
    for last in itertools.count():
        for name in bucket.names():
            if name.startswith("2/"):
                bucket.call("delete_object", name)
        bucket.proxy.reset(lambda n, _, last=last: None if n < last else "drop answer" if n == last else "drop request")
        with monkeypatch.context() as patch:
            patch.setattr(transfer, "RETRIES", 0)
            if project.run("publish", "--from", "1", exit=None).exit_code == 0:
                break
        finished = set(bucket.proxy.uploads())
        bucket.proxy.reset()
        publish(project, "--from", "1")
        assert (bucket.files(), finished.intersection(bucket.proxy.uploads())) == (expected, set())
    assert last > 10


@only_minio
@pytest.mark.parametrize("versioned", [True, False])
def test_a_downloaded_checkpoint_is_the_pinned_one_or_an_error(project, bucket, one_job, versioned):
    name = f"checkpoints-{next(NUMBERS)}"
    bucket.client.create_bucket(Bucket=name)
    if versioned:
        bucket.client.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})

    def put(files):
        for key, data in files.items():
            bucket.client.put_object(Bucket=name, Key=f"42/{key}", Body=data)

    put(FIRST)
    write_spec(project, f"s3://{name}/42/", 'include = ["!config.json"]')
    project.build()
    project.check("--remote")
    put(moved := {"weights.bin": SECOND["weights.bin"], "config.json": b"[]"})
    assert project.check("--remote", exit=3).reasons("base") == ["weights.bin changed at the source"]
    other = clone(project)
    if versioned:
        other.build("--locked")
        assert downloaded(other) == downloaded(project)
    else:
        assert "--update" in refusal(other, "build")

    write_spec(project, f"s3://{name}/42/")
    assert "no longer has config.json as it was pinned" in refusal(project, "build")
    bucket.proxy.reset()
    project.build("--update")
    assert downloaded(project) == FIRST | moved
    assert not [one for one in bucket.proxy.passed if one.method == "GET" and "notes.txt" in one.path]

    write_spec(project, f"s3://{name}/42/weights.bin")
    project.build()
    assert downloaded(project) == {"weights.bin": moved["weights.bin"]}


@only_minio
def test_an_object_that_changes_during_its_download_is_never_mixed(project, bucket, one_job):
    bucket.call("put_object", "w", Body=FIRST["weights.bin"])
    write_spec(project, bucket.url)

    def cut_and_change(_, request):
        if "Range" in request.headers:
            bucket.call("put_object", "w", Body=SECOND["weights.bin"])
        elif request.command == "GET" and "/w" in request.path:
            return "cut answer"
        return None

    bucket.proxy.reset(cut_and_change)
    assert "no longer has w as it was pinned" in refusal(project, "build")
    assert downloaded(project) == {}

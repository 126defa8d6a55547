import hashlib
import json
import os
import random
import shlex
import tarfile

import pytest

from releasebuild.testing import Project
from support.packing import tool, write_odd_files
from support.seed import SEED
from support.toys import contents


def spec(project, output="dist/out.tar", options="", inputs="src/*"):
    project.spec(f'[steps.pack]\nuses = "tar-pack"\ninputs = "{inputs}"\noutput = {json.dumps(output)}\n{options}\n')


def members(project):
    with tarfile.open(project.root / "dist/out.tar") as tar:
        return tar.getmembers()


def printed(run):
    pairs = (note.split(":", 1) for note in run.json["steps"]["pack"]["notes"])
    return {label: text.strip() for label, text in pairs}


@pytest.mark.slow
@pytest.mark.parametrize(
    "suffix", [".tar", ".tar.gz", ".TGZ", pytest.param(".tar.zst", marks=pytest.mark.needs("zstd"))]
)
def test_gnu_tar_unpacks_odd_names_and_the_manifest_lists_them(project, suffix):
    written = write_odd_files(project, "src")
    spec(project, f"out{suffix}", 'prefix = "top/"')
    project.build()
    tool("tar", "-xf", f"out{suffix}", cwd=project.root)
    unpacked = contents(project, "top")
    assert json.loads(unpacked.pop("manifest.json"))["files"] == [
        {"path": name, "size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
        for name, content in sorted(written.items())
    ]
    assert unpacked == written


def test_members_say_nothing_about_the_machine(project):
    project.write("src/run.sh", "true").chmod(0o700)
    project.write("src/a/private", "1").chmod(0o600)
    (project.root / "src/link").symlink_to("a/private")
    spec(project)
    project.build()
    found = members(project)
    assert [(info.name, info.mode) for info in found] == [
        ("manifest.json", 0o644),
        ("a/private", 0o644),
        ("link", 0o644),
        ("run.sh", 0o755),
    ]
    assert {(info.type, info.uid, info.gid, info.uname, info.mtime) for info in found} == {(b"0", 0, 0, "", 946684800)}


@pytest.mark.slow
@pytest.mark.parametrize("output", ["out.tar.gz", "out.tar.zst"])
def test_same_bytes_anywhere_with_any_number_of_jobs(tmp_path, output):
    data = random.Random(SEED).randbytes(2_500_000) + b"text " * 200_000
    results = []
    for jobs in (1, 3):
        project = Project(tmp_path / str(jobs))
        os.utime(project.write("src/data", data), (jobs, jobs))
        spec(project, output)
        project.build("-j", str(jobs))
        results.append((project.read(output), project.read("release.lock")))
    assert results[0] == results[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "mtime",
    ["86400", '"86400"', "1970-01-02", "1970-01-02T00:00:00", '"1970-01-02T00:00:00Z"', "1970-01-02T01:00:00+01:00"],
)
def test_mtime_spellings(project, mtime):
    project.write("src/a", "1")
    spec(project, options=f"mtime = {mtime}\nmanifest = false")
    project.build()
    assert [(info.name, info.mtime) for info in members(project)] == [("a", 86400)]


def test_level_is_used(project):
    project.write("src/a", "a" * 100_000)
    spec(project, "out.tgz", "level = 0")
    project.build()
    assert len(project.read("out.tgz")) > 100_000


def test_the_printed_lines_work_for_an_awkward_name(project):
    project.write("src/a", "1")
    name = "-it's `echo a` b.tar"
    spec(project, f"dist/{name}", """copy_hint = 'cp "{path}" {file} && cmp {relpath} {file}'""")
    lines = printed(project.build())
    assert lines["sha256"] == hashlib.sha256(project.read(f"dist/{name}")).hexdigest()
    tool("sh", "-c", lines["copy"], cwd=project.root)
    assert lines["sha256"] in lines["verify"]
    project.run(*shlex.split(lines["verify"])[1:])


def test_the_default_hint_is_printed_but_not_recorded(project):
    project.write("src/a", "1")
    spec(project)
    assert shlex.split(printed(project.build())["copy"]) == [
        "scp",
        f"{os.uname().nodename}:{project.root}/dist/out.tar",
        ".",
    ]
    assert str(project.root).encode() not in project.read("release.lock")


@pytest.mark.parametrize(
    ("output", "options", "cause"),
    [
        ("out.zip", "", "output must end in one of .tar, .tar.gz"),
        ("out.tar", "level = 3", "level has no effect"),
        ("out.tgz", "level = 10", "from 0 to 9 for gzip"),
        ("out.tar.zst", "level = 0", "from 1 to 19 for zstd"),
        ("out.tar", 'prefix = "../up"', "prefix must be a folder inside"),
        ("out.tar", 'mtime = "yesterday"', "mtime is not a time"),
        ("out.tar", "mtime = -1", "between the years"),
        ("out.tar", 'copy_hint = "scp {paht} ."', "unknown field {paht}"),
    ],
)
def test_bad_options_stop_before_anything_runs(project, output, options, cause):
    spec(project, output, options)
    assert cause in project.build(exit=2).errors[0]


def test_an_input_cannot_take_the_manifests_name(project):
    project.write("src/manifest.json", "{}")
    spec(project)
    assert "manifest = false" in project.build(exit=1).stderr
    spec(project, options="manifest = false")
    project.build()


def test_small_and_large_files_keep_their_order_over_many_chunks(project):
    rng = random.Random(0)
    files = {f"data/{at:02}": rng.randbytes(rng.choice([0, 700, 2**20, 2**20 + 1])) for at in range(24)}
    for name, content in files.items():
        project.write(name, content)
    project.spec('[steps.pack]\nuses = "tar-pack"\ninputs = "data"\nmanifest = false\noutput = "all.tar"')
    project.build("-j", "6")
    with tarfile.open(project.root / "all.tar") as tar:
        assert [(info.name, tar.extractfile(info).read()) for info in tar] == list(files.items())

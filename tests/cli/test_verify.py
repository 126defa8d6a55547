import gzip
import hashlib
import io
import json
import os
import random
import tarfile
from pathlib import Path

import pytest

from support.fuzz import mutations
from support.packing import tool, write_odd_files
from support.seed import SEED

SUMS = Path(__file__).parent.parent / "data/sums"
CASES = json.loads((SUMS / "expected.json").read_text())


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def verify(project, *args, exit=0):
    return project.run("verify", "--json", *args, exit=exit)


def findings(run):
    return {key: run.json[key] for key in ("verified", "changed", "missing", "extra") if run.json[key]}


@pytest.fixture
def download(project):
    """A folder `d` with the files `a` and `sub/b`, and their checksums."""
    for name in ("a", "sub/b"):
        project.write(f"d/{name}", name)
    project.write("d/SHA256SUMS", tool("sha256sum", "a", "sub/b", cwd=project.root / "d"))
    return project.root / "d"


def archive(*members, listed=None):
    """A tar made by another writer. A member is a name and its bytes, or a name and a link's target."""
    files = [{"path": name, "size": len(data), "sha256": sha256(data)} for name, data in listed or members]
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        for name, data in [("manifest.json", json.dumps({"files": files}).encode()), *members]:
            info = tarfile.TarInfo(name)
            if isinstance(data, str):
                info.type, info.linkname, data = tarfile.SYMTYPE, data, b""
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("target", ["", "SHA256SUMS"])
def test_stored_cases(project, case, target):
    passes = CASES[case]["verdict"] == ["ok"]
    run = verify(project, "--strict", str(SUMS / case / target), exit=0 if passes else 1)
    if passes:
        assert findings(run) == {"verified": 2}
    else:
        assert any(word in run.stderr for word in CASES[case]["words"])


def test_all_differences_are_listed_and_nothing_is_written(project, download):
    (download / "a").write_text("changed")
    (download / "sub/b").rename(download / "sub/c")
    before = project.files()
    assert findings(verify(project, "d", exit=1)) == {"changed": ["a"], "missing": ["sub/b"], "extra": ["sub/c"]}
    assert project.files() == before


def test_extra_files_fail_only_when_strict(project, download):
    for name in ("stray", ".DS_Store", "SHA256SUMS.sig"):
        (download / name).write_text("x")
    (download / "broken").symlink_to("nowhere")
    assert project.run("verify", "d").stdout.splitlines() == [
        "broken: extra: d/SHA256SUMS does not list it",
        "stray: extra: d/SHA256SUMS does not list it",
        "ok: 2 verified, 2 extra",
    ]
    assert findings(verify(project, "d", "--strict", exit=1))["extra"] == ["broken", "stray"]


def test_ignore_missing_needs_something_to_verify(project, download):
    (download / "a").unlink()
    assert findings(verify(project, "d", "--ignore-missing")) == {"verified": 1, "missing": ["a"]}
    (download / "sub/b").unlink()
    assert "nothing is verified" in verify(project, "d", "--ignore-missing", exit=1).errors[0]


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: os.symlink("nowhere", path)])
def test_something_else_in_a_files_place_fails_without_blocking(project, download, make):
    (download / "a").unlink()
    make(download / "a")
    run = verify(project, "d", exit=1)
    assert run.json["changed"] + run.json["missing"] == ["a"]
    assert run.json["verified"] == 1


def test_a_release_that_is_built_in_place_has_no_extra_files(project):
    count = len(write_odd_files(project, "."))
    project.spec('[steps.sums]\nuses = "sha256sums"\ninputs = "."\noutput = "SHA256SUMS"')
    project.build()
    assert findings(verify(project, ".", "--strict")) == {"verified": count}


def test_blanks_that_an_editor_left_at_line_ends_are_not_part_of_the_names(project, download):
    project.write("d/SHA256SUMS", project.read("d/SHA256SUMS").replace(b"\n", b" \t\n"))
    assert findings(verify(project, "d", "--strict")) == {"verified": 2}


def test_sha256_pins_the_list(project, download):
    verify(project, "d", "--sha256", sha256(project.read("d/SHA256SUMS")).upper())
    assert "d/SHA256SUMS: has the SHA-256" in verify(project, "d", "--sha256", "0" * 64, exit=1).errors[0]
    assert "64 hex digits" in project.run("verify", "d", "--sha256", "abc", exit=2).stderr


@pytest.mark.parametrize(
    ("path", "content", "cause"),
    [
        ("absent", None, "absent: No such file"),
        (".", None, "has no SHA256SUMS"),
        ("SHA256SUMS", "", "SHA256SUMS: lists no files"),
        ("weights.bin", b"\0\1\2", "weights.bin: line 1: is not a checksum entry"),
        ("a.tar.gz", "<html>Not found</html>", "a.tar.gz: is an HTML"),
        ("a.tar", bytes(1024), "a.tar: does not start with a manifest.json"),
    ],
)
def test_what_cannot_be_verified_fails(project, path, content, cause):
    if content is not None:
        project.write(path, content)
    assert cause in verify(project, path, exit=1).errors[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "output", ["out.tar", "out.tar.gz", pytest.param("out.tar.zst", marks=pytest.mark.needs("zstd"))]
)
def test_a_packed_archive_passes_whole_and_unpacked(project, output):
    count = len(write_odd_files(project, "src")) + 1
    project.write("src/large", random.Random(SEED).randbytes(2_400_000))
    project.spec(f'[steps.pack]\nuses = "tar-pack"\ninputs = "src"\nprefix = "top"\noutput = "{output}"')
    project.build()
    assert findings(verify(project, output, "--strict", "--sha256", sha256(project.read(output)))) == {
        "verified": count
    }
    tool("tar", "-xf", output, cwd=project.root)
    assert findings(verify(project, "top", "--strict")) == {"verified": count}


def test_an_archive_without_a_manifest_needs_its_digest(project):
    project.write("a", "1")
    tool("tar", "-czf", "a.tgz", "a", cwd=project.root)
    assert "--sha256" in verify(project, "a.tgz", exit=1).stderr
    assert findings(verify(project, "a.tgz", "--sha256", sha256(project.read("a.tgz")))) == {"verified": 1}
    assert findings(verify(project, "a.tgz", "--sha256", "0" * 64, exit=1)) == {}


A, B = ("a", b"1"), ("b", b"2")
PACKED = gzip.compress(archive(A), mtime=0)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (archive(("a", b"2"), listed=[A]), "a: changed"),
        (archive(("a", "target"), listed=[A]), "a: changed"),
        (archive(A, listed=[A, B]), "b: missing"),
        (archive(A, B, listed=[A]), "holds b, which its manifest does not list"),
        (archive(A, ("./a", b"2"), listed=[A]), "holds a twice"),
        (archive(A, ("../b", b"2"), listed=[A]), "climbs outside"),
        (archive(A) + archive(B), "data after the end"),
        (archive(A)[:2048], "is truncated"),
        (PACKED[:-4], "is truncated"),
        (PACKED[:-8] + bytes([PACKED[-8] ^ 1]) + PACKED[-7:], "CRC mismatch"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_fails_with_its_cause(project, data, cause):
    project.write("download", data)
    [error] = verify(project, "download", exit=1).errors
    assert cause in error


def test_a_damaged_archive_passes_only_with_its_content_intact(project):
    for data in mutations(PACKED, 40):
        project.write("a.tgz", data)
        run = verify(project, "a.tgz", exit=None)
        assert "Traceback" not in run.stderr
        assert run.exit_code == 1 or gzip.decompress(data) == archive(A)


def test_an_unpacked_archive_is_held_to_its_manifest_though_it_has_a_shorter_list(project):
    members = {"a": b"a", "b": b"b", "SHA256SUMS": f"{sha256(b'a')}  a\n".encode()}
    files = [{"path": name, "size": len(data), "sha256": sha256(data)} for name, data in members.items()]
    for name, data in {**members, "manifest.json": json.dumps({"files": files})}.items():
        project.write(f"top/{name}", data)
    verify(project, "top", "--strict")
    pin = ["--sha256", sha256(members["SHA256SUMS"])]
    assert verify(project, "top", "--strict", *pin, exit=1).json["extra"] == ["b", "manifest.json"]
    project.write("top/b", "damaged")
    for flags in ([], pin):
        assert verify(project, "top", *flags, exit=1).json["changed"] == ["b"]

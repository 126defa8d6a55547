"""What release-check finds inside archives, compressed files, Parquet, GGUF and ONNX."""

import bz2
import gzip
import json
import lzma
import random
import string
import subprocess
import tracemalloc
import zipfile

import pyarrow as pa
import pytest
import zstandard

from support.containers import onnx_model, zipped
from support.gguf_files import write_gguf
from support.seed import SEED
from support.tables import CARD, configs, parquet, tar

TOKEN = "hf_" + string.ascii_letters[:34]
TEXT = f'{{}}\n{{"text": "login {TOKEN}"}}\n'.encode()
NOISE = random.Random(0).randbytes(3000)
ARCHIVE = zipped({"a.bin": NOISE, "b.bin": NOISE[::-1]})

pytestmark = pytest.mark.usefixtures("one_job")


def check(project, files, options="", *, exit):
    for name, content in ({"README.md": CARD.format("")} | files).items():
        project.write(f"dist/{name}", content)
    project.spec(f'[steps.gate]\nuses = "release-check"\ninputs = "dist"\n{options}')
    return project.build(exit=exit)


def notes(run):
    return run.json["steps"]["gate"]["notes"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content", "place"),
    [
        ("a.jsonl.gz", gzip.compress(TEXT), "on line 2"),
        ("a.jsonl.zst", zstandard.compress(b"{}\n" * 700_000 + TEXT), "on line 700002"),
        ("a.txt.xz", lzma.compress(TEXT.decode().encode("utf-16")), "on line 2"),
        ("a.bz2", bz2.compress(TEXT), "on line 2"),
        ("a.tar", tar({"0.jpg": NOISE, "0.json": TEXT}), "in 0.json on line 2"),
        ("a.tar.gz", gzip.compress(tar({"log": b"\n" * 2_000_000 + TEXT, "z": b"z"})), "in log on line 2000002"),
        ("a.zip", zipped({"x/a.txt": TEXT}, zipfile.ZIP_DEFLATED), "in x/a.txt on line 2"),
        ("a.zip", zipped({"a.txt": TEXT}, zipfile.ZIP_BZIP2), "in a.txt on line 2"),
        ("a.keras", zipped({"a.txt": TEXT}, zipfile.ZIP_LZMA), "in a.txt on line 2"),
        ("a.tar", tar({"b.zip": zipped({"c.gz": gzip.compress(TEXT)})}), "in c.gz in b.zip on line 2"),
        ("a.nemo", gzip.compress(tar({"b.yaml": TEXT})), "in b.yaml on line 2"),
        ("a.parquet", parquet({"n": [1, 2, 3], "text": ["a", None, TOKEN]}), "in row 3 of column text"),
        ("a.parquet", parquet({"m": [[], [{"say": "a"}, {"say": TOKEN}]]}), "in row 2 of column m[].say"),
        ("a.parquet", parquet({"c": pa.array([TOKEN], pa.large_string()).dictionary_encode()}), "in row 1 of column c"),
        ("a.parquet", parquet({"t": ["a"] * 70_000 + [TOKEN]}, row_group_size=9000), "in row 70001 of column t"),
        ("a.zip", zipped({"b.parquet": parquet({"t": [TOKEN]})}), "in b.parquet in row 1 of column t"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_token_is_found_inside(project, name, content, place):
    assert check(project, {name: content}, exit=1).errors == [
        f"dist/{name}: holds a Hugging Face access token {place} [credential]"
    ]


def test_a_shard_is_searched_beyond_the_sample_that_does_not_load(project):
    members = {f"{n}.json": json.dumps({"n": "a" if n == 6 else n}).encode() for n in range(8)} | {"9.txt": TEXT}
    run = check(project, {"README.md": configs(train="*.tar.gz"), "0.tar.gz": gzip.compress(tar(members))}, exit=1)
    assert [error.rpartition(" ")[2] for error in run.errors] == ["[credential]", "[unloadable-samples]"]


def test_no_message_and_no_lock_holds_a_secret(project):
    files = {
        "README.md": CARD.format(f"configs: [{{config_name: a, data_files: [a.tar, {TOKEN}]}}]\n"),
        "a.tar": tar({f"._{TOKEN}": b"x", f"{TOKEN}.cls": b"cat"}),
    }
    run = check(project, files, exit=1)
    assert "[secret]" in run.stdout
    run = [run, check(project, files, 'ignore = ["credential", "data-files", "unloadable-samples"]', exit=0)]
    assert TOKEN[3:] not in "".join(each.stdout + each.stderr for each in run) + project.read("release.lock").decode()


@pytest.mark.slow
def test_memory_does_not_follow_the_inflated_size(project):
    text = b"0123456789" * 3_000_000
    files = {"a.zip": zipped({"a": text}, zipfile.ZIP_DEFLATED), "b.gz": gzip.compress(tar({"b": text}), 1)}
    check(project, {}, exit=0)
    tracemalloc.start()
    try:
        check(project, files, exit=0)
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


def test_what_cannot_be_searched_is_a_note(project, monkeypatch):
    monkeypatch.setattr("releasebuild.checks.release.reading.containers.find_spec", lambda name: None)
    encrypted = bytearray(zipped({"a": "x"}))
    encrypted[encrypted.index(b"PK\x01\x02") + 8] |= 1
    deep = gzip.compress(gzip.compress(gzip.compress(gzip.compress(gzip.compress(TEXT)))))
    tables = {f"{name}.parquet": parquet({"t": [name, TOKEN]}) for name in "ab"}
    found = notes(check(project, tables | {"x/c.keras": bytes(encrypted), "x/d.gz": deep}, exit=0))
    assert [note.partition(": not searched for secrets: ")[::2] for note in found] == [
        (
            "dist/a.parquet, dist/b.parquet",
            "its strings, as pyarrow is not installed. Install it, and build with -B [unchecked]",
        ),
        ("dist/x/c.keras", "members that are encrypted, or compressed in a rare way [unchecked]"),
        ("dist/x/d.gz", "containers in it that are over 2 GiB, or nested too deeply [unchecked]"),
    ]


def test_a_damaged_container_inside_another_is_no_finding(project):
    assert (
        check(project, {"a.zip": zipped({"cut.gz": gzip.compress(NOISE)[:99], "b.zip": ARCHIVE[:99]})}, exit=0).warnings
        == []
    )


def test_a_changed_byte_fails_a_zip_and_never_gives_a_traceback(project):
    rng, files, in_data = random.Random(SEED), {}, set()
    for number in range(60):
        data = bytearray(zipped({"a.bin": NOISE[:200]}, rng.choice([0, 8, 12, 14])))
        data[at := rng.randrange(4, len(data))] ^= 1 << rng.randrange(8)
        files[f"{number}.zip"] = bytes(data)
        in_data |= {f"dist/{number}.zip"} if 100 < at < 200 else set()
    for number in range(40):
        data = bytearray(parquet({"t": ["a", "b"], "n": [[1], [2]]}))
        data[rng.randrange(4, len(data))] ^= 1 << rng.randrange(8)
        files[f"{number}.parquet"] = bytes(data)
    errors = check(project, files, 'ignore = ["mistaken-for-data", "equal-shards"]', exit=1).errors
    assert [error for error in errors if not error.endswith(("[truncated]", "[missing-shard]"))] == []
    assert in_data <= {error.partition(":")[0] for error in errors}


def test_a_wrong_crc_names_its_member(project):
    [error] = check(project, {"a.zip": ARCHIVE.replace(NOISE[-9:], bytes(9))}, exit=1).errors
    assert error == "dist/a.zip: has a damaged member a.bin: its CRC is wrong [truncated]"


@pytest.mark.parametrize("pack", [zipped, tar])
def test_junk_is_a_warning_from_its_ruleset_on(project, pack):
    members = {"a/b.bin": b"x", "a/._b.bin": b"x", "a/.DS_Store": b"x", "a/Thumbs.db": b"x", "a/b._c": b"x"}
    run = check(project, {"archive": pack(members)}, exit=0)
    assert run.warnings == []
    project.write("release.toml", b'ruleset = "0.3"\n' + project.read("release.toml"))
    assert project.build().warnings == ["dist/archive: holds system junk: a/._b.bin and 2 more [junk-members]"]


def cut(data, names):
    size = -(-len(data) // len(names))
    return {name: data[number * size : (number + 1) * size] for number, name in enumerate(names)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "prefix", "marks"),
    [
        (ARCHIVE, "a.zip.", "001 002 003 004"),
        (gzip.compress(tar({"a": NOISE})), "a.tar.gz.", "aa ab ac ad"),
        (tar({"a": NOISE * 9}), "a.tar.part", "00 01 02 03"),
        (zstandard.compress(NOISE), "a.jsonl.zst.part-", "1 2 3 4"),
    ],
    ids=["zip", "tar.gz", "tar", "zst"],
)
@pytest.mark.parametrize("missing", [None, 0, 2, 3])
def test_pieces_are_read_as_one_archive(project, data, prefix, marks, missing):
    names = [prefix + mark for mark in marks.split()]
    files = {name: piece for name, piece in cut(data, names).items() if names.index(name) != missing}
    run = check(project, files, 'ignore = "invalid-json"', exit=int(missing is not None))
    assert run.warnings == []
    if missing == 2:
        assert run.errors == [f"dist/{names[2]} is missing from the numbered pieces [missing-shard]"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [
        "a.tgz.aaa a.tgz.aab a.tgz.aac",
        "A.TAR.GZ.001 A.TAR.GZ.002 A.TAR.GZ.003",
        "a.tar.gzaa a.tar.gzab a.tar.gzac",
        "a.tar.gz00 a.tar.gz01 a.tar.gz02",
        "a.tgz.chunk0 a.tgz.chunk1 a.tgz.chunk2",
        "a.tar.gz.part1of3 a.tar.gz.part2of3 a.tar.gz.part3of3",
        "a.part1.tar.gz a.part2.tar.gz a.part3.tar.gz",
        "images_part_aa images_part_ab images_part_ac",
    ],
)
def test_pieces_are_known_by_any_name_that_split_gives_them(project, names):
    first, second, third = names.split()
    files = cut(gzip.compress(tar({"a": random.Random(0).randbytes(3000)})), [first, second, third])
    assert check(project, files, exit=0).warnings == []
    (project.root / "dist" / second).unlink()
    assert project.build(exit=1).errors == [f"dist/{second} is missing from the numbered pieces [missing-shard]"]


@pytest.mark.parametrize(("suffix", "whole"), [("zip", ARCHIVE), ("tgz", gzip.compress(tar({"a": b"x"})))], ids="ab")
def test_a_damaged_archive_is_no_piece_of_the_whole_one_before_it(project, suffix, whole):
    [error] = check(project, {f"a.part1.{suffix}": whole, f"a.part2.{suffix}": bytes(500)}, exit=1).errors
    assert f"but dist/a.part2.{suffix} is damaged" in error


def test_a_piece_of_json_lines_may_end_inside_a_row(project):
    assert check(project, {"a.jsonl.part_aa": '{"a": 1}\n{"a"', "a.jsonl.part_ab": ": 2}\n"}, exit=0).warnings == []


def test_a_token_is_found_across_two_pieces(project):
    data = gzip.compress(tar({"a.txt": TEXT}))
    [error] = check(project, cut(data, ["a.tgz.00", "a.tgz.01"]), exit=1).errors
    assert error.startswith("dist/a.tgz.00: holds a Hugging Face access token in a.txt")


def test_whole_archives_with_numbers_are_no_pieces(project):
    packed = gzip.compress(tar({"a": b"x"}))
    files = {"a.zip": ARCHIVE, "a.zip.1": ARCHIVE, "a.zip.2": ARCHIVE, "b.tar.gz": packed, "c.tgz.2024": packed}
    files |= {"b.tar.gz.asc": "a signature", "d.tar.zst": zstandard.compress(tar({"a": b"x"})), "e.gzip": packed}
    files |= {"f.part1.zip": ARCHIVE, "f.part2.zip": ARCHIVE, "f.part4.zip": ARCHIVE}
    assert check(project, files, exit=0).warnings == []


@pytest.mark.needs("zip")
@pytest.mark.parametrize("missing", [None, "a.z01", "a.z02", "a.zip"])
def test_a_zip_in_volumes(project, missing):
    project.write("big", random.Random(0).randbytes(150_000))
    project.write("dist/README.md", "")
    subprocess.run(["zip", "-q", "-s", "64k", "dist/a.zip", "big"], cwd=project.root, check=True)
    if missing:
        (project.root / "dist" / missing).unlink()
    run = check(project, {}, exit=int(bool(missing)))
    expected = [f"dist/{missing} is missing from the numbered volumes [missing-shard]"] if missing else []
    assert run.errors + run.warnings == expected


def test_an_onnx_file_of_zeros_fails(project):
    [error] = check(project, {"a.onnx": bytes(5000)}, exit=1).errors
    assert error.startswith("dist/a.onnx: ")
    assert error.endswith("[truncated]")


def test_a_cut_gguf_or_onnx_file_fails(project):
    write_gguf(path := project.root / "whole.gguf")
    whole = {"a.gguf": path.read_bytes(), "a.onnx": onnx_model("w/a.data", 4), "w/a.data": bytes(16)}
    assert check(project, whole, exit=0).warnings == []
    broken = {name: whole[name][: len(whole[name]) * 3 // 4] for name in ("a.gguf", "w/a.data")}
    errors = check(project, broken | {"b.onnx": whole["a.onnx"][:-9], "c.onnx": "<html>"}, exit=1).errors
    assert sorted(error.partition(":")[0] for error in errors) == [
        "dist/a.gguf",
        "dist/b.onnx",
        "dist/c.onnx",
        "dist/w/a.data",
    ]

import contextlib
import random

import pytest

from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings import checksums
from support.fuzz import mutations
from support.packing import ODD_NAMES, tool, write_odd_files
from support.seed import SEED

A, B = "ab" * 32, "cd" * 32
CLEAN = f"{A}  data.bin\n{B}  notes/read me.txt\n"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.rstrip().encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("  ", " ").encode(),
        CLEAN.replace("  ", "\t").encode(),
        CLEAN.replace("  ", " *.\\").replace("/", "\\").encode(),
        b"".join(line.encode("utf-8-sig") for line in CLEAN.splitlines(keepends=True)),
        (CLEAN + " \n  # again\n" + CLEAN).encode(),
        f"SHA2-256(data.bin)= {A}\nsha256 (notes/read me.txt) = {B.upper()} \n".encode(),
    ],
)
def test_dialects_give_the_clean_result(data):
    assert checksums.parse(data) == {"data.bin": A, "notes/read me.txt": B}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "lists no files"),
        ("# nothing\n\n", "lists no files"),
        (f"{CLEAN}{A[:20]}", "line 3: is not a checksum entry"),
        (f"{A}  /etc/passwd", "absolute"),
        (f"{A}  a/../../b", "outside"),
        (f"{A}  ..\\b", "outside"),
        (f"{A}  ./", "not a file name"),
        (f"{A}  a\0b", "not a file name"),
        (f"{A[:32]}  a", "32 hex digits"),
        (f"SHA3-256 (a) = {A}", "SHA3-256, not SHA-256"),
        (f"{A}  a\n{B}  ./a", "line 2: a is listed twice"),
        (f"\\{A}  a\\qb", "not an escape"),
        ("<!DOCTYPE html><title>404</title>", "error page"),
    ],
)
def test_refusals_name_the_cause(text, cause):
    with pytest.raises(FormatError, match=cause):
        checksums.parse(text.encode())


def test_a_huge_file_is_refused_unread(tmp_path):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(checksums.MAX_SIZE + 1)
    with pytest.raises(FormatError, match="limit of 1 GiB"):
        checksums.load(str(tmp_path / "huge"))


@pytest.mark.parametrize("style", ["--text", "--binary", "--tag"])
def test_reads_odd_names_as_sha256sum_writes_them(project, style):
    write_odd_files(project, ".")
    listing = tool("sha256sum", style, *(f"./{name}" for name in ODD_NAMES), cwd=project.root)
    assert list(checksums.parse(listing)) == ODD_NAMES


def test_random_names_survive_a_round_trip():
    rng = random.Random(SEED)
    for _ in range(300):
        names = ("".join(rng.choices("an r\\\n\r\t*#()=-é\u2028\udcff", k=rng.randint(1, 6))) for _ in range(4))
        digests = {name: rng.randbytes(32).hex() for name in names}
        assert checksums.parse(checksums.render(digests)) == digests


def test_damaged_lists_are_read_or_refused():
    for data in mutations(checksums.render(dict.fromkeys(ODD_NAMES[:9], A)), 1000):
        with contextlib.suppress(FormatError):
            assert all(len(digest) == 64 for digest in checksums.parse(data).values())

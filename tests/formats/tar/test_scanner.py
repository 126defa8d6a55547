import contextlib
import hashlib
import io
import random
import tarfile
import tracemalloc

import pytest

from releasebuild.formats.errors import FormatError
from releasebuild.formats.tar.scanner import Scanner
from releasebuild.formats.tar.summary import summarise
from support.seed import SEED
from support.shards import CASES, COMPRESS, case_path, edit_header, make_tar, random_members

TWO_FILES = make_tar([("a.txt", b"first"), ("b.txt", b"second")])
READABLE = [name for name, case in CASES.items() if "members" in case]


class Pipe(io.BytesIO):
    def seekable(self):
        return False


class Counting(io.BytesIO):
    count = 0

    def read(self, size):
        data = super().read(size)
        self.count += len(data)
        return data


def contents(data, kind=io.BytesIO):
    scanner = Scanner(kind(data))
    return [(member.name, b"".join(scanner.chunks(member))) for member in scanner if member.kind == "file"]


def ending(data):
    scanner = Scanner(io.BytesIO(data))
    list(scanner)
    return scanner.ending


@pytest.mark.parametrize("name", READABLE)
def test_stored_case_has_its_members_and_samples(name):
    case, data = CASES[name], case_path(name).read_bytes()
    files = [member for member in Scanner(io.BytesIO(data)) if member.kind.endswith("file")]
    assert [(file.name, file.size) for file in files] == [(want["name"], want["size"]) for want in case["members"]]
    if name != "gnu_sparse":
        digests = [hashlib.sha256(content).hexdigest() for _, content in contents(data)]
        assert digests == [want["sha256"] for want in case["members"]]
    if "samples" in case:
        assert summarise(Scanner(io.BytesIO(data))).samples == case["samples"]


@pytest.mark.parametrize("dialect", ["gnu", "pax"])
@pytest.mark.parametrize("codec", [None, *COMPRESS])
def test_reads_what_tarfile_writes(dialect, codec):
    members = random_members(random.Random(SEED), 40)
    data = make_tar(members, dialect)
    data = COMPRESS[codec](data) if codec else data
    assert contents(data) == contents(data, Pipe) == members


def test_ustar_prefix_is_part_of_the_name():
    name = "folder/" * 20 + "a.txt"
    assert contents(make_tar([(name, b"x")], "ustar")) == [(name, b"x")]


def test_gnu_times_are_not_a_prefix():
    assert contents(edit_header(TWO_FILES, 0, 345, b"14524770400\0"))[0][0] == "a.txt"


@pytest.mark.parametrize("name", ["BZh91AY&SY.txt", "P*M\x18.txt"])
def test_a_name_that_looks_like_a_codec_is_not_one(name):
    assert contents(make_tar([(name, b"x")])) == [(name, b"x")]


def test_a_global_pax_header_is_not_a_member():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", pax_headers={"comment": "0123abc"}) as tar:
        tar.addfile(tarfile.TarInfo("a.txt"))
    assert [(member.name, member.offset) for member in Scanner(io.BytesIO(buffer.getvalue()))] == [("a.txt", 1024)]


def test_a_signed_checksum_is_accepted():
    data = bytearray(make_tar([("é.txt", b"x")]))
    data[148:156] = b"%06o\0 " % (int(data[148:154], 8) - 2 * 256)
    assert contents(bytes(data)) == [("é.txt", b"x")]


def test_a_plain_shard_costs_only_its_headers():
    file = Counting(make_tar([(f"{number}.bin", bytes(1 << 20)) for number in range(5)]))
    assert len(list(Scanner(file))) == 5
    assert file.count < 50_000


@pytest.mark.parametrize("codec", [None, "gzip"])
def test_a_large_member_streams_in_flat_memory(codec):
    data = make_tar([("large.bin", bytes(32 << 20))])
    done = []
    file = io.BytesIO(COMPRESS[codec](data) if codec else data)
    scanner = Scanner(file, done.append)
    tracemalloc.start()
    size = sum(len(chunk) for member in scanner for chunk in scanner.chunks(member))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size == 32 << 20
    assert peak < 12 << 20
    assert sum(done) == len(file.getvalue())


@pytest.mark.parametrize("dialect", ["gnu", "pax"])
@pytest.mark.parametrize("kind", [io.BytesIO, Pipe])
def test_no_truncation_passes_for_whole(dialect, kind):
    data = make_tar([("a.txt", b"x" * 600), ("n" * 120 + ".txt", b"y" * 512)], dialect)
    end = ending(data).offset
    for length in sorted({*range(0, end + 1024, 64), *range(1, end + 1024, 64)}):
        scanner = Scanner(kind(data[:length]))
        if length == 1536 or length >= end:
            list(scanner)
            assert not scanner.ending.marked
        else:
            with pytest.raises(FormatError, match=r"truncated|cut short|empty"):
                list(scanner)


def test_a_zeroed_header_is_not_the_end():
    with pytest.raises(FormatError, match=r"offset 1024, after member a\.txt: it is all zeros"):
        contents(TWO_FILES[:1024] + bytes(512) + TWO_FILES[1536:])


def test_a_download_into_a_preallocated_file_is_noticed():
    data = make_tar([(f"{number}.bin", b"x" * 3000) for number in range(20)])
    assert "only zeros" in ending(data[:20_000].ljust(len(data), b"\0")).sign_of_truncation()


def test_a_large_blocking_factor_is_not_suspicious():
    assert ending(TWO_FILES.ljust(1 << 20, b"\0")).sign_of_truncation() is None


@pytest.mark.parametrize("size", [b"-0000000001\0", b"0000000_001\0", b"00000000009\0", b"\xff" * 12])
def test_a_malformed_size_is_refused(size):
    with pytest.raises(FormatError, match="offset 1024"):
        contents(edit_header(TWO_FILES, 1024, 124, size))


def test_an_absurd_size_is_truncation():
    with pytest.raises(FormatError, match=r"truncated.*b\.txt"):
        ending(edit_header(TWO_FILES, 1024, 124, b"\x80" + b"\xff" * 11))


@pytest.mark.parametrize(("dialect", "limit"), [("gnu", "64 KiB"), ("pax", "1024 KiB")])
def test_an_oversized_record_is_refused_unread(dialect, limit):
    data = edit_header(make_tar([("n" * 200, b"")], dialect), 0, 124, b"77777777777\0")
    with pytest.raises(FormatError, match=f"the limit is {limit}"):
        contents(data)


def test_an_endless_chain_of_records_is_refused():
    data = make_tar([("n" * 200, b"")])
    with pytest.raises(FormatError, match="limit of 16 extended headers"):
        contents(data[:1024] * 20 + data)


def test_compressed_data_that_is_no_archive_says_so():
    with pytest.raises(FormatError, match="gzip data, but not a tar archive"):
        contents(COMPRESS["gzip"](b"text " * 500))


def mutated(rng, data):
    at = rng.randrange(len(data))
    match rng.randrange(4):
        case 0:
            return data[:at] + rng.randbytes(1) + data[at + 1 :]
        case 1:
            return data[:at] + data[at + rng.choice([1, 512, 1024]) :]
        case 2:
            return data[:at] + data[rng.randrange(len(data)) :]
    start, field = rng.choice(
        [
            (156, bytes([rng.choice(b"0125LKxgSV\0")])),
            (124, b"%011o\0" % rng.choice([0, 1, 513, 1 << 20, (1 << 33) - 1])),
            (124, b"\x80" + rng.randbytes(11)),
            (rng.randrange(500), rng.randbytes(4)),
        ]
    )
    return edit_header(data, at & -512, start, field)


@pytest.mark.slow
def test_fuzzed_shards_scan_or_get_a_clear_error():
    rng = random.Random(SEED)
    originals = [case_path(name).read_bytes() for name in READABLE]
    refused = 0
    for _ in range(2000):
        data = rng.choice(originals)
        for _ in range(rng.randint(1, 3)):
            data = mutated(rng, data) if data else data
        scanner = Scanner(rng.choice([io.BytesIO, Pipe])(data))
        refused += 1
        with contextlib.suppress(FormatError):
            summarise(scanner, {"jpg": lambda member, _, scanner=scanner: list(scanner.chunks(member))}.get)
            refused -= 1
    assert 200 < refused < 1800

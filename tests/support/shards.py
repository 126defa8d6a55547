"""Shards for tests: the stored cases, and new ones written by `tarfile`."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import wave
from pathlib import Path

import zstandard

from releasebuild.testing import Project

DATA = Path(__file__).parents[1] / "data"
CASES = json.loads((DATA / "shards/expected.json").read_text())
COMPRESS = {
    "gzip": lambda data: gzip.compress(data, mtime=0),
    "zstd": lambda data: zstandard.ZstdCompressor(write_checksum=True).compress(data),
    "xz": lambda data: lzma.compress(data, preset=0),
    "bzip2": lambda data: bz2.compress(data, 1),
}
FORMATS = {"ustar": tarfile.USTAR_FORMAT, "gnu": tarfile.GNU_FORMAT, "pax": tarfile.PAX_FORMAT}


class SerialProject(Project):
    """Builds without worker processes unless `-j` asks for them: starting them costs more than tiny shards do."""

    def build(self, *args, exit=0):
        return super().build(*(args if "-j" in args else ("-j", "1", *args)), exit=exit)


def case_path(name):
    return DATA / "shards" / CASES[name]["file"]


def make_tar(members, dialect="gnu"):
    """`members` are pairs of a name and its bytes, or JSON data, or a tar type such as `tarfile.DIRTYPE` in a set."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=FORMATS[dialect], encoding="utf-8") as tar:
        for name, content in members:
            info = tarfile.TarInfo(name)
            if isinstance(content, set):
                (info.type,), content = content, b""
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def labelled_shard(*objects, prefix=""):
    """One sample of an image and metadata for each `"category/object"`."""
    members = []
    for number, label in enumerate(objects):
        category, _, id_ = label.partition("/")
        members.append((f"{prefix}{number}.jpg", f"picture {prefix}{number} of {label}".encode()))
        members.append((f"{prefix}{number}.meta.json", {"synset_id": category, "obj_id": id_}))
    return make_tar(members)


def wav(frames=100):
    with wave.open(buffer := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 16_000, 0, "NONE", ""))
        sound.writeframes(bytes(2 * frames))
    return buffer.getvalue()


def edit_header(archive, offset, start, field):
    """The archive with a field of one header replaced, and that header's checksum right again."""
    block = bytearray(archive[offset : offset + 512])
    block[start : start + len(field)] = field
    block[148:156] = b" " * 8
    block[148:156] = b"%06o\0 " % sum(block)
    return archive[:offset] + block + archive[offset + 512 :]


def random_members(rng, count, pieces=("a", "b", ".", ".", "/", "__", " ", "é", "\udcff", "\\", "\n", "x" * 60)):
    """Files with awkward names, and sizes around the block size."""
    return [
        (
            "".join(rng.choices(pieces, k=rng.randint(1, 6))) + rng.choice([f".e{number}", f".E{number}.gz", "z"]),
            rng.randbytes(rng.choice([0, 1, 511, 512, 513, 5000])),
        )
        for number in range(count)
    ]


def assert_verdict(run, case, verdicts):
    """Check a build of one stored case against its acceptable verdicts and the words of a good message."""
    verdict = "refuse" if run.exit_code else "warn" if run.warnings else "ok"
    assert verdict in verdicts, run.errors + run.warnings
    if verdict != "ok":
        messages = run.errors or run.warnings
        assert all(case["file"] in message for message in messages)
        text = " ".join(messages).replace(case["file"], "").lower()
        assert any(word in text for word in case["words"]), text
    return verdict


def error(project, exit=1):
    return "\n".join(project.build(exit=exit).errors)


def notes(run, step):
    return "\n".join(run.json["steps"][step]["notes"])

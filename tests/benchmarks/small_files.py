"""80,000 small files, to an archive and to shards."""

import json
import os
import random

from jobs import race
from measure import in_turns, ours, script, shell
from report import Remark

import releasebuild as rb

SAMPLES = 40_000


def write_samples(folder, count=SAMPLES):
    """An image of 5 to 15 kB and its metadata, in a hundred folders. The image is noise between JPEG's markers."""
    rng = random.Random(0)
    for number in range(count):
        stem = folder / f"n{number % 100:04}" / f"{number:08}"
        if number < 100:
            stem.parent.mkdir(parents=True)
        stem.with_suffix(".jpg").write_bytes(b"\xff\xd8\xff" + rng.randbytes(rng.randint(5_000, 15_000)) + b"\xff\xd9")
        stem.with_suffix(".json").write_text(json.dumps({"category": stem.parent.name, "id": number, "width": 224}))


def to_archive(folder, rounds):
    build = ours(folder, {"pack": {"uses": "tar-pack", "inputs": "source", "output": "out/all.tar"}})
    lines = [
        "mkdir out",
        f"find source -type f | xargs -P {os.cpu_count()} -n 2000 openssl sha256 > out/digests",
        "tar -cf out/all.tar out/digests source",
        "sync out/all.tar",
        "openssl sha256 out/all.tar",
    ]
    yield race("80,000 small files to a .tar", build, shell(folder, "; ".join(lines)), rounds)
    build.run()
    size = (folder / "release.lock").stat().st_size
    yield Remark(f"its lock takes {size / 1000:.0f} kB, of 100", holds=size < 100_000)
    build.clean()


def sample_count(command):
    command.run()
    count = len(rb.IndexedSamples(command.folder / "out"))
    command.clean()
    return count


def to_shards(folder, rounds):
    steps = {
        "pack": {"uses": "webdataset-pack", "inputs": "source", "shard_size": "50MB", "output": "out"},
        "sums": {"uses": "sha256sums", "inputs": "@pack", "output": "out/SHA256SUMS"},
    }
    build, peer = ours(folder, steps), script(folder, "write_samples.py")
    assert sample_count(build) == sample_count(peer) == SAMPLES
    result = race("The same, as 40,000 samples, to 50 MB shards", build, peer, rounds)
    yield result
    [imports] = in_turns([script(folder, "write_samples.py", "imports")], rounds)
    yield Remark(f"the peer's imports take {imports:.2f} s; without them, {(result.peer - imports) / result.ours:.2f}x")


def small_files(folder, rounds):
    write_samples(folder / "source")
    yield from to_archive(folder, rounds)
    yield from to_shards(folder, rounds)

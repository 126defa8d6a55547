"""Each job that has a peer. A job writes its data into an empty folder, and yields what it finds."""

import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import torch
from measure import Command, as_last_release, in_turns, ours, script, shell, with_own_lock
from report import Race, Remark
from safetensors.torch import save_file

import data

GB = 10**9
WEIGHTS = {"inputs": "source", "max_shard_size": "200MB", "output": "out"}
STATS = {"uses": "webdataset-stats", "inputs": "shards", "category": "category", "object": "object"}
SUMS = {"uses": "sha256sums", "inputs": "shards", "output": "SHA256SUMS"}


def race(title, build, peer, rounds, *, last=True, **targets):
    """`last` is whether the last release runs too, or the command that it runs if that is not `build`."""
    others = [as_last_release(build if last is True else last)] if last else []
    ours, theirs, *before = in_turns([build, peer, *others], rounds)
    return Race(title, ours, theirs, build.peak_memory(), peer.peak_memory(), *before, **targets)


def machine_limits(folder, path, rounds):
    """The seconds that hashing and a synced copy of this file take here, without Python's start."""
    (folder / "empty").touch()
    commands = [script(folder, "limits.py", *how) for how in (("hash", path), ("copy", path), ("hash", "empty"))]
    hashing, copying, start = in_turns(commands, rounds)
    return hashing - start, copying - start


def write_weights(path, size, save=save_file):
    path.parent.mkdir(parents=True)
    save(data.weights(size, tensors=size // 16_000_000), path)


def against_the_floor(build, rounds, *arguments):
    """The floor is a bare script with the same three hashes, synced copy and read-back."""
    seconds, floor = in_turns([build, script(build.folder, "floor.py", *arguments)], rounds)
    text = f"ours {seconds:.2f} s, the floor {floor:.2f} s: {seconds / floor:.2f} of its time (aim 1.05), of 1.25"
    return Remark(text, holds=seconds <= 1.25 * floor)


def weights_job(folder, rounds, title, uses, path, save):
    write_weights(folder / path, GB, save)
    build = ours(folder, {"weights": {"uses": uses, **WEIGHTS}})
    result = race(title, build, script(folder, "save_shards.py", path), rounds, most_memory=150)
    yield result
    [imports] = in_turns([script(folder, "save_shards.py")], rounds)
    yield Remark(f"the peer's imports take {imports:.2f} s; without them, {(result.peer - imports) / result.ours:.2f}x")
    yield against_the_floor(build, rounds, path)
    hashing, copying = machine_limits(folder, path, rounds)
    size = (folder / path).stat().st_size / GB
    yield Remark(
        f"this machine: SHA-256 on every core {size / hashing:.2f} GB/s, a synced copy {size / copying:.2f} GB/s"
    )


def share(limit, result):
    return f"{limit / result.ours:.0%} of our time"


def reshard(folder, rounds):
    title = "Reshard 1 GB into 200 MB shards"
    yield from weights_job(folder, rounds, title, "safetensors-reshard", "source/model.safetensors", save_file)


def convert(folder, rounds):
    yield from weights_job(
        folder, rounds, "Convert 1 GB from .pth", "torch-zip-convert", "source/model.pth", torch.save
    )


def transposed(folder, rounds):
    (folder / "source").mkdir()
    torch.save({name: tensor.t() for name, tensor in data.weights(GB, tensors=1).items()}, folder / "source/model.pth")
    build = ours(folder, {"weights": {"uses": "torch-zip-convert", "inputs": "source", "output": "out"}})
    [seconds], memory = in_turns([build], 1), build.peak_memory()
    yield Remark(f"one transposed tensor of 1 GB: {seconds:.1f} s in {memory:.0f} MiB, of 150", holds=memory <= 150)


def reshard_large(folder, rounds):
    """Eight components that are links to one file, so that source and result together stay under 5 GB."""
    paths = [folder / f"source/{number}/model.safetensors" for number in range(8)]
    write_weights(paths[0], GB // 2)
    for path in paths[1:]:
        path.parent.mkdir()
        os.link(paths[0], path)
    build = ours(folder, {"weights": {"uses": "safetensors-reshard", **WEIGHTS}})
    peer = script(folder, "save_shards.py", *(path.relative_to(folder) for path in paths))
    yield race("Reshard 4 GB", build, peer, min(rounds, 3), most_memory=150)


def packing(folder):
    """Our command and the peer's, for the folder `source`."""
    build = ours(folder, {"pack": {"uses": "tar-pack", "inputs": "source", "output": "out/all.tar.gz"}})
    return build, shell(folder, "mkdir out; tar -c source | pigz > out/all.tar.gz")


def packed_size(command):
    command.run()
    return (command.folder / "out/all.tar.gz").stat().st_size


def pack(folder, rounds):
    write_weights(folder / "source/model.safetensors", 134_217_728)
    build, peer = packing(folder)
    result = race("Pack 134 MB of bf16 as .tar.gz", build, peer, rounds)
    yield result
    ratio = packed_size(build) / packed_size(peer)
    yield Remark(f"the archive is {ratio:.3f} of the size of pigz's", holds=ratio <= 1.01)
    build.clean()
    hashing, copying = machine_limits(folder, "source/model.safetensors", rounds)
    yield Remark(f"two hashes are {share(2 * hashing, result)}, and a synced copy {share(copying, result)}")


def pack_text(folder, rounds):
    for kind, write in (("text", data.write_text), ("JSON", data.write_json)):
        write(folder / "source")
        build, peer = packing(folder)
        size = sum(path.stat().st_size for path in folder.glob("source/**/*") if path.is_file())
        yield race(f"Pack {size / 1e6:.0f} MB of {kind} as .tar.gz", build, peer, min(rounds, 3))
        ratio = packed_size(build) / packed_size(shell(folder, "mkdir out; tar -c source | gzip > out/all.tar.gz"))
        yield Remark(f"the archive is {ratio:.3f} of the size of gzip's", holds=ratio <= 1.03)
        shutil.rmtree(folder / "source")


def sample_counts(command):
    command.run()
    splits = json.loads((command.folder / "out/stats.json").read_text())["splits"]
    command.clean()
    return {name: split["n_samples"] for name, split in splits.items()}


def dataset(folder, rounds):
    data.write_shards(folder / "shards", shards=20, samples=40_000)
    steps = {"stats": {**STATS, "output": "out/stats.json"}, "sums": {**SUMS, "inputs": ["shards", "@stats"]}}
    build, peer = ours(folder, steps, leaves=("out", "SHA256SUMS")), script(folder, "count_samples.py")
    assert sample_counts(build) == sample_counts(peer) == {"train": 36_000, "val": 4_000}
    both = race("Statistics and checksums of 40,000 samples, 0.5 GB", build, peer, rounds)

    build = ours(folder, {"sums": SUMS}, leaves=["SHA256SUMS"])
    peer = shell(folder, f"find shards -type f | xargs -P {os.cpu_count()} -n 5 openssl sha256 > out")
    sums = race("Checksums alone", build, peer, rounds)
    for result in (both, sums):
        yield result
        yield Remark(f"SHA-256 on every core, by openssl, is {share(sums.peer, result)}")


def nothing_to_do(folder, rounds):
    data.write_files(folder / "data", 10_000)
    build = replace(ours(folder, {"sums": {**SUMS, "inputs": "data"}}), leaves=())
    dodo = Path(__file__).parent / "peers/dodo.py"
    peer = Command(
        folder, (Path(sys.executable).with_name("doit"), "--file", dodo, "--dir", folder, "--db-file", folder / "doit")
    )
    build.run()
    last = with_own_lock(build)
    in_turns([build, peer, as_last_release(last)], 2)
    yield race("Nothing to do, 10,000 files", build, peer, 3 * rounds, last=last)
    [imports] = in_turns([Command(folder, (sys.executable, "-c", "import doit.doit_cmd"))], rounds)
    yield Remark(f"the peer's imports take {imports:.2f} s")

"""Training checkpoints that many ranks saved, joined and cast to bf16."""

import resource
import subprocess
import sys
from hashlib import sha256

import numpy as np
from jobs import GB, WEIGHTS, against_the_floor, race
from measure import in_turns, ours, script
from report import Remark
from safetensors import deserialize

from support.ranks import write_dcp

JOIN = {"weights": {"uses": "torch-distributed-convert", **WEIGHTS, "dtype": "bf16"}}


def tensor_digests(command):
    command.run()
    shards = (deserialize(path.read_bytes()) for path in command.folder.glob("out/*.safetensors"))
    digests = {name: sha256(tensor["data"]).digest() for shard in shards for name, tensor in shard}
    command.clean()
    return digests


def fsdp(folder, rounds):
    subprocess.run([sys.executable, "-Wignore", "-m", "support.save_on_ranks", "a_gigabyte", folder], check=True)
    build, peer = ours(folder, JOIN), script(folder, "join_ranks.py", "source")
    assert tensor_digests(build) == tensor_digests(peer) != {}
    result = race("1 GB of fp32 from two FSDP ranks to bf16", build, peer, rounds, most_memory=150)
    yield result
    [imports] = in_turns([script(folder, "join_ranks.py")], rounds)
    yield Remark(f"the peer's imports take {imports:.2f} s; without them, {(result.peer - imports) / result.ours:.2f}x")
    yield against_the_floor(build, rounds, "--bf16", *sorted(folder.glob("source/*.distcp")))


def many_ranks(folder, rounds):
    """Every row has a part in every file, which is the cut that takes the most reads."""
    values = np.random.default_rng(0).random((GB // 4 // 16_384, 16_384), "f4")
    write_dcp(folder / "source", {"w": values}, (1, 1024))
    build = ours(folder, {"weights": {**JOIN["weights"], "max_shard_size": "1GB"}})
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    [seconds], memory = in_turns([build], 1), build.peak_memory()
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    text = f"one tensor of 1 GB, its columns on 1,024 ranks, with 256 open files: {seconds:.1f} s in {memory:.0f} MiB"
    yield Remark(f"{text}, of 150", holds=memory <= 150)

"""A real `kill -9` between two weight shards."""

import signal
import subprocess
import sys

import numpy as np
import pytest

from support.checkpoints import f32, layers, load_tensors, safetensors_file, use_step
from support.ranks import write_dcp
from support.toys import contents, items_ran, visible

KILLED_AT_THE_THIRD_SHARD = """
import os, signal, sqlite3, sys, time
import releasebuild as rb

started = []

def watch(event, args):
    if event == "open" and "staging" in str(args[0]) and args[2] & os.O_CREAT and args[0] not in started:
        started.append(args[0])
        if len(started) == 3:
            cache = sqlite3.connect(".releasebuild/release/cache-1.sqlite")
            while len(cache.execute("SELECT 1 FROM facts WHERE kind = ?", [b"item weights"]).fetchall()) < 2:
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(watch)
rb.build(jobs=1)
"""


def from_safetensors(project, tensors):
    project.write("src/model.safetensors", safetensors_file(tensors))
    use_step(project, "safetensors-reshard", max_shard_size="5kB")


def from_rank_files(project, tensors):
    write_dcp(project.root / "src", {name: np.frombuffer(tensor.data, "f4") for name, tensor in tensors.items()}, (2,))
    use_step(project, "torch-distributed-convert", max_shard_size="5kB")


@pytest.fixture
def finished_shards(project, source):
    """The inodes of the two shards, out of five, that the killed build wrote."""
    source(project, layers(5, size=1000))
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_THE_THIRD_SHARD], cwd=project.root, timeout=60)
    assert (killed.returncode, visible(contents(project, "out"))) == (-signal.SIGKILL, {})
    return {path.stat().st_ino for path in project.root.glob("out/.*/*")}


@pytest.mark.parametrize("source", [from_safetensors, from_rank_files])
def test_finished_shards_are_not_written_again(project, finished_shards):
    assert items_ran(project.build("-j1"), "weights") == 3
    assert {path.stat().st_ino for path in project.root.glob("out/model-0000[12]-*")} == finished_shards
    assert load_tensors(project.root / "out") == layers(5, size=1000)


@pytest.mark.parametrize("source", [from_safetensors])
def test_none_is_reused_once_the_source_has_changed(project, finished_shards):
    changed = {**layers(5, size=1000), "layer.0.weight": f32(1000, start=77)}
    project.write("src/model.safetensors", safetensors_file(changed))
    assert items_ran(project.build("-j1"), "weights") == 5
    assert load_tensors(project.root / "out") == changed

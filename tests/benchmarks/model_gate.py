"""model-check, on large weights and on many tensors."""

import shutil

import torch
from jobs import GB, write_weights
from measure import in_turns, ours
from report import Remark
from safetensors.torch import save_file

STEPS = {"whole": {"uses": "model-check", "inputs": "source"}}


def model_check(folder, rounds):
    write_weights(folder / "source/model.safetensors", GB)
    build = ours(folder, STEPS)
    [seconds], memory = in_turns([build], rounds), build.peak_memory()
    yield Remark(f"check 1 GB of weights: {seconds:.2f} s in {memory:.0f} MiB, of 150", holds=memory <= 150)

    shutil.rmtree(folder / "source")
    (folder / "source").mkdir()
    modules = [f"model.layers.{layer}.experts.{expert}" for layer in range(50) for expert in range(250)]
    tensors = {f"{module}.{part}.weight": torch.ones(4, 4) for module in modules for part in "abcd"}
    save_file(tensors, folder / "source/model.safetensors")
    [seconds] = in_turns([build], rounds)
    build.run()
    size = (folder / "release.lock").stat().st_size
    yield Remark(f"check 50,000 tensors: {seconds:.2f} s, with a lock of {size:,} bytes", holds=size < 10_000)

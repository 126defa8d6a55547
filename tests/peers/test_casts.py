"""Casts give the bits that torch gives, and the loader gets the model that torch would have cast."""

import platform

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

from releasebuild.formats.weights.tensors.casting import cast
from support.checkpoints import use_step
from support.seed import SEED

TARGETS = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
BITS = {2: torch.int16, 4: torch.int32}


def sources():
    rng = np.random.default_rng(SEED)
    every = np.arange(1 << 16, dtype="u2")
    # Every float16 and bfloat16, each tie between two neighbours, and the float32 values next to those.
    halves = every.view("f2").astype("f4").view("u4"), every.astype("u4") << 16
    ties = (np.arange(-2048, 2048, dtype="f4") * 2**-25).view("u4"), halves[0] + (1 << 12), halves[1] + (1 << 15)
    edges = np.concatenate([*halves, *ties])
    singles = np.concatenate([edges - 1, edges, edges + 1, rng.integers(1 << 32, size=1 << 20, dtype="u4")])
    with np.errstate(invalid="ignore"):
        widened = singles.view("f4").astype("f8").view("u8")
    nudges = rng.choice(np.array([0, 1, 2**28 - 1, 2**28, 2**28 + 1, 2**64 - 1], "u8"), len(widened))
    doubles = np.concatenate([widened + nudges, rng.integers(1 << 64, size=1 << 18, dtype="u8")])
    return {
        "F16": torch.from_numpy(every.view("f2")),
        "BF16": torch.from_numpy(every.view("i2")).view(torch.bfloat16),
        "F32": torch.from_numpy(singles.view("f4")),
        "F64": torch.from_numpy(doubles.view("f8")),
    }


@pytest.mark.parametrize("spelling", TARGETS)
def test_casts_equal_torchs_bit_for_bit(project, spelling):
    dtype, tensors = TARGETS[spelling], sources()
    for name, values in tensors.items():
        overflows = values.isfinite() & values.to(dtype).isinf()
        if overflows.any():
            least = values[overflows].abs().min().reshape(1).view(torch.uint8).numpy().tobytes()
            with pytest.raises(OverflowError):
                cast(least, name, spelling.upper().replace("P", ""))
        tensors[name] = values.masked_fill(overflows, 0)
    save_file(tensors, project.root / "model.safetensors")
    use_step(project, "safetensors-reshard", inputs="model.safetensors", dtype=spelling)
    project.build()

    same_nans = platform.machine() == "x86_64" and torch.backends.cpu.get_cpu_capability() != "DEFAULT"
    for name, found in load_file(project.root / "out/model.safetensors").items():
        expected = tensors[name].to(dtype)
        assert found.dtype == dtype
        assert expected.isnan().any()
        assert torch.equal(found.isnan(), expected.isnan())
        differs = found.view(BITS[dtype.itemsize]) != expected.view(BITS[dtype.itemsize])
        assert not (differs if same_nans else differs & ~found.isnan()).any(), name


def test_a_cast_and_renamed_model_loads_as_torch_would_cast_it(project):
    torch.manual_seed(SEED)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=64, **sizes))
    model.config.dtype = torch.float32
    model.config.save_pretrained(project.root)
    (project.root / "epoch_3").mkdir()
    wrapped = {name.replace(".mlp.", "._orig_mod.mlp."): value for name, value in model.state_dict().items()}
    torch.save(wrapped, project.root / "epoch_3/last.pt")
    options = {"dtype": "bfloat16", "rename": [[r"_orig_mod\.", ""]], "max_shard_size": "5kB"}
    use_step(project, "torch-zip-convert", inputs=["epoch_3", "config.json"], **options)
    project.build("--strict")

    loaded = AutoModelForCausalLM.from_pretrained(project.root / "out", dtype="auto")
    torch.testing.assert_close(loaded.state_dict(), model.bfloat16().state_dict(), rtol=0, atol=0)

"""What real torch.distributed saves on several ranks comes back with torch's values."""

import subprocess
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM

from support.checkpoints import load_tensors, use_step


def save_on_ranks(job, folder):
    command = [sys.executable, "-W", "ignore", "-m", "support.save_on_ranks", job, folder]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True, timeout=600)


def test_random_shapes_on_random_meshes(project, tmp_path):
    save_on_ranks("random_meshes", tmp_path)
    saves = [path.parent for path in tmp_path.glob("*/expected.safetensors")]
    assert len(saves) > 1
    for save in saves:
        for kind in ("dcp", "ranks", "slices"):
            use_step(project, "torch-distributed-convert", str(save / kind))
            project.build("-j", "1")
            assert load_tensors(project.root / "out") == load_tensors(save / "expected.safetensors"), save / kind


def test_a_model_trained_under_fsdp2_becomes_the_bf16_model_that_torch_would_cast(project, tmp_path):
    save_on_ranks("train_llama", tmp_path)
    project.run("init", "--dtype", "bf16")
    project.build()

    [config] = project.root.glob("dist/**/config.json")
    released = AutoModelForCausalLM.from_pretrained(config.parent, dtype="auto")
    trained = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(project.root / "run"), dtype=torch.bfloat16)
    trained.load_state_dict({name: w.bfloat16() for name, w in load_file(tmp_path / "expected.safetensors").items()})
    assert released.dtype == torch.bfloat16
    torch.testing.assert_close(released.state_dict(), trained.state_dict(), rtol=0, atol=0)
    prompt, options = torch.tensor([[5, 9, 14]]), {"min_new_tokens": 16, "max_new_tokens": 16, "do_sample": False}
    assert released.generate(prompt, **options).tolist() == trained.eval().generate(prompt, **options).tolist()

    for uses, folder in {"torch-distributed-convert": "slices", "safetensors-reshard": "consolidated"}.items():
        use_step(project, uses, str(tmp_path / folder), output=folder)
        project.build("-j", "1")
        assert project.files(folder) == ["README.md", "model.safetensors", "reshard_manifest.json"]
        assert load_tensors(project.root / folder) == load_tensors(tmp_path / "expected.safetensors")

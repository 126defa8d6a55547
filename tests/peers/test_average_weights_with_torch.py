"""The example plugin against torch's own mean."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from support.seed import SEED

PLUGIN = Path(__file__).parents[2] / "plugins/average_weights.py"


def test_the_mean_of_checkpoints_in_two_formats(project):
    torch.manual_seed(SEED)
    dtypes = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
    models = [{str(dtype): torch.randn(500, 700).to(dtype).T for dtype in dtypes} for _ in range(4)]
    for number, model in enumerate(models[:3]):
        torch.save(model, project.root / f"{number}.pt")
    save_file({name: tensor.contiguous() for name, tensor in models[3].items()}, project.root / "3.safetensors")
    project.write("average_weights.py", PLUGIN.read_text())
    project.spec("""
        plugins = ["average_weights.py"]

        [steps.mean]
        uses = "average-weights"
        inputs = ["*.pt", "3.safetensors"]
        output = "out"
    """)
    project.build()
    expected = {str(d): torch.stack([model[str(d)] for model in models]).double().mean(0).to(d) for d in dtypes}
    torch.testing.assert_close(load_file(project.root / "out/model.safetensors"), expected)

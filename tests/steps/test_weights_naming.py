import pytest

from releasebuild.conventions.weight_files import parse_name


@pytest.mark.parametrize(
    ("name", "stem", "variant"),
    [
        ("model.safetensors", "model", None),
        ("Model.SafeTensors", "Model", None),
        ("model.non_ema.safetensors", "model", "non_ema"),
        ("model.fp16-00001-of-00002.safetensors", "model", "fp16"),
        ("model-00001-of-00002.fp16.safetensors", "model", "fp16"),
        ("model.safetensors.index.fp16.json", "model", "fp16"),
        ("model.safetensors.fp16.index.json", "model", "fp16"),
        ("pytorch_model.bin.index.json", "pytorch_model", None),
        ("unet.fp16.pt", "unet", "fp16"),
        ("model.best.pt", "model.best", None),
        ("sd_xl_base_1.0.safetensors", "sd_xl_base_1.0", None),
        ("epoch=3-loss=0.25.ckpt", "epoch=3-loss=0.25", None),
        ("checkpoint.pth.tar", "checkpoint", None),
    ],
)
def test_stem_and_variant(name, stem, variant):
    assert parse_name(f"a/b/{name}").naming == ("a/b", stem, variant)


@pytest.mark.parametrize("name", ["config.json", "model_index.json", "model.ckpt.index", "spiece.model"])
def test_other_files(name):
    assert parse_name(name) is None

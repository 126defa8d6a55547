"""`layouts.json` is learnt from default configs. Published models differ from those in several settings at once."""

import diffusers
import pytest
import torch
import transformers

from releasebuild.conventions.architectures.layers import lone_odd_tensors
from releasebuild.conventions.architectures.layouts import layout_of
from support.known_models import contradictions, known_model

pytestmark = pytest.mark.xdist_group("loaders")


def blocks(*kinds):
    """A UNet's, such as `CrossAttn` for `CrossAttnDownBlock2D`."""
    return {
        "down_block_types": [f"{kind}DownBlock2D" for kind in kinds],
        "up_block_types": [f"{kind}UpBlock2D" for kind in reversed(kinds)],
        "block_out_channels": [64 << level for level in range(len(kinds))],
    }


SDXL = blocks("", "CrossAttn", "CrossAttn") | {"transformer_layers_per_block": [1, 2, 4], "use_linear_projection": True}
VAE = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
SD35 = {"num_layers": 6, "dual_attention_layers": [0, 1, 2], "qk_norm": "rms_norm"}

# A class, its settings, and a change to the config that the weights contradict.
MODELS = [
    ("UNet2DConditionModel", SDXL, {"cross_attention_dim": 768}),
    ("UNet2DConditionModel", blocks("SimpleCrossAttn", "SimpleCrossAttn") | {"in_channels": 9}, {"in_channels": 4}),
    ("UNet2DModel", blocks("", "", "Attn", "") | {"layers_per_block": 4}, {"layers_per_block": 5}),
    ("AutoencoderKL", VAE | {"block_out_channels": [32, 64, 128, 128], "layers_per_block": 2}, {"latent_channels": 16}),
    ("AutoencoderKLWan", {"is_residual": True, "patch_size": 2, "in_channels": 12, "z_dim": 48}, {"z_dim": 16}),
    ("SD3Transformer2DModel", SD35, {"num_layers": 7}),
    ("FluxTransformer2DModel", {"num_layers": 2, "num_single_layers": 2, "in_channels": 384}, {"in_channels": 64}),
    ("T5Model", {"num_layers": 2, "feed_forward_proj": "gated-gelu"}, {"d_ff": 8}),
    ("BertModel", {"num_hidden_layers": 2}, {"num_hidden_layers": 3}),
    ("ModernBertModel", {"num_hidden_layers": 2}, {"hidden_size": 8}),
    ("Qwen3MoeModel", {"num_hidden_layers": 5, "mlp_only_layers": [2]}, {"hidden_size": 8}),
    ("Gemma3nTextModel", {"num_hidden_layers": 10, "num_kv_shared_layers": 5}, {"hidden_size": 8}),
    ("ResNetModel", {"embedding_size": 32, "depths": [2, 2, 4, 2], "layer_type": "basic"}, {"depths": [3, 2, 4, 2]}),
]


def build(name, settings):
    with torch.device("meta"):
        if cls := getattr(diffusers.models, name, None):
            model = cls(**settings)
            return model, {**model.config, "_class_name": name}
        cls = getattr(transformers, name)
        model = cls(cls.config_class(**settings))
        return model, model.config.to_dict()


def findings(name, config, shapes):
    model = known_model(config, layout_of(config), shapes, name)
    return [*contradictions(model), *lone_odd_tensors(model.stacks, config, is_quantised=False)]


@pytest.mark.parametrize(("name", "settings", "wrong"), MODELS, ids=[name for name, *_ in MODELS])
def test_a_model_fits_its_own_config_and_no_other(name, settings, wrong):
    model, config = build(name, settings)
    tensors = {key: tuple(t.shape) for key, t in model.state_dict().items()}
    assert findings(name, config, tensors) == []
    assert any(each.severity == "error" for each in findings(name, config | wrong, tensors))

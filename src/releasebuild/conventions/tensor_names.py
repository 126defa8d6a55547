"""What training adds to the names of tensors, and what dtypes are called."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

WRAPPERS = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
"""torch.compile, activation checkpointing and FSDP add these to a name, at any depth."""

OUTER_WRAPPERS = ("module", "_forward_module", *WRAPPERS)
"""What a name may start with. DistributedDataParallel and Lightning add the first two, and only there."""

TOKEN_EMBEDDINGS = (
    *("embed_tokens", "wte", "word_embeddings", "word_embedding", "embed_in", "tok_embeddings", "embeddings"),
    *("shared", "tokens_embed", "transformer.w"),
)
"""What transformers' architectures call the module that embeds tokens."""
HEAD = "lm_head.weight"

_CONTAINERS = ("model", "transformer", "language_model", "vision_model")
_OLD_NAMES = {"block_sparse_moe": "mlp", "embed_out": "lm_head", "gamma": "weight", "beta": "bias"}
_OLD_MODULES = {
    "encoder.layer.": "layers.",
    "attention.attention.query.": "attention.q_proj.",
    "attention.attention.key.": "attention.k_proj.",
    "attention.attention.value.": "attention.v_proj.",
    "attention.output.dense.": "attention.o_proj.",
    "intermediate.dense.": "mlp.fc1.",
    "output.dense.": "mlp.fc2.",
}
"""What the files of ViT, DeiT, BEiT and DINOv2 say, and what transformers 5 makes of it."""
_CONV1D_TYPES = ("gpt2", "gpt-sw3", "openai-gpt", "imagegpt", "decision_transformer", "clvp")
_OTHER_TYPES_WITH_LM_HEAD = ("bloom", "ctrl", "falcon", "falcon_mamba", "gpt_neox", "mamba", "mamba2", "openai-gpt")
_TYPES_WITHOUT_LM_HEAD = ("biogpt", "blt", "trocr", "whisper")

PEFT_PREFIX = "base_model.model."

PLAIN_FLOATS = {"F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64"}
"""The dtypes of weights that are not quantised, as safetensors and as a config spell them."""


class Precision(NamedTuple):
    variant: str
    dtype: str
    torch: str


PRECISIONS = {
    spelling: precision
    for precision, alias in (
        (Precision("bf16", "BF16", "bfloat16"), "bfloat16"),
        (Precision("fp16", "F16", "float16"), "half"),
        (Precision("fp32", "F32", "float32"), "float"),
    )
    for spelling in (*map(str.lower, precision), alias, f"torch.{precision.torch}", f"torch.{alias}")
}
"""What the option `dtype` may say, in lower case."""


def is_token_embedding(name: str) -> bool:
    return f".{name}".endswith(tuple(f".{module}.weight" for module in TOKEN_EMBEDDINGS))


def input_embedding(names: Iterable[str]) -> str | None:
    """The name of the token embedding, if there is exactly one."""
    found = list(filter(is_token_embedding, names))
    return found[0] if len(found) == 1 else None


def layout_free_name(name: str, model_type: str) -> str:
    """The same for a tensor in a model's files and in memory, though transformers regroups modules as it loads."""
    for old, new in _OLD_MODULES.items():
        name = name.replace(old, new)
    first, *rest = name.split(".")
    parts = rest if rest and first in (model_type.replace("-", "_"), *model_type.split("-")) else [first, *rest]
    return ".".join(_OLD_NAMES.get(part, part) for part in parts if part not in _CONTAINERS)


def ties_to_lm_head(embedding: str, model_type: object) -> bool:
    """Whether the output layer that shares this embedding is `HEAD`, so that a file can hold it on its own."""
    is_usual = embedding.endswith(("embed_tokens.weight", "wte.weight")) and model_type not in _TYPES_WITHOUT_LM_HEAD
    return is_usual or model_type in _OTHER_TYPES_WITH_LM_HEAD


def is_conv1d(module: str, config: Mapping[str, Any]) -> bool | None:
    """Whether it is one of GPT-2's layers, whose matrix is transposed. None for code from outside transformers."""
    parts = (config, *(part for part in config.values() if isinstance(part, dict)))
    if any(part.get("model_type") in _CONV1D_TYPES for part in parts):
        return module.endswith(("c_attn", "q_attn", "c_proj", "c_fc"))
    return False if "model_type" in config and "auto_map" not in config else None


def without_wrappers(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in WRAPPERS)

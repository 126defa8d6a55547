"""What training adds to the names of tensors, and what dtypes are called."""

from collections.abc import Iterable
from typing import NamedTuple

WRAPPERS = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
"""torch.compile, activation checkpointing and FSDP add these to a name, at any depth."""

OUTER_WRAPPERS = ("module", "_forward_module", *WRAPPERS)
"""What a name may start with. DistributedDataParallel and Lightning add the first two, and only there."""

TOKEN_EMBEDDINGS = ("embed_tokens", "wte", "word_embeddings", "embed_in", "tok_embeddings", "embeddings", "shared")
"""What transformers' architectures call the module that embeds tokens."""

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


def without_wrappers(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in WRAPPERS)

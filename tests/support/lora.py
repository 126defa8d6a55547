"""A small base model and a LoRA adapter for it, written without torch."""

import json

import numpy as np

from support.checkpoints import Stored, safetensors_file, use_step
from support.seed import SEED

Q, EMBEDDING = "model.layers.0.q_proj", "model.embed_tokens.weight"
A, B = f"{Q}.lora_A.weight", f"{Q}.lora_B.weight"
DTYPES = {"float32": "F32", "float64": "F64", "float16": "F16", "bfloat16": "BF16", "uint8": "U8"}
CONFIG = {"model_type": "llama", "vocab_size": 5, "tie_word_embeddings": True}
SETTINGS = {"peft_type": "LORA", "r": 2, "lora_alpha": 4, "target_modules": ["q_proj"]}


def whole(*shape):
    """Small whole numbers, so that every sum is exact."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype("f4")


BASE = {f"{Q}.weight": whole(6, 4), EMBEDDING: whole(5, 4), "mtp.norm.weight": whole(4)}
ADAPTER = {A: whole(2, 4), B: whole(6, 2)}


def stored(arrays, prefix=""):
    present = {name: array for name, array in arrays.items() if array is not None}
    return {prefix + name: Stored(DTYPES[a.dtype.name], list(a.shape), a.tobytes()) for name, a in present.items()}


def write_pair(project, adapter=(), settings=(), base=(), config=(), **options):
    """A sound pair with these changes. None removes a tensor."""
    project.write("base/model.safetensors", safetensors_file(stored(BASE | dict(base))))
    project.write("base/config.json", json.dumps(CONFIG | dict(config)))
    tensors = stored(ADAPTER | dict(adapter), "base_model.model.")
    project.write("src/adapter_model.safetensors", safetensors_file(tensors))
    project.write("src/adapter_config.json", json.dumps(SETTINGS | dict(settings)))
    use_step(project, "lora-merge", **{"base_model": "base", **options})


def write_dora_in_three_shards(project):
    """In float64, so that no cast hides a difference in the last bit."""
    rng = np.random.default_rng(SEED)
    base, adapter = {}, {A: None, B: None}
    for name in (f"model.layers.{number}.q_proj" for number in range(3)):
        base[f"{name}.weight"] = rng.normal(size=(300, 500))
        shapes = {"lora_A.weight": (24, 500), "lora_B.weight": (300, 24), "lora_magnitude_vector": 300}
        adapter |= {f"{name}.{part}": rng.normal(size=shape).astype("f4") for part, shape in shapes.items()}
    write_pair(project, adapter, {"r": 24, "use_rslora": True, "use_dora": True}, base, max_shard_size="2MB")

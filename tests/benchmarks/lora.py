"""A LoRA of rank 16 on every linear layer of a Llama in bf16."""

import json
import shutil

import torch
from jobs import race
from measure import ours, script
from report import Remark
from safetensors.torch import save_file

RANK, WIDTH, INNER, VOCABULARY, LAYERS_IN_A_GB = 16, 2048, 5632, 18_000, 9
LINEAR = {f"self_attn.{name}_proj": (WIDTH, WIDTH) for name in "qkvo"}
LINEAR |= {"mlp.gate_proj": (INNER, WIDTH), "mlp.up_proj": (INNER, WIDTH), "mlp.down_proj": (WIDTH, INNER)}
MERGE = {"uses": "lora-merge", "inputs": "adapter", "base_model": "base", "max_shard_size": "200MB", "output": "out"}


def normal(*shape):
    return torch.empty(shape).normal_(std=0.02)


def make_sparse(path):
    """Turns the values into zeros that take no room, so that the base and the result stay under 5 GB together."""
    size = path.stat().st_size
    with open(path, "r+b") as file:
        file.truncate(8 + int.from_bytes(file.read(8), "little"))
        file.truncate(size)


def write_pair(folder, layers):
    """All layers of the base have the same values, which makes no difference to the work."""
    torch.manual_seed(0)
    for name in ("base", "adapter"):
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).mkdir()
    layer = {f"{name}.weight": normal(*shape).bfloat16() for name, shape in LINEAR.items()}
    layer |= {f"{name}_layernorm.weight": torch.ones(WIDTH).bfloat16() for name in ("input", "post_attention")}
    ends = {"model.embed_tokens.weight": normal(VOCABULARY, WIDTH), "model.norm.weight": torch.ones(WIDTH)}
    shards = [{name: tensor.bfloat16() for name, tensor in ends.items()}]
    shards += [{f"model.layers.{n}.{name}": tensor for name, tensor in layer.items()} for n in range(layers)]
    weight_map = {}
    for number, tensors in enumerate(shards, 1):
        save_file(tensors, folder / "base" / (name := f"model-{number:05}-of-{len(shards):05}.safetensors"))
        weight_map |= dict.fromkeys(tensors, name)
    adapter = {
        f"base_model.model.model.layers.{number}.{name}.{half}.weight": normal(*shape)
        for number in range(layers)
        for name, (outputs, inputs) in LINEAR.items()
        for half, shape in {"lora_A": (RANK, inputs), "lora_B": (outputs, RANK)}.items()
    }
    save_file(adapter, folder / "adapter/adapter_model.safetensors")
    sizes = {"hidden_size": WIDTH, "intermediate_size": INNER, "vocab_size": VOCABULARY, "num_hidden_layers": layers}
    documents = {
        "base/model.safetensors.index.json": {"metadata": {}, "weight_map": weight_map},
        "base/config.json": {"model_type": "llama", "tie_word_embeddings": True, "dtype": "bfloat16", **sizes},
        "adapter/adapter_config.json": {"peft_type": "LORA", "r": RANK, "target_modules": list(LINEAR)},
    }
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document))


def lora_merge(folder, rounds):
    write_pair(folder, LAYERS_IN_A_GB)
    build, peer = ours(folder, {"merged": MERGE}), script(folder, "merge_lora.py")
    small = race(
        "Merge a LoRA of rank 16 into 1 GB of bf16", build, peer, rounds, last=False, must=1.5, aim=3, most_memory=250
    )
    yield small
    write_pair(folder, 4 * LAYERS_IN_A_GB + 2)
    for path in folder.glob("base/*.safetensors"):
        make_sparse(path)
    memory = build.peak_memory()
    yield Remark(f"into 4 GB: {memory:.0f} MiB, at most a tenth more", holds=memory <= 1.1 * small.our_memory)

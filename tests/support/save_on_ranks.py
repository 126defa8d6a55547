"""Saves checkpoints with the real torch.distributed, on CPU ranks over loopback: `python -m … JOB FOLDER`.

It is a program of its own, so that it can fork its ranks from a process in which torch has started no threads.
"""

import os
import random
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from support.seed import SEED

ROUNDS = int(os.environ.get("RELEASEBUILD_TEST_ROUNDS", 12))
MESHES = [(4,), (2, 2), (1, 4), (4, 1), (2, 1, 2)]
DTYPES = [torch.float32, torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.int64, torch.uint8]


def save_both_ways(folder, state, whole):
    dcp.save({"model": state, "step": 3}, checkpoint_id=folder / "dcp")
    dcp.save(state, storage_writer=dcp.HuggingFaceStorageWriter(str(folder / "slices"), save_distributed=True))
    (folder / "ranks").mkdir(exist_ok=True)
    torch.save(state, folder / f"ranks/model_rank{dist.get_rank()}.pt")
    if dist.get_rank() == 0:
        save_file(whole, folder / "expected.safetensors")


def random_meshes(folder):
    rng = random.Random(SEED)
    torch.manual_seed(SEED)
    meshes = [DeviceMesh("cpu", torch.arange(4).reshape(shape)) for shape in MESHES]
    meshes.append(DeviceMesh("cpu", [[0, 2], [1, 3]]))
    named = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    meshes += [named["dp"], named["tp"]]
    for number in range(ROUNDS):
        state, whole = {}, {}
        for name in (f"layer.{index}.wéight" for index in range(12)):
            shape = [rng.choice([1, 2, 3, 5, 8, 17]) for _ in range(rng.randrange(5))]
            whole[name] = torch.randn(shape).mul(50).to(rng.choice(DTYPES))
            mesh = rng.choice(meshes)
            placements = [rng.choice([Replicate(), *map(Shard, 2 * [*range(len(shape))])]) for _ in mesh.shape]
            plain = rng.random() < 0.1
            state[name] = whole[name] if plain else distribute_tensor(whole[name], mesh, placements, src_data_rank=None)
        save_both_ways(folder / str(number), state, whole)

    model = torch.nn.Sequential(torch.nn.Linear(5, 14), torch.nn.Linear(14, 7))
    whole = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    parallelize_module(model, named["tp"], {"0": ColwiseParallel(), "1": RowwiseParallel()})
    save_both_ways(folder / "fsdp2-on-tensor-parallel", fully_shard(model, mesh=named["dp"]).state_dict(), whole)


def train_llama(folder):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(SEED)
    sizes = {"hidden_size": 32, "intermediate_size": 50, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=61, architectures=["LlamaForCausalLM"], dtype="float32", **sizes)
    model, mesh = LlamaForCausalLM(config), init_device_mesh("cpu", (2,))
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    torch.manual_seed(dist.get_rank())
    for _ in range(3):
        tokens = torch.randint(61, (2, 12))
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    weights, moments = get_state_dict(model, optimizer)
    dcp.save({"model": weights, "optimizer": moments, "step": 3}, checkpoint_id=folder / "project/run/step-3")
    for name, options in {"slices": {}, "consolidated": {"enable_consolidation": True}}.items():
        parts = {key: 1 + ("layers.1" in key) for key in weights}
        writer = dcp.HuggingFaceStorageWriter(str(folder / name), parts, save_distributed=True, **options)
        dcp.save(weights, storage_writer=writer)
    whole = {name: tensor.full_tensor() for name, tensor in weights.items()}
    if dist.get_rank() == 0:
        config.save_pretrained(folder / "project/run")
        save_file(whole, folder / "expected.safetensors")


def a_gigabyte(folder):
    torch.manual_seed(dist.get_rank())
    model = torch.nn.Sequential(*(torch.nn.Linear(2048, 1968, bias=False, device="meta") for _ in range(62)))
    fully_shard(model, mesh=init_device_mesh("cpu", (2,))).to_empty(device="cpu")
    for weight in model.state_dict().values():
        weight.to_local().normal_(std=0.02)
    dcp.save(model.state_dict(), checkpoint_id=folder / "source")


def run_rank(rank, ranks, job, folder):
    dist.init_process_group("gloo", init_method=(folder / "store").as_uri(), rank=rank, world_size=ranks)
    job(folder)
    dist.barrier()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    jobs = {"random_meshes": (random_meshes, 4), "train_llama": (train_llama, 2), "a_gigabyte": (a_gigabyte, 2)}
    job, ranks = jobs[sys.argv[1]]
    torch.multiprocessing.start_processes(run_rank, (ranks, job, Path(sys.argv[2])), ranks, start_method="fork")

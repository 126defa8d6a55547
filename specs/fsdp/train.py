"""Makes `run/`: a tiny language model that learns the days of the week, under FSDP2 on two CPU ranks.

It needs torch and transformers; building the release does not. Run it in this folder.
"""

import json
import os
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
RANKS = 2
STEPS = 100
RUN = Path("run")


def train(rank: int, meeting_place: str) -> None:
    dist.init_process_group("gloo", init_method=f"file://{meeting_place}/store", rank=rank, world_size=RANKS)
    torch.manual_seed(0)
    shape = {"hidden_size": 16, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    no_special_tokens = {"bos_token_id": None, "eos_token_id": None}
    config = LlamaConfig(vocab_size=len(DAYS) + 1, architectures=["LlamaForCausalLM"], **shape, **no_special_tokens)
    model = fully_shard(LlamaForCausalLM(config), mesh=init_device_mesh("cpu", (RANKS,)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    weeks = (torch.arange(len(DAYS)).unsqueeze(1) + torch.arange(8)) % len(DAYS)
    for _ in range(STEPS):
        optimizer.zero_grad()
        model(weeks[rank::RANKS], labels=weeks[rank::RANKS]).loss.backward()
        optimizer.step()

    weights, moments = get_state_dict(model, optimizer)
    dcp.save({"model": weights, "optimizer": moments}, checkpoint_id=RUN / f"step-{STEPS}")
    with torch.no_grad():
        result = model(weeks, labels=weeks)
    if rank == 0:
        right = result.logits[:, :-1].argmax(-1) == weeks[:, 1:]
        scores = {"accuracy": round(right.float().mean().item(), 4), "loss": round(result.loss.item(), 4)}
        (RUN / "eval.json").write_text(json.dumps(scores, indent=2) + "\n")
        config.save_pretrained(RUN)
    dist.destroy_process_group()


if __name__ == "__main__":
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate([*DAYS, "?"])}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, unk_token="?").save_pretrained(RUN)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, (folder,), nprocs=RANKS)

"""Makes `runs/`: two tiny language models that learn to count. It needs transformers; building the release does not."""

import json
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

TOKENS = 32
SIZES = {"small": (4, 1), "large": (16, 2)}

counting = (torch.arange(TOKENS).unsqueeze(1) + torch.arange(8)) % TOKENS
for size, (width, layers) in SIZES.items():
    torch.manual_seed(0)
    shape = {"hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": layers}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=TOKENS, num_attention_heads=2, **shape))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(100):
        optimizer.zero_grad()
        model(counting, labels=counting).loss.backward()
        optimizer.step()

    run = Path(__file__).parent / "runs" / size
    model.save_pretrained(run / "model")
    result = model(counting, labels=counting)
    right = result.logits[:, :-1].argmax(-1) == counting[:, 1:]
    scores = {"accuracy": round(right.float().mean().item(), 4), "loss": round(result.loss.item(), 4)}
    (run / "eval.json").write_text(json.dumps(scores, indent=2) + "\n")

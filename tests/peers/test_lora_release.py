"""Follows the guide to a LoRA release, with the real base model, PEFT and llama.cpp."""

import re

import pytest
from huggingface_hub import ModelCard

from e2e.test_tutorials import ROOT, Reader

GUIDE = "docs/guides/release-a-lora-fine-tune.md"


def test_the_guide_quotes_the_example():
    spec = (ROOT / "specs/lora/release.toml").read_text()
    quoted = re.findall(r"```toml\n(.*?)```", (ROOT / GUIDE).read_text(), re.DOTALL)
    assert quoted
    assert [block for block in quoted if block not in spec] == []


@pytest.mark.slow
@pytest.mark.needs("llama-quantize", "llama-completion")
def test_the_guide(tmp_path):
    reader = Reader(tmp_path, ROOT)
    reader.in_process = False
    reader.follow(GUIDE)
    cards = [ModelCard.load(path).data for path in sorted(tmp_path.glob("pebble/published/*/README.md"))]
    assert [card.base_model for card in cards] == ["HuggingFaceTB/SmolLM2-135M-Instruct"] * 3
    assert [card.get("base_model_relation") for card in cards] == ["quantized", "adapter", "finetune"]

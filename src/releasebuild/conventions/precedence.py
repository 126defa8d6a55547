"""Which of two files in a folder a loader takes, so that an unlisted one cannot stand in for a listed one."""

import re
from collections.abc import Iterable, Iterator

_PREFERENCES = (
    # transformers takes a single file before an index, and diffusers an index before a single file.
    "model.safetensors model.safetensors.index.json pytorch_model.bin pytorch_model.bin.index.json",
    "diffusion_pytorch_model.safetensors.index.json diffusion_pytorch_model.safetensors "
    "diffusion_pytorch_model.bin.index.json diffusion_pytorch_model.bin",
    # vLLM takes a folder with this file for one in Mistral's format.
    "consolidated.safetensors model.safetensors model.safetensors.index.json",
    "adapter_model.safetensors adapter_model.bin",
    "pytorch_lora_weights.safetensors pytorch_lora_weights.bin",
    "learned_embeds.safetensors learned_embeds.bin",
    "open_clip_model.safetensors open_clip_pytorch_model.safetensors open_clip_pytorch_model.bin",
    # With PEFT installed, transformers then loads the adapter and the base model that it names.
    "adapter_config.json config.json",
    "tokenizer.json vocab.txt",
    "tokenizer.json vocab.json",
    "tokenizer.json tokenizer.model",
    "tokenizer.json spiece.model",
    "tokenizer.json sentencepiece.bpe.model",
    "chat_template.jinja chat_template.json",
)
_VARIANT = re.compile(r"(.+?(?:\.index)?)(\.(?!index\.)[\w-]+)?(\.(?:safetensors|bin|json))")
_DATA_SHARD = re.compile(r"(.*)-\d+-of-\d+(?:-[0-9a-f]+)?(\.(?:parquet|arrow|tar|jsonl|csv)(?:\.\w+)?)")


def shadowing(listed: Iterable[str], unlisted: Iterable[str]) -> dict[str, str]:
    """Each unlisted file that a loader would read in place of a listed one, or as more of it, with that file."""
    ranked = [(name, group, rank) for name in unlisted for group, rank in _ranks(name)]
    best: dict[tuple[object, ...], tuple[int, str]] = {}
    for name in listed if ranked else ():
        for group, rank in _ranks(name):
            best[group] = min(best.get(group, (rank, name)), (rank, name))
    return {name: best[group][1] for name, group, rank in sorted(ranked) if group in best and rank <= best[group][0]}


def _ranks(name: str) -> Iterator[tuple[tuple[object, ...], int]]:
    """The groups of files that compete with this one, and its place in each."""
    folder, _, base = name.rpartition("/")
    if shard := _DATA_SHARD.fullmatch(base):  # `datasets` globs for these, and so takes those of two exports
        yield (folder, *shard.groups()), 0
    variant = ""
    if parts := _VARIANT.fullmatch(base):
        base, variant = parts[1] + parts[3], parts[2] or ""
    for order in _PREFERENCES:
        if base in order and base in (names := order.split()):
            yield (folder, order, variant), names.index(base)

"""Tiny chat models, and the code of inference-check's child process run in this one."""

import json

import tokenizers
import torch
import transformers

from releasebuild.loaders.inference import examine
from releasebuild.loaders.protocol import Request
from support.tiny_models import tiny_model

END = 4
TEMPLATE = (
    "{% for m in messages %}{{ m.role }} {{ m.content }} <end> {% endfor %}"
    "{% if add_generation_prompt %}assistant {% endif %}"
)


def results(release, **options):
    options = {key: str(value) if key in ("reference", "base_model") else value for key, value in options.items()}
    return list(examine(release, Request(**{"prompts": ["w1 w2 w3"], "max_new_tokens": 4, **options})))


def findings(release, **options):
    return [result.name for result in results(release, **options) if result.name != "note"]


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def save_chat_model(folder, *, stops=True):
    """Whatever it is asked, it writes the end of its turn."""
    words = ["<pad>", "<s>", "</s>", "<unk>", "<end>", "user", "assistant", "w1", "w2", "w3"]
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    backend.add_special_tokens(["<end>"])
    tokenizer = transformers.TokenizersBackend(tokenizer_object=backend, unk_token="<unk>", chat_template=TEMPLATE)
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    model = tiny_model("LlamaForCausalLM")
    model.model.embed_tokens.weight.data[:, 0] = 1
    model.lm_head.weight.data[END, 0] = 1
    model.generation_config.eos_token_id = [2, END] if stops else 2
    model.save_pretrained(folder)

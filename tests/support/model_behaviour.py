"""Tiny model folders that load, but may not behave like the trained model. They are as in `model_folders`."""

import json

import numpy as np

from support.checkpoints import Stored, f32, safetensors_file
from support.gguf_files import plain_tensors
from support.model_folders import (
    EMBEDDING,
    HALF,
    LLAMA,
    LORA,
    adapter,
    classifier,
    filled,
    layer,
    llava,
    model,
    pipeline,
    without,
)

TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
CHATML = TURNS + "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
INST = "{% for m in messages %}{{ '[INST] %s [/INST]' % m.content if loop.first else m.content + '</s>' }}{% endfor %}"
IN_PARTS = CHATML.replace("m.content", "m.content[0].text")
VOCABULARY = {"a": 0, "<s>": 1, "</s>": 2, "<|im_start|>": 3, "<|im_end|>": 4}
UP = "model.layers.1.mlp.up_proj.weight"
TUNED = LLAMA | {UP: Stored("F32", [8, 4], f32(8, 4).data[:-4] + bytes(4))}
AS_HALF = {
    name: Stored("F16", t.shape, np.frombuffer(t.data, "<f4").astype("<f2").tobytes()) for name, t in LLAMA.items()
}
OTHER_HEAD = {"lm_head.weight": f32(6, 4, start=1)}
QUANTISED = {"quantization_config": {"quant_method": "bitsandbytes"}}
SCALES = {f"model.layers.{number}.mlp.up_proj.weight_scale": f32(1) for number in range(2)}
ROPE_4 = {"rope_theta": 5e5, "rope_scaling": {"type": "linear", "factor": 2.0}}
ROPE_5 = {"rope_parameters": {"rope_theta": 500000, "rope_type": "linear", "factor": 2.0}}
MTP = {"mtp.layers.0.fc.weight": f32(4, 4)}
SLICE = safetensors_file({"w": f32(2, 2)}, {"DCP_SHARDING_INFO": json.dumps({"w": {"saved_offsets": [2, 0]}})})
ONE_PART = {"split.no": 0, "split.count": 2, "split.tensors.count": 6}


def tokens(template=None, vocabulary=VOCABULARY, **settings):
    return {
        "tokenizer.json": {"model": {"vocab": vocabulary}},
        "tokenizer_config.json": {"bos_token": "<s>", "eos_token": "</s>"} | settings,
        **({"chat_template.jinja": template} if template else {}),
    }


def chat(template=CHATML, eos=(2, 4), tensors=LLAMA, **config):
    return model(tensors, **config) | tokens(template) | {"generation_config.json": {"eos_token_id": eos}}


def within(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def base(files):
    return within("base", files)


def lora(old, new):
    return adapter({name.replace(old, new): tensor for name, tensor in LORA.items()})


def unet(start):
    return pipeline("extra") | {
        "unet/diffusion_pytorch_model.safetensors": {"w": f32(2, 2, start=start)},
        "vae/diffusion_pytorch_model.safetensors": {"v": f32(2, 2)},
    }


SOUND = {
    "chat": chat(),
    "a template with CRLF": chat(CHATML.replace("\n", "\r\n")) | base(chat(tensors=TUNED)),
    "a format with no generation prompt": chat(INST, eos=2),
    "content in parts": chat(IN_PARTS),
    "a template that needs a system message": chat(
        "{{ raise_exception('') if messages[0].role != 'system' }}" + CHATML
    ),
    "a template for tools": chat() | {"additional_chat_templates/tool_use.jinja": "{{ tools[0].name }}"},
    "tags before the end": chat(CHATML.replace("<|im_end|>", "<s>answer<|im_end|>")),
    "an id with a decimal point": chat(eos=4.0),
    "stop strings": chat() | {"generation_config.json": {"eos_token_id": 2, "stop_strings": ["<|im_end|>"]}},
    "a reward model": classifier(2, eos_token_id=2) | tokens(CHATML),
    "a pad id of -1": chat(pad_token_id=-1),
    "a token that only the config adds": model(pad_token_id=5)
    | tokens(pad_token="<pad>", added_tokens_decoder={"5": {"content": "<pad>"}}),
    "tokens in SentencePiece's file": model(eos_token_id=5)
    | {"tokenizer_config.json": {"eos_token": "</s>"}, "tokenizer.model": "x"},
    "scales": model(LLAMA | SCALES, **QUANTISED),
    "packed": model(LLAMA | {"model.codes": filled("U8", b"a", 4, 4)}, **QUANTISED),
    "quantised on load": model(quantization_config={"quant_method": "bitnet", "quantization_mode": "online"}),
    "tied, and stored twice": model(tie_word_embeddings=True),
    "untied": model(LLAMA | OTHER_HEAD),
    "an image processor": llava() | {"processor_config.json": {"image_processor": {}}},
    "prompt tuning": adapter({"prompt_embeddings": f32(2, 4)}, peft_type="PROMPT_TUNING", num_virtual_tokens=2),
    "targets": adapter(target_modules=["q"]) | base(chat()),
    "tuned": chat(tensors=TUNED, **ROPE_5) | base(chat(**ROPE_4)),
    "tuned, without the tied head": model(
        {n: t for n, t in TUNED.items() if n != "lm_head.weight"}, tie_word_embeddings=True
    )
    | base(model(tie_word_embeddings=True)),
    "only the head is tuned": model(LLAMA | OTHER_HEAD) | base(model(without("lm_head"), tie_word_embeddings=True)),
    "a classifier on a frozen base": classifier(2) | base(model()),
    "quantised from its base": model(
        {name.replace("proj.weight", "proj.qweight"): t for name, t in LLAMA.items()} | SCALES, **QUANTISED
    )
    | base(model()),
    "from a quantised base": model(TUNED) | base(model(LLAMA | SCALES, **QUANTISED)),
    "renamed by a library": model(TUNED)
    | base(model({name.replace("norm.weight", "norm.gamma"): t for name, t in LLAMA.items()})),
    "a base without safetensors": model() | base({"config.json": {}, "pytorch_model.bin": "x"}),
    "one tuned part of a pipeline": unet(1) | base(unet(0)),
    "a series": within("1", model()) | within("2", model(TUNED)),
    "pipelines that share a part": within("1", unet(1)) | within("2", unet(2)),
    "a variant that repeats the default": model(HALF, dtype="float16") | {"model.fp16.safetensors": HALF},
    "GGUF": {"a.gguf": {}},
    "GGUF for chat": {"a-chat.gguf": {"template": CHATML, "tokenizer": "gpt2", "fields": {"tokenizer.ggml.pre": "x"}}},
    "GGUF in parts": {"a.gguf": {"split_max_tensors": 1}},
    "GGUF with a built-in template": {"a.gguf": {"template": "chatml"}},
    "GGUF that embeds": {"e5-instruct.gguf": {"fields": {"llama.pooling_type": 1}}},
}

FAILS = {
    "a template that does not parse": (chat("{% for m in messages %}"), "invalid-chat-template"),
    "a listed template that does not parse": (
        model() | tokens(chat_template=[{"name": "rag", "template": "{{"}]),
        "invalid-chat-template",
    ),
    "a template in Latin-1": (chat("é".encode("latin-1")), "invalid-chat-template"),
    "an end beyond the vocabulary": (chat(eos=[4, 6]), "eos-out-of-range"),
    "an end in the only config": (model(eos_token_id=6), "eos-out-of-range"),
    "an end in an unknown architecture": (model(eos_token_id=6, model_type="mine"), "eos-out-of-range"),
    "plain weights": (model(LLAMA | {"logit_scale": f32(1)}, **QUANTISED), "not-quantised"),
    "slices": ({"model.safetensors": SLICE}, "rank-slices"),
    "not GGUF": ({"a.gguf": "text"}, "damaged-gguf"),
    "a missing part": ({"a-00001-of-00002.gguf": {"fields": ONE_PART}}, "damaged-gguf"),
    "a renamed part": ({"a.gguf": {"fields": ONE_PART}}, "damaged-gguf"),
    "parts of two splits": (
        {
            "a-00001-of-00002.gguf": {"fields": ONE_PART},
            "a-00002-of-00002.gguf": {"tensors": {"w": np.ones(2, "f4")}, "fields": ONE_PART | {"split.no": 1}},
        },
        "damaged-gguf",
    ),
    "too few rows in GGUF": (
        {"a.gguf": {"tensors": plain_tensors() | {"token_embd.weight": np.ones((3, 32), "f2")}}},
        "damaged-gguf",
    ),
    "an end beyond GGUF's vocabulary": ({"a.gguf": {"eos": 4}}, "eos-out-of-range"),
    "a GGUF template that does not parse": ({"a.gguf": {"template": "{% if %}"}}, "invalid-chat-template"),
}

WARNS = {
    "a template that raises": (chat("{{ raise_exception('no') }}"), "failing-chat-template"),
    "a template that drops the text": (chat(CHATML.replace("m.content", "m.text")), "failing-chat-template"),
    "a byte order mark": (chat("\ufeff" + CHATML), "failing-chat-template"),
    "never a generation prompt": (chat(TURNS), "no-generation-prompt"),
    "always a generation prompt": (chat(TURNS + "<|im_start|>assistant\n"), "no-generation-prompt"),
    "another end": (chat(eos=2), "turn-does-not-stop"),
    "an end that generate does not read": (chat(eos=None, eos_token_id=4), "turn-does-not-stop"),
    "the end of the text after it": (chat(CHATML + "{{ eos_token if messages[1] }}", eos=2), "turn-does-not-stop"),
    "an end that is no token": (chat(CHATML.replace("im_end", "eot_id")), "turn-does-not-stop"),
    "an adapter with a new end": (adapter() | tokens(CHATML) | base(model(eos_token_id=2)), "turn-does-not-stop"),
    "a pad id beyond the embedding": (chat(pad_token_id=6), "unknown-token"),
    "a pad id beyond the tokenizer": (chat(pad_token_id=5), "unknown-token"),
    "an end that generate does not use": (chat(eos_token_id=6), "unknown-token"),
    "a pad token that is missing": (model() | tokens(pad_token={"content": "<pad>"}), "unknown-token"),
    "a listed token that is missing": (model() | tokens(additional_special_tokens=["<x>"]), "unknown-token"),
    "an adapter with a new token": (
        adapter() | tokens(vocabulary=VOCABULARY | {"<pad>": 6}, pad_token="<pad>") | base(model()),
        "unknown-token",
    ),
    "a pad id beyond GGUF's": ({"a.gguf": {"fields": {"tokenizer.ggml.padding_token_id": 9}}}, "unknown-token"),
    "two matrices": (model(LLAMA | OTHER_HEAD, tie_word_embeddings=True), "tied-but-different"),
    "no processor": (llava(), "missing-processor"),
    "a processor without images": (llava() | {"processor_config.json": {"patch_size": 4}}, "missing-processor"),
    "no prefix": (lora("base_model.model.", ""), "adapter-names"),
    "the adapter's name": (lora(".weight", ".mine.weight"), "adapter-names"),
    "other targets": (adapter(target_modules=["v"]), "adapter-names"),
    "slices below the model": (model() | {"sharded/a.safetensors": SLICE}, "rank-slices"),
    "the base itself": (model() | base(model()), "same-as-base"),
    "the base, cast": (model(AS_HALF, dtype="float16") | base(model()), "same-as-base"),
    "the base, with its prefix": (
        model() | base(model({name.removeprefix("model."): t for name, t in LLAMA.items()})),
        "same-as-base",
    ),
    "the base, with its tied head": (model() | base(model(without("lm_head"))), "same-as-base"),
    "the base pipeline": (unet(0) | base(unet(0)), "same-as-base"),
    "a lost module": (model(TUNED) | base(model(LLAMA | MTP)), "lost-tensors"),
    "a lost layer": (model(TUNED) | base(model(LLAMA | layer(2), architectures=["Other"])), "lost-tensors"),
    "a lost bias": (model(TUNED) | base(model(LLAMA | {"lm_head.bias": f32(6)})), "lost-tensors"),
    "a module lost in quantising": (model(LLAMA | SCALES, **QUANTISED) | base(model(LLAMA | MTP)), "lost-tensors"),
    "a lost template": (chat(None, tensors=TUNED) | base(chat()), "changed-chat-template"),
    "another template": (chat(IN_PARTS, tensors=TUNED) | base(chat()), "changed-chat-template"),
    "another theta": (model(TUNED, rope_theta=1e4) | base(model(rope_theta=5e5)), "changed-positions"),
    "lost scaling": (model(TUNED, rope_theta=5e5) | base(model(**ROPE_5)), "changed-positions"),
    "new scaling": (model(TUNED, **ROPE_5) | base(model(rope_theta=5e5)), "changed-positions"),
    "a step twice": (
        within("1", model()) | within("2", model(LLAMA | {EMBEDDING: f32(6, 4, start=1)})) | within("3", model()),
        "equal-checkpoints",
    ),
    "BPE without a pre-tokenizer": ({"a.gguf": {"tokenizer": "gpt2"}}, "no-pre-tokenizer"),
    "an instruct model": ({"a.gguf": {"fields": {"general.finetune": "Instruct"}}}, "gguf-without-template"),
    "a source with a template": ({"a.gguf": {}} | base(chat()), "gguf-without-template"),
}

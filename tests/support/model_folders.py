"""Tiny model folders, as tables of files: sound ones, and ones with one fault and the finding that it draws."""

import json
import math
import re

from support.checkpoints import Stored, f32, safetensors_file, use_step
from support.gguf_files import write_gguf

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "transformers_version": "5.0.0",
    "dtype": "float32",
    "tie_word_embeddings": False,
    "vocab_size": 6,
    "hidden_size": 4,
    "intermediate_size": 8,
    "num_hidden_layers": 2,
}
EMBEDDING = "model.embed_tokens.weight"
EMPTY = Stored("F32", [0], b"")


def layer(number):
    shapes = {"mlp.up_proj": (8, 4), "mlp.down_proj": (4, 8), "input_layernorm": (4,)}
    return {f"model.layers.{number}.{name}.weight": f32(*shape) for name, shape in shapes.items()}


def filled(dtype, element, *shape):
    return Stored(dtype, list(shape), element * math.prod(shape))


LLAMA = {EMBEDDING: f32(6, 4), **layer(0), **layer(1), "model.norm.weight": f32(4), "lm_head.weight": f32(6, 4)}
HALF = {name: filled("F16", b"\0\x3c", *tensor.shape) for name, tensor in LLAMA.items()}
LORA = {"base_model.model.q.lora_A.weight": f32(2, 4), "base_model.model.q.lora_B.weight": f32(4, 2)}
ADAPTER = {"peft_type": "LORA", "r": 2, "base_model_name_or_path": "acme/tiny"}
MASK = {"tokenizer.json": {"added_tokens": [{"id": 6, "content": "<mask>"}]}}
NARROW = {"model.layers.1.mlp.up_proj.weight": f32(4, 4)}
T5 = {"model_type": "t5", "num_layers": 1, "num_decoder_layers": 1}
T5_ENCODER = {"shared.weight": f32(6, 4), "encoder.block.0.layer.0.layer_norm.weight": f32(4)}
T5_ENCODER["encoder.final_layer_norm.weight"] = f32(4)
CLIP = {f"text_model.encoder.layers.{number}.layer_norm1.weight": f32(4) for number in range(2)}
CLIP["text_model.embeddings.token_embedding.weight"] = f32(6, 4)
CLIP["text_model.final_layer_norm.weight"] = f32(4)


def without(word):
    return {name: tensor for name, tensor in LLAMA.items() if word not in name}


def zeroed(word, tensors=LLAMA, element=b"\0\0\0\0"):
    return tensors | {name: filled("F32", element, *t.shape) for name, t in tensors.items() if word in name}


def model(tensors=LLAMA, **config):
    return {"model.safetensors": tensors, "config.json": CONFIG | config}


def sharded(**metadata):
    shard = "model-00001-of-00001.safetensors"
    return {
        shard: LLAMA,
        "model.safetensors.index.json": {"metadata": metadata, "weight_map": dict.fromkeys(LLAMA, shard)},
    }


def renamed(old, new):
    return model({re.sub(old, new, name): tensor for name, tensor in LLAMA.items()})


def llava(tower="vision_tower.vision_model.encoder.layers", tensors=LLAMA, **changes):
    tensors = {f"language_model.{name}": tensor for name, tensor in tensors.items()}
    tensors |= {f"{tower}.{number}.layer_norm1.weight": f32(4) for number in range(2) if tower}
    parts = {"text_config": CONFIG, "vision_config": {"num_hidden_layers": 2}} | changes
    return model(tensors, model_type="llava", architectures=["LlavaForConditionalGeneration"], **parts)


def adapter(tensors=LORA, **config):
    return {"adapter_model.safetensors": tensors, "adapter_config.json": ADAPTER | config}


def classifier(rows, **config):
    head = {"score.weight": f32(rows, 4)} if rows else {}
    return model(without("lm_head") | head, architectures=["LlamaForSequenceClassification"], **config)


def deep(count=4, *lacking, changed=(), **config):
    tensors = LLAMA | {name: tensor for number in range(count) for name, tensor in layer(number).items()}
    kept = {name: tensor for name, tensor in tensors.items() if not any(word in name for word in lacking)}
    return model(kept | dict(changed), **{"num_hidden_layers": count} | config)


def flux(**changes):
    tensors = {"x_embedder.weight": f32(8, 4)}
    tensors |= {f"transformer_blocks.{number}.attn.to_q.weight": f32(8, 8) for number in range(2)}
    config = {"_class_name": "FluxTransformer2DModel", "_diffusers_version": "0.30", "in_channels": 4, "num_layers": 2}
    return {"diffusion_pytorch_model.safetensors": tensors, "config.json": config | changes}


def modules(path, kind):
    return {"modules.json": [{"path": path, "type": f"sentence_transformers.models.{kind}"}]}


def tokenizer(count, added=()):
    vocabulary = {f"w{number}": number for number in range(count)}
    return {"tokenizer.json": {"model": {"vocab": vocabulary}, "added_tokens": [{"id": id} for id in added]}}


def settings(name, **more):
    return {"tokenizer_config.json": {"tokenizer_class": name, **more}}


def pipeline(*lacking):
    components = {"unet": ["diffusers", "UNet2DModel"], "scheduler": ["diffusers", "DDPMScheduler"]}
    files = {
        "model_index.json": {"_class_name": "DDPMPipeline", "checker": [None, None], "size": [8, 8], **components},
        "unet/config.json": {"_class_name": "UNet2DModel"},
        "unet/diffusion_pytorch_model.safetensors": {"w": f32(2, 2)},
        "scheduler/scheduler_config.json": {},
        "extra.safetensors": {"w": f32(2)},
    }
    return {name: content for name, content in files.items() if not name.startswith(lacking)}


def code(target="net.Net", **files):
    return model(auto_map={"AutoModel": target}) | {f"{name}.py": text for name, text in files.items()}


def write(project, files, ruleset=None, **options):
    """A GGUF file is given as the options of `write_gguf`. Files in `base/` are the base model."""
    for name, content in files.items():
        if name.endswith(".gguf") and isinstance(content, dict):
            write_gguf(project.root / "src" / name, **content)
            continue
        if isinstance(content, dict | list):
            content = safetensors_file(content) if name.endswith(".safetensors") else json.dumps(content)
        project.write(name if name.startswith("base/") else f"src/{name}", content)
    if any(name.startswith("base/") for name in files):
        options["base_model"] = "base"
    use_step(project, "model-check", **options)
    if ruleset:
        project.write("release.toml", f'ruleset = "{ruleset}"\n'.encode() + project.read("release.toml"))


SOUND = {
    "plain": model() | tokenizer(6) | settings("LlamaTokenizer"),
    "tied": model(without("lm_head"), tie_word_embeddings=True),
    "tied, stored as the head": model(without("embed"), tie_word_embeddings=True),
    "no language model": classifier(2),
    "three labels": classifier(3, id2label=dict.fromkeys("012", "x")),
    "a config of the variant": model(dtype="float16") | {"model.fp16.safetensors": HALF},
    "modules to save": adapter(LORA | {"base_model.model.score.weight": f32(2, 4)}, modules_to_save=["cls", "score"]),
    "a module with weights": model() | modules("", "Transformer"),
    "for sentence-transformers": model(without("lm_head")) | {"modules.json": [{"path": ""}]},
    "without the base model's prefix": renamed(r"^model\.", ""),
    "multimodal": llava(),
    "a tower under an older name": llava(tower="visual.blocks"),
    "a tower of another type": llava(text_config={"model_type": "mine", "hidden_size": 9}),
    "an encoder alone": model(T5_ENCODER, **T5, architectures=["T5EncoderModel"]),
    "an older prefix": model(CLIP, model_type="clip_text_model"),
    "the base model's prefix twice": renamed("^", "model."),
    "a last mask token": model() | MASK,
    "padded embedding": model() | tokenizer(4),
    "a layer for speculation": model(LLAMA | layer(2)),
    "layers for speculation": deep(5, num_hidden_layers=2, num_nextn_predict_layers=3),
    "a layer of another kind": deep(4, "2.mlp", changed={"model.layers.2.mlp.experts.gate_up_proj": f32(2, 8, 4)}),
    "a layer that the config lists": deep(4, "2.input", skipped_layers=[2]),
    "a layer with settings of its own": deep(changed=NARROW, per_layer_config={"1": {"intermediate_size": 4}}),
    "a type for each layer": deep(4, "2.input", layer_types=["full", "full", "linear", "full"]),
    "one layer with a buffer": deep(2, changed={"model.layers.0.rotary_emb.inv_freq": f32(2)}),
    "one quantised layer": deep(
        2,
        changed={
            "model.layers.0.mlp.up_proj.weight": filled("F8_E4M3", b"8", 8, 4),
            "model.layers.0.mlp.up_proj.weight_scale": f32(1),
        },
    ),
    "a bias in T5's first layer": model(
        T5_ENCODER
        | {"encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight": f32(2, 2)}
        | {"encoder.block.1.layer.0.layer_norm.weight": f32(4)},
        **T5 | {"num_layers": 2},
        architectures=["T5EncoderModel"],
    ),
    "an unknown model's last layer": deep(4, "3.input", model_type="mine"),
    "an unknown model's every other layer": deep(5, "1.input", "3.input", model_type="mine"),
    "another library's config": {"model.safetensors": LORA, "config.json": {"layers": 5}}
    | tokenizer(4)
    | settings("X"),
    "diffusers": flux(),
    "a LoRA that saves only B": adapter({f"{name}.lora_B.weight": f32(4, 2) for name in "qkv"}),
    "packed": model(LLAMA | {EMBEDDING: filled("U32", b"abcd", 6, 1)}, quantization={"bits": 8}),
    "packed as floats": model(LLAMA | {EMBEDDING: f32(3, 1)}, quantization_config={"quant_method": "bitsandbytes"}),
    "packed head": model(without("lm_head") | {"lm_head.qweight": filled("I32", b"abcd", 1, 6)}),
    "unknown architecture": model(model_type="mine", num_hidden_layers=9, vocab_size=3),
    "own code": code(net="") | model(auto_map={"AutoModel": "net.Net"}, num_hidden_layers=9),
    "code elsewhere": code("acme/code--net.Net"),
    "code above": {f"onnx/{name}": each for name, each in code().items()} | {"net.py": ""},
    "code in a circle": code(net="from .ops import a", ops="from .net import b"),
    "one zero tensor": model(zeroed("1.mlp.down_proj")),
    "one empty tensor": model(LLAMA | {"model.unused": EMPTY}),
    "pruned AdaLoRA": adapter({"q.lora_A": f32(0, 4), "q.lora_B": f32(4, 0), "v.lora_A": f32(1, 4)}),
    "bytes": model() | settings("ByT5Tokenizer"),
    "sentencepiece": model() | settings("LlamaTokenizer") | {"tokenizer.model": "x"},
    "own tokenizer": model() | settings("Mine", auto_map={"AutoTokenizer": ["t.Mine", None]}) | {"t.py": ""},
    "unread paths": model(_name_or_path="/runs/1") | tokenizer(4) | settings("X", special_tokens_map_file="/a/b"),
    "NaN in a config": model(limit=math.nan),
    "a variant beside the default": model() | {"model.fp16.safetensors": HALF},
    "named weights": {"best.safetensors": LLAMA, "config.json": CONFIG | {"transformers_weights": "best.safetensors"}},
    "adapter": adapter(),
    "adapter of two ranks": adapter(r=4, rank_pattern={"q": 2}),
    "pipeline": pipeline(),
    "flat pipeline": {name.rpartition("/")[2]: content for name, content in pipeline().items()},
    "Normalize": model() | {"modules.json": [{"path": "2_Normalize", "type": "models.Normalize"}]},
}

FAILS = {
    "ungathered": (model(dict.fromkeys(LLAMA, EMPTY)), "empty-matrices"),
    "ungathered but the norms": (model({n: EMPTY if t.shape[1:] else t for n, t in LLAMA.items()}), "empty-matrices"),
    "compiled": (renamed("^", "_orig_mod."), "wrapper-names"),
    "checkpointed": (renamed(r"\.mlp", "._checkpoint_wrapped_module.mlp"), "wrapper-names"),
    "data parallel": (renamed("^", "module."), "wrapper-names"),
    "Lightning": (renamed("^", "net."), "wrapper-names"),
    "inside PEFT": (renamed("^", "base_model.model."), "wrapper-names"),
    "an unmerged adapter": (renamed("up_proj", "up_proj.base_layer"), "wrapper-names"),
    "data parallel in diffusers": (
        {"diffusion_pytorch_model.safetensors": {"module.w": f32(2, 2)}, "config.json": {"_diffusers_version": "0.30"}},
        "wrapper-names",
    ),
    "a tower with fewer layers": (llava(text_config={"model_type": "llama", "num_hidden_layers": 3}), "missing-layers"),
    "more rows": (model(vocab_size=5), "shape-mismatch"),
    "fewer rows": (model(vocab_size=7), "shape-mismatch"),
    "narrower": (model(hidden_size=8), "shape-mismatch"),
    "half of each MLP": (model(intermediate_size=16), "shape-mismatch"),
    "empty embedding": (model(LLAMA | {EMBEDDING: EMPTY}), "shape-mismatch"),
    "another rank": (adapter(r=4), "shape-mismatch"),
    "a LoRA of two ranks": (adapter(LORA | {"base_model.model.q.lora_B.weight": f32(4, 1)}), "shape-mismatch"),
    "fewer layers": (model(num_hidden_layers=10**12), "missing-layers"),
    "a gap in the layers": (model(without("layers.0")), "missing-layers"),
    "a tensor of the first layer": (deep(2, "0.input"), "missing-tensor"),
    "a tensor of the last layer": (deep(4, "3.mlp.up_proj"), "missing-tensor"),
    "a tensor of a tower": (llava(tensors=without("1.mlp.up_proj")), "missing-tensor"),
    "the last norm": (model(without("model.norm")), "missing-tensor"),
    "half a LoRA": (adapter(LORA | {"base_model.model.v.lora_A.weight": f32(2, 4)}), "missing-tensor"),
    "one narrow matrix": (deep(changed=NARROW), "shape-mismatch"),
    "other channels in diffusers": (flux(in_channels=8), "shape-mismatch"),
    "fewer layers in diffusers": (flux(num_layers=3), "missing-layers"),
    "no head": (model(without("lm_head")), "missing-head"),
    "no classifier": (classifier(0), "missing-head"),
    "a classifier for other labels": (classifier(2, id2label=dict.fromkeys("012", "x")), "missing-head"),
    "no dense weights": (model() | modules("2", "Dense") | {"2/config.json": {}}, "missing-component"),
    "no encoder": ({"2/model.safetensors": {"w": f32(2)}} | modules("", "Transformer"), "missing-component"),
    "no embedding": (model(without("embed")), "missing-embedding"),
    "tied, and stored as neither": (deep(2, "embed", "lm_head", tie_word_embeddings=True), "missing-embedding"),
    "cut short": ({"model.safetensors": safetensors_file(LLAMA)[:-1]}, "damaged-checkpoint"),
    "a single file beside shards": (model() | sharded(), "stale-checkpoint"),
    "no vocabulary": (model() | settings("LlamaTokenizer") | {"merges.txt": ""}, "missing-vocabulary"),
    "no merges": (model() | settings("GPT2Tokenizer") | {"vocab.json": {"a": 0}}, "missing-vocabulary"),
    "no code": (code(), "missing-code"),
    "no imported code": (code(net="import os\r\nfrom .ops import a\r\n"), "missing-code"),
    "no tokenizer code": (model() | settings("Mine", auto_map=["t.Mine", None]), "missing-code"),
    "no component": (pipeline("unet"), "missing-component"),
    "no component's weights": (pipeline("unet/diffusion"), "missing-component"),
    "no component's config": (pipeline("unet/config"), "missing-component"),
    "no scheduler": (pipeline("scheduler"), "missing-component"),
    "no pooling": (model() | {"modules.json": [{"path": "1_Pooling"}]}, "missing-component"),
    "no named weights": (model(transformers_weights="best.safetensors"), "missing-component"),
    "renamed adapter": ({"model.safetensors": LORA, "adapter_config.json": ADAPTER}, "missing-component"),
    "no config": ({"model.safetensors": LLAMA, "generation_config.json": {}}, "missing-component"),
    "no adapter config": ({"adapter_model.safetensors": LORA, "README.md": "#"}, "missing-component"),
    "byte order mark": (model() | {"config.json": "{}".encode("utf-8-sig")}, "unreadable-config"),
    "UTF-16": (model() | {"tokenizer.json": "{}".encode("utf-16-le")}, "unreadable-config"),
    "Latin-1": (model() | {"generation_config.json": '{"é": 1}'.encode("latin-1")}, "unreadable-config"),
    "a list": (model() | {"config.json": []}, "unreadable-config"),
}

WARNS = {
    "another total size": (sharded(total_size=1), "total-size"),
    "zero layer": (model(zeroed("layers.1.mlp")), "zero-layer"),
    "negative zeros": (model(zeroed("layers.1", element=b"\0\0\0\x80")), "zero-layer"),
    "all zero": ({"a.safetensors": zeroed("", {"a": f32(2, 2), "b": f32(2, 2)})}, "zero-layer"),
    "untrained": (adapter(zeroed("lora_B", LORA)), "untrained-adapter"),
    "a tensor of an unknown model": (deep(4, "2.input", model_type="mine"), "odd-layer"),
    "a matrix without a config": ({"a.safetensors": deep(changed=NARROW)["model.safetensors"]}, "odd-layer"),
    "a smaller model's config": (deep(4, num_hidden_layers=2), "extra-layers"),
    "more layers in diffusers": (flux(num_layers=1), "extra-layers"),
    "a config of training": (model() | {"config.json": {"layers": 5}} | tokenizer(4) | settings("X"), "no-model-type"),
    "no vision tower": (llava(tower=None), "missing-part"),
    "many tokens": (model() | tokenizer(7), "large-tokenizer"),
    "stored as the head": (model(without("embed"), tie_word_embeddings=True) | tokenizer(7), "large-tokenizer"),
    "a mask that is used": (model(architectures=["LlamaForMaskedLM"]) | MASK, "large-tokenizer"),
    "an added token": (model() | tokenizer(6, added=[6]), "large-tokenizer"),
    "many lines": (model() | settings("BertTokenizer") | {"vocab.txt": "a\r\n" * 7}, "large-tokenizer"),
    "variant": ({"model.bf16.safetensors": HALF}, "wrong-dtype"),
    "config's dtype": (model(HALF), "wrong-dtype"),
    "older config's dtype": (model(dtype=None, torch_dtype="bfloat16"), "wrong-dtype"),
    "absolute": (adapter(base_model_name_or_path="/models/tiny"), "local-path"),
    "Windows": (adapter(base_model_name_or_path="D:\\tiny"), "local-path"),
    "relative": (model(mm_vision_tower="./clip"), "local-path"),
    "deep": (model(mm_vision_tower="runs/4/clip"), "local-path"),
    "another library's names": (model({"blocks.0.w": f32(2, 2)}), "foreign-names"),
    "another name": ({"last.safetensors": LLAMA, "config.json": CONFIG}, "misplaced-weights"),
    "beside a value head": (model({f"lm.{n}": t for n, t in LLAMA.items()} | {"v.w": f32(4)}), "foreign-names"),
    "wrapped twice": (adapter({f"base_model.model.{name}": each for name, each in LORA.items()}), "foreign-names"),
    "no module to save": (adapter(modules_to_save=["lm_head"]), "missing-part"),
    "not for diffusers": ({"model.safetensors": LORA, "config.json": {"_diffusers_version": "1"}}, "misplaced-weights"),
    "buried": ({"run/model.safetensors": LLAMA, "config.json": CONFIG}, "misplaced-weights"),
}

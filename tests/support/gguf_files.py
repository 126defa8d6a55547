"""Tiny GGUF files, written by llama.cpp's own package."""

import gguf
import numpy as np

TOKENS = ["<unk>", "<s>", "</s>", "a"]


def write_gguf(path, tensors=None, *, tokenizer="llama", eos=2, template=None, fields=(), **options):
    """`tensors` are arrays, or pairs of packed bytes and their type. Returns the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_tokenizer_model(tokenizer)
    writer.add_token_list(TOKENS)
    writer.add_token_scores([0.0] * len(TOKENS))
    writer.add_eos_token_id(eos)
    if template:
        writer.add_chat_template(template)
    for key, value in dict(fields).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.STRING if type(value) is str else gguf.GGUFValueType.UINT32)
    for name, tensor in (plain_tensors() if tensors is None else tensors).items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def plain_tensors():
    q8 = gguf.GGMLQuantizationType.Q8_0
    return {
        "token_embd.weight": np.ones((len(TOKENS), 32), "f2"),
        "blk.0.attn_q.weight": (gguf.quantize(np.ones((16, 32), "f4"), q8), q8),
        "output_norm.weight": np.ones(32, "f4"),
    }

"""What rules need to know of GGUF files."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

import releasebuild.api as rb
from releasebuild.checks.model.reading.checkpoints import tensor_types
from releasebuild.checks.model.reading.tensor_table import fold
from releasebuild.checks.model.release import GgufFile
from releasebuild.conventions.chat_templates import TemplateTrial, try_template
from releasebuild.formats.errors import FormatError, LimitError
from releasebuild.formats.weights.gguf import GgufArray, read_gguf

_KEPT = re.compile(
    r"general\.(type|finetune)|split\.(no|count|tensors\.count)|\w+\.pooling_type"
    r"|tokenizer\.ggml\.(model|pre|tokens|\w+_token_id)"
)
"""The metadata that rules read. Other keys may hold a machine's paths, which must stay out of the lock."""
_TEMPLATE = "tokenizer.chat_template"


def read_gguf_files(ctx: rb.Context) -> list[GgufFile]:
    files = [file for file in ctx.inputs if file.name.lower().endswith(".gguf")]
    found = []
    for file, facts in zip(files, ctx.learn("gguf", files, partial(map, _describe)), strict=True):
        trials = [TemplateTrial(*each) for each in facts.pop("trials", ())]
        found.append(GgufFile(file, tensor_types(facts.pop("tensors", ())), trials, **facts))
    return found


def _describe(file: rb.InputFile) -> dict[str, Any]:
    try:
        with file.open() as stream:
            metadata, tensors, big_endian = read_gguf(stream)
    except LimitError as error:
        return {"unchecked": f"it {error}"}
    except FormatError as error:
        return {"damage": [str(error), error.hint]}
    kept = {key: value.length if isinstance(value, GgufArray) else value for key, value in metadata.items()}
    tokens = {"bos_token": "<s>", "eos_token": "</s>"}
    unknown = sorted({tensor.dtype for tensor in tensors.values() if tensor.size is None})
    return {
        "tensors": fold({name: (tensor.dtype, tensor.shape) for name, tensor in tensors.items()}),
        "metadata": {key: v if type(v) is int else str(v)[:80] for key, v in kept.items() if _KEPT.fullmatch(key)},
        # llama.cpp also takes the name of a template that it has built in, such as `chatml`.
        "trials": [
            try_template(text, tokens, render=key == _TEMPLATE and "{" in text)
            for key, text in metadata.items()
            if key.startswith(_TEMPLATE) and text and isinstance(text, str)
        ],
        "can_scan": not big_endian,
        "unchecked": "its big-endian values" if big_endian else f"its tensors of {unknown[0]}" if unknown else None,
    }

"""What the files of weights hold. All of it goes through `ctx.learn`, so a later run does not need the files.

No question here depends on a config. So a changed config is judged by the answers that the lock has.
"""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import releasebuild.api as rb
from releasebuild.checkpoints.discovery import Source
from releasebuild.checks.model.reading.tensor_table import fold, unfold
from releasebuild.checks.model.release import GgufFile, ModelFolder, Weights
from releasebuild.conventions.architectures.layers import TensorType
from releasebuild.conventions.chat_templates import TemplateTrial, try_template
from releasebuild.conventions.numbering import find_gaps
from releasebuild.formats.errors import FormatError, LimitError
from releasebuild.formats.weights.distributed.hf_slices import is_rank_slice
from releasebuild.formats.weights.gguf import GgufArray, read_gguf
from releasebuild.formats.weights.index import read_index
from releasebuild.formats.weights.safetensors import read_header

_GGUF_KEYS = re.compile(
    r"general\.(type|finetune)|split\.(no|count|tensors\.count)|\w+\.pooling_type"
    r"|tokenizer\.ggml\.(model|pre|tokens|\w+_token_id)"
)
"""The metadata that rules read. Other keys may hold a machine's paths, which must stay out of the lock."""
_TEMPLATE_KEY = "tokenizer.chat_template"


def files_of(source: Source) -> dict[str, Any]:
    return {"shards": source.shards, "index": source.file if source.index and not source.problem else None}


def read_headers(files: Mapping[str, Any]) -> dict[str, Any]:
    """`damage` has rows of a shard's name, or None for the index, a message and a hint."""
    headers, damage = {}, list[tuple[str | None, str, str | None]]()
    for shard, file in files["shards"].items():
        try:
            with file.open() as stream:
                headers[shard] = read_header(stream)
        except FormatError as error:
            damage.append((shard, str(error), error.hint))
    if files["index"] and not damage:
        try:
            with files["index"].open() as stream:
                read_index(stream).check_against({shard: header.tensors for shard, header in headers.items()})
        except FormatError as error:
            damage.append((None, str(error), error.hint))
    tensors = {name: (t.dtype, t.shape) for header in headers.values() for name, t in header.tensors.items()}
    is_slice = any(is_rank_slice(header, shard) for shard, header in headers.items())
    return {"tensors": fold(tensors), "damage": damage, "is_slice": is_slice}


def weights_of(source: Source, folder: ModelFolder, facts: Mapping[str, Any]) -> Weights:
    """From the `facts` of `read_headers`. A checkpoint that is whole is also added to its folder."""
    damage = [rb.Finding(str(source.problem), source.file, hint=source.problem.hint)] if source.problem else []
    for shard, text, hint in facts["damage"]:
        damage.append(rb.Finding(text, source.shards.get(shard, source.file), hint=hint))
    if not facts["tensors"] and not damage:
        damage.append(rb.Finding("is an empty checkpoint: it holds no tensors", source.file))
    for gap in find_gaps(source.index.shards if source.index else source.shards):
        more = f" and the {gap.length - 1:,} after it" if gap.length > 1 else ""
        damage.append(rb.Finding(f"has a gap in the numbering of its shards: missing {gap.first}{more}", source.file))
    can_scan = not any(shard for shard, *_ in facts["damage"])
    weights = Weights(source, folder, tensor_types(facts["tensors"]), damage, facts["is_slice"], can_scan)
    if not damage:
        folder.checkpoints.append(weights)
    return weights


def tensor_types(rows: Sequence[Any]) -> dict[str, TensorType]:
    return {name: TensorType(dtype, tuple(shape)) for name, (dtype, shape) in sorted(unfold(rows).items())}


def read_gguf_files(ctx: rb.Context) -> list[GgufFile]:
    files = [file for file in ctx.inputs if file.name.lower().endswith(".gguf")]
    found = []
    for file, facts in zip(files, ctx.learn("gguf", files, partial(map, _describe_gguf)), strict=True):
        trials = [TemplateTrial(*each) for each in facts.pop("trials", ())]
        found.append(GgufFile(file, tensor_types(facts.pop("tensors", ())), trials, **facts))
    return found


def _describe_gguf(file: rb.InputFile) -> dict[str, Any]:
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
        "metadata": {key: v if type(v) is int else str(v)[:80] for key, v in kept.items() if _GGUF_KEYS.fullmatch(key)},
        # llama.cpp also takes the name of a template that it has built in, such as `chatml`.
        "trials": [
            try_template(text, tokens, render=key == _TEMPLATE_KEY and "{" in text)
            for key, text in metadata.items()
            if key.startswith(_TEMPLATE_KEY) and text and isinstance(text, str)
        ],
        "can_scan": not big_endian,
        "unchecked": "its big-endian values" if big_endian else f"its tensors of {unknown[0]}" if unknown else None,
    }

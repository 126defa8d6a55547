"""Whether the files of a checkpoint are all there and can be read, and whether a GGUF file has what llama.cpp needs."""

import math
import posixpath
import re

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.checks.model.release import Findings, GgufFile, ModelRelease, ModelRule, Weights
from releasebuild.conventions.model_config import parse_config
from releasebuild.conventions.model_files import CONFIG
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.gguf import part_names
from releasebuild.formats.weights.tensors.tensor import DTYPE_BITS

_FOR_CHAT = re.compile(r"(?<![a-z])(instruct|chat|it)(?![a-z])", re.IGNORECASE)


class DamagedCheckpoint(ModelRule):
    """A safetensors file is cut short, empty or not valid, a shard is missing, or the index and its shards disagree."""

    name = "damaged-checkpoint"

    def check(self, release: ModelRelease) -> Findings:
        return (finding for weights in release.all_checkpoints for finding in weights.damage)


class StaleCheckpoint(ModelRule):
    """A `model.safetensors` is beside an index of the same name. transformers loads it, and ignores the shards."""

    name = "stale-checkpoint"
    hint = "remove whichever is left over from an earlier save"

    def check(self, release: ModelRelease) -> Findings:
        sources = [weights.source for weights in release.all_checkpoints]
        indexes = {source.naming: source.name for source in sources if source.index}
        for source in sources:
            if (index := indexes.get(source.naming)) and not source.index and not source.problem:
                yield rb.Finding(f"is stale, or {index} beside it is: loaders take the single file first", source.file)


class RankSlices(ModelRule):
    """A file holds one rank's slices of the tensors, as torch's `HuggingFaceStorageWriter` saves them.

    This is only a warning for the slices that torch leaves in `sharded/`, below the joined model.
    """

    name = "rank-slices"
    since = "0.3"
    hint = "join the files of all ranks with torch-distributed-convert"

    def check(self, release: ModelRelease) -> Findings:
        joined = {each.folder.path for each in release.checkpoints if not each.is_rank_slice}
        for weights in (each for each in release.all_checkpoints if each.is_rank_slice):
            message = "holds one rank's slices of the tensors, not the whole model"
            if posixpath.dirname(weights.folder.path) in joined:
                yield rb.Finding(message, weights.file, hint="leave it out of the release", severity="warning")
            else:
                yield rb.Finding(message, weights.file)


class TotalSize(ModelRule):
    """An index states a wrong `total_size`, so it may be from another save."""

    name = "total-size"
    severity = "warning"

    def check_weights(self, weights: Weights) -> Findings:
        size = sum(math.prod(tensor.shape) * DTYPE_BITS[tensor.dtype] for tensor in weights.tensors.values()) // 8
        if (index := weights.source.index) and (stated := index.metadata.get("total_size", size)) != size:
            yield rb.Finding(f"states a total_size of {stated!r:.40}, but its tensors take {size} bytes")


class UnreadableConfig(ModelRule):
    """A config, tokenizer or index is not JSON in UTF-8 without a byte order mark, or an index has no `metadata`."""

    name = "unreadable-config"

    def check(self, release: ModelRelease) -> Findings:
        yield from release.unreadable
        # Our own reader of indexes accepts more than the loaders do.
        for weights in (each for each in release.all_checkpoints if each.source.index):
            try:
                index = parse_config(weights.file.path.read_bytes())
                if index.get("metadata") is None and CONFIG in weights.folder.files:
                    hint = 'add "metadata": {}, or pass the model through safetensors-reshard'
                    yield rb.Finding("has no metadata, which loaders require", weights.file, hint=hint)
            except FormatError as error:
                yield rb.Finding(str(error), weights.file, hint=error.hint)


class DamagedGguf(ModelRule):
    """A GGUF file is cut short or not valid, a part of a split model is missing, or the embedding lacks tokens."""

    name = "damaged-gguf"
    since = "0.3"

    def check(self, release: ModelRelease) -> Findings:
        by_path = {posixpath.normpath(each.file.spelled): each for each in release.gguf_files}
        for path, gguf in by_path.items():
            try:
                if gguf.damage:
                    raise FormatError(*gguf.damage)
                names = part_names(path, gguf.metadata)
                parts = [by_path[name] for name in names if name in by_path]
                if gguf is parts[0]:
                    _check_model(parts, [posixpath.basename(name) for name in names if name not in by_path])
            except FormatError as error:
                yield rb.Finding(str(error), gguf.file, hint=error.hint)


def _check_model(parts: list[GgufFile], missing: list[str]) -> None:
    if missing:
        raise FormatError(f"needs parts that are missing from the inputs: {listing(missing)}", "release all parts")
    if not all(part.metadata for part in parts):
        return
    tensors = {name: tensor for part in parts for name, tensor in part.tensors.items()}
    for part in parts if len(parts) > 1 else ():
        if (stated := part.metadata.get("split.tensors.count", len(tensors))) != len(tensors):
            message = f"its parts hold {len(tensors)} tensors, but one states that there are {stated}"
            raise FormatError(message, "the parts may come from different splits; split the model again")
    embedding, tokens = tensors.get("token_embd.weight"), parts[0].token_count
    if tokens and embedding and len(embedding.shape) == 2 and embedding.shape[0] < tokens:
        raise FormatError(f"has {tokens} tokens, but only {embedding.shape[0]} rows in token_embd", "convert it again")


class NoPreTokenizer(ModelRule):
    """A GGUF file with a BPE tokenizer has no `tokenizer.ggml.pre`, so llama.cpp splits text in another way."""

    name = "no-pre-tokenizer"
    severity = "warning"
    since = "0.3"
    hint = "convert it again with a current convert_hf_to_gguf.py"

    def check(self, release: ModelRelease) -> Findings:
        for gguf in release.gguf_files:
            if gguf.metadata.get("tokenizer.ggml.model") == "gpt2" and not gguf.metadata.get("tokenizer.ggml.pre"):
                yield rb.Finding("has no pre-tokenizer: tokenizer.ggml.pre is missing", gguf.file)


class GgufWithoutTemplate(ModelRule):
    """A GGUF file has no chat template, but its name says that it is a chat model, or its source has a template.

    The source is the `base_model`, or a model among the inputs. llama.cpp falls back to another model's template.
    """

    name = "gguf-without-template"
    severity = "warning"
    since = "0.3"
    hint = "put chat_template.jinja beside the model, and convert it again"

    def check(self, release: ModelRelease) -> Findings:
        source_has_one = (release.base and release.base.template) or any(each.templates for each in release.folders)
        for gguf in release.gguf_files:
            name = f"{posixpath.basename(gguf.file.name)} {gguf.metadata.get('general.finetune', '')}"
            is_embedder = any(key.endswith(".pooling_type") for key in gguf.metadata)
            if gguf.token_count and not gguf.trials and not is_embedder and (source_has_one or _FOR_CHAT.search(name)):
                yield rb.Finding("has no chat template: tokenizer.chat_template is missing", gguf.file)

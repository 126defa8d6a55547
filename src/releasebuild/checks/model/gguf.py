"""What llama.cpp needs in a GGUF file. It runs, and exits 0, with most of these faults."""

import posixpath
import re
from collections.abc import Iterator

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.checks.model.release import GgufFile, ModelRelease, ModelRule
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.gguf import part_names

_FOR_CHAT = re.compile(r"(?<![a-z])(instruct|chat|it)(?![a-z])", re.IGNORECASE)


class DamagedGguf(ModelRule):
    """A GGUF file is cut short or not valid, a part of a split model is missing, or the embedding lacks tokens."""

    name = "damaged-gguf"
    since = "0.3"

    def check(self, release: ModelRelease) -> Iterator[rb.Finding]:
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

    def check(self, release: ModelRelease) -> Iterator[rb.Finding]:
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

    def check(self, release: ModelRelease) -> Iterator[rb.Finding]:
        source_has_one = (release.base and release.base.template) or any(each.templates for each in release.folders)
        for gguf in release.gguf_files:
            name = f"{posixpath.basename(gguf.file.name)} {gguf.metadata.get('general.finetune', '')}"
            is_embedder = any(key.endswith(".pooling_type") for key in gguf.metadata)
            if gguf.token_count and not gguf.trials and not is_embedder and (source_has_one or _FOR_CHAT.search(name)):
                yield rb.Finding("has no chat template: tokenizer.chat_template is missing", gguf.file)

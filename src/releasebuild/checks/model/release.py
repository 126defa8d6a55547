"""What a rule of `model-check` gets. The manual describes the part that plugins may use."""

from __future__ import annotations

import hashlib
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import releasebuild.api as rb
from releasebuild.checkpoints.discovery import Files, Source
from releasebuild.checks.model.equality import Shards, are_equal
from releasebuild.conventions.architectures.known_model import KnownModel
from releasebuild.conventions.architectures.layers import Layers, TensorType, layers_of, stacks_in
from releasebuild.conventions.architectures.layouts import layout_of
from releasebuild.conventions.chat_templates import ChatTemplate, TemplateTrial
from releasebuild.conventions.model_config import Config, as_list, as_table, is_quantised, stated_ids
from releasebuild.conventions.model_files import ADAPTER_CONFIG, CONFIG, GENERATION_CONFIG, SUBFOLDER_INDEXES
from releasebuild.conventions.tensor_names import PLAIN_FLOATS
from releasebuild.conventions.weight_files import ADAPTER, SAFETENSORS

_PAIRS = ("encoder-decoder", "speech-encoder-decoder", "vision-encoder-decoder")
"""Each of these holds two models of any type, under `encoder` and `decoder`."""
# TransformerEngine's state, the ranks that AdaLoRA has pruned, and the ranges of quantisation observers.
_MAY_BE_EMPTY = re.compile(r"(_extra_state|lora_[ABE]|min_val|max_val)$")
_GENERATES = re.compile("CausalLM|LMHead|ConditionalGeneration")

Findings = Iterator[rb.Finding]


class Vocabulary(NamedTuple):
    file: rb.InputFile
    is_whole: bool
    """False if some tokens are in a file that cannot be read here, such as SentencePiece's."""
    size: int
    ids: Sequence[tuple[str, int]]
    """Of `eos_token` and the like."""
    unknown: Sequence[str]
    """The special tokens that it lacks."""
    turn_ending: Sequence[tuple[str, int]]
    """The tokens that the chat template writes after an answer, on the same line, with their ids."""


class BasePart(NamedTuple):
    """The base model, or one part of a base pipeline. The fields are as in `ModelFolder` and `Weights`."""

    shards: Shards
    tensors: Mapping[str, TensorType]
    class_name: str
    is_quantised: bool
    positions: Mapping[str, list[Any]]
    template: str | None
    stop_ids: list[int]
    embedding_rows: int


@dataclass(eq=False)
class ModelFolder:
    """A folder with a config or a checkpoint."""

    path: str
    files: dict[str, rb.InputFile]
    """The inputs that are directly in it, by name."""
    inputs: Files
    """All the step's inputs by path, since a config may name files in other folders."""
    configs: dict[str, Any] = field(default_factory=dict)
    """The JSON files that loaders read, parsed, by name. Vocabularies are left out."""
    checkpoints: list[Weights] = field(default_factory=list)
    templates: Sequence[ChatTemplate] = ()
    trials: Sequence[tuple[rb.InputFile, TemplateTrial]] = ()
    vocabulary: Vocabulary | None = None
    base: BasePart | None = None

    def file(self, name: str) -> rb.InputFile:
        return self.inputs[posixpath.join(self.path, name)]

    def table(self, name: str) -> Config:
        """A JSON file's object, or an empty one."""
        return as_table(self.configs.get(name))

    @property
    def config(self) -> Config:
        return self.table(CONFIG)

    def below(self, name: str = "") -> list[str]:
        """The paths, from this subfolder, of the inputs in it at any depth."""
        top = posixpath.normpath(posixpath.join(self.path, name)).rstrip("/") + "/"
        return [path.removeprefix(top) for path in self.inputs if top == "./" or path.startswith(top)]

    @property
    def models(self) -> list[Weights]:
        """The checkpoints that `config.json` describes: one for each variant."""
        if named := self.config.get("transformers_weights"):
            return [weights for weights in self.checkpoints if posixpath.basename(weights.source.name) == named]
        return [each for each in self.checkpoints if each.source.naming.stem in ("model", "diffusion_pytorch_model")]

    @property
    def part_name(self) -> str:
        """Such as `unet`, if this folder is one part of a pipeline or of a sentence encoder."""
        parent, name = posixpath.split(self.path)
        return name if any(posixpath.join(parent, index) in self.inputs for index in SUBFOLDER_INDEXES) else ""

    @property
    def class_name(self) -> str:
        return str(next(iter(as_list(self.config.get("architectures"))), ""))

    @property
    def generates_text(self) -> bool:
        is_encoder = "modules.json" in self.files or "Classification" in self.class_name or self.part_name
        return not is_encoder and (GENERATION_CONFIG in self.files or bool(_GENERATES.search(self.class_name)))

    @property
    def generation_file(self) -> str:
        """The config whose token ids `generate` uses."""
        return GENERATION_CONFIG if GENERATION_CONFIG in self.configs else CONFIG

    @property
    def stop_ids(self) -> list[int]:
        return stated_ids(self.table(self.generation_file)).get("eos_token_id", [])

    @property
    def template_digest(self) -> str | None:
        text = self.templates[0].text.replace("\r\n", "\n").strip("\ufeff \n") if self.templates else None
        return text and hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]

    @property
    def embedding_rows(self) -> int:
        """As the config states them, since an embedding may be packed. 0 if they are not known."""
        if known := [rows for each in self.models for model in each.known_models for *_, rows in model.embeddings]:
            return max(known)
        stated = {**self.config, **as_table(self.config.get("text_config"))}.get("vocab_size")
        held = {t.shape[0] for each in self.models for t in each.tensors.values() if len(t.shape) == 2}
        # Another architecture may add rows to what its config states.
        return stated if type(stated) is int and stated in held else 0


@dataclass(eq=False)
class Weights:
    """A safetensors checkpoint: one file, or an index and its shards."""

    source: Source
    folder: ModelFolder
    tensors: Mapping[str, TensorType]
    damage: Sequence[rb.Finding]
    is_rank_slice: bool = False
    can_scan: bool = True
    zeros: set[str] = field(default_factory=set)
    """The tensors that hold only zeros."""

    @property
    def file(self) -> rb.InputFile:
        return self.source.file

    @property
    def shards(self) -> Shards:
        return list(self.source.shards.values())

    @property
    def config(self) -> Config:
        """The `config.json` that describes it, or an empty one."""
        return self.folder.config if self in self.folder.models else {}

    @property
    def adapter_config(self) -> Config:
        is_adapter = posixpath.basename(self.source.name) == f"{ADAPTER}.{SAFETENSORS}"
        return self.folder.table(ADAPTER_CONFIG) if is_adapter else {}

    @cached_property
    def stacks(self) -> Mapping[str, Layers]:
        return stacks_in(self.tensors)

    @cached_property
    def ungathered(self) -> list[str]:
        """The tensors with no elements, if they outnumber the matrices. An emptied matrix has the shape [0] too."""
        empty = [name for name, t in self.tensors.items() if 0 in t.shape and t.dtype in PLAIN_FLOATS]
        empty = [name for name in empty if not _MAY_BE_EMPTY.search(name)]
        matrices = sum(len(t.shape) > 1 and 0 not in t.shape for t in self.tensors.values())
        return empty if len(empty) > matrices else []

    @cached_property
    def known_models(self) -> list[KnownModel]:
        """Its parts whose architecture is known."""
        config = self.config
        parts, loaded_as = {"": config}, ""
        if config.get("model_type") in _PAIRS and "auto_map" not in config:
            parts = {f"{key}.": as_table(config.get(key)) for key in ("encoder", "decoder")}
        # sentence-transformers loads the bare encoder, whichever class the config names.
        elif "modules.json" not in self.folder.files:
            loaded_as = self.folder.class_name
        return [
            KnownModel(part, layout, self.tensors, self.stacks, loaded_as, is_quantised(config), within)
            for within, part in parts.items()
            if (layout := layout_of(part)) and not self.ungathered
        ]

    @cached_property
    def heads(self) -> dict[str, list[str]]:
        """Each stored output matrix that could be tied, and the matrices of its shape outside the layers."""
        modules = {"lm_head", *(head for model in self.known_models for _, head in model.layout.heads)}
        matrices = {n: t for n, t in self.tensors.items() if t.dtype in PLAIN_FLOATS and not any(layers_of(n))}
        heads = [name for name in matrices if f".{name}".endswith(tuple(f".{module}.weight" for module in modules))]
        alike = {
            head: [n for n, t in matrices.items() if n != head and t.shape == matrices[head].shape] for head in heads
        }
        return {head: others for head, others in alike.items() if others}

    def is_tied(self, ctx: rb.Context, head: str) -> bool:
        return any(are_equal(ctx, self.shards, self.shards, {head: other}) for other in self.heads[head])

    @property
    def claims_tied(self) -> bool:
        stated = {**as_table(self.config.get("text_config")), **self.config}.get("tie_word_embeddings")
        return stated is True or any(model.layout.is_tied and not model.is_untied for model in self.known_models)


@dataclass(frozen=True)
class GgufFile:
    """A GGUF model, or one part of a split one."""

    file: rb.InputFile
    tensors: Mapping[str, TensorType]
    trials: Sequence[TemplateTrial]
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """Only the keys that built-in rules read. An array is given as its length."""
    damage: tuple[str, str | None] | None = None
    """A message and a hint."""
    unchecked: str | None = None
    can_scan: bool = False

    @property
    def shards(self) -> Shards:
        return [self.file]

    @property
    def token_count(self) -> int:
        return count if type(count := self.metadata.get("tokenizer.ggml.tokens")) is int else 0


@dataclass(frozen=True)
class ModelRelease:
    ctx: rb.Context
    files: Sequence[rb.InputFile]
    folders: Sequence[ModelFolder]
    all_checkpoints: Sequence[Weights]
    gguf_files: Sequence[GgufFile]
    unreadable: Sequence[rb.Finding]
    """Why some configs could not be parsed."""
    base: BasePart | None

    @property
    def checkpoints(self) -> list[Weights]:
        """Those that are whole."""
        return [weights for weights in self.all_checkpoints if not weights.damage]

    @property
    def trials(self) -> list[tuple[rb.InputFile, TemplateTrial]]:
        """Of all chat templates."""
        in_gguf = [(gguf.file, trial) for gguf in self.gguf_files for trial in gguf.trials]
        return [each for folder in self.folders for each in folder.trials] + in_gguf


class ModelRule(rb.Rule):
    """A rule that looks at one thing at a time. A finding with no file is that thing's, or a folder's `config.json`."""

    gate = "model-check"

    def check(self, release: ModelRelease) -> Findings:
        for folder in release.folders:
            yield from _about(folder.files.get(CONFIG), self.check_folder(folder))
        for weights in release.checkpoints:
            in_models = (self.check_model(model) for model in weights.known_models if model.prefixes)
            yield from _about(weights.file, chain(self.check_weights(weights), *in_models))

    def check_folder(self, folder: ModelFolder) -> Iterable[rb.Finding]:
        return ()

    def check_weights(self, weights: Weights) -> Iterable[rb.Finding]:
        return ()

    def check_model(self, model: KnownModel) -> Iterable[rb.Finding]:
        """Only for a model that has its architecture's names."""
        return ()


def _about(file: rb.InputFile | None, findings: Iterable[rb.Finding]) -> Findings:
    return (replace(finding, file=finding.file or file) for finding in findings)

"""What a rule of `model-check` gets. The manual describes the part that plugins may use."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import releasebuild.api as rb
from releasebuild.checkpoints.discovery import Files, Source
from releasebuild.conventions.architectures.known_model import KnownModel
from releasebuild.conventions.architectures.layers import Layers, TensorType, stacks_in
from releasebuild.conventions.architectures.layouts import layout_of
from releasebuild.conventions.model_config import Config, as_list, as_table, is_quantised
from releasebuild.conventions.model_files import ADAPTER_CONFIG, CONFIG
from releasebuild.conventions.tensor_names import PLAIN_FLOATS
from releasebuild.conventions.weight_files import ADAPTER, SAFETENSORS

_PAIRS = ("encoder-decoder", "speech-encoder-decoder", "vision-encoder-decoder")
"""Each of these holds two models of any type, under `encoder` and `decoder`."""
# TransformerEngine's state, the ranks that AdaLoRA has pruned, and the ranges of quantisation observers.
_MAY_BE_EMPTY = re.compile(r"(_extra_state|lora_[ABE]|min_val|max_val)$")


@dataclass(eq=False)
class ModelFolder:
    """A folder with a config or a checkpoint."""

    path: str
    files: dict[str, rb.InputFile]
    """The inputs that are directly in it, by name."""
    inputs: Files
    """All the step's inputs by path, since a config may name files in other folders."""
    configs: dict[str, Any] = field(default_factory=dict)
    """The JSON files that loaders read, parsed, by name."""
    checkpoints: list[Weights] = field(default_factory=list)

    def table(self, name: str) -> Config:
        """A JSON file's object, or an empty one."""
        return as_table(self.configs.get(name))

    def below(self, name: str = "") -> list[str]:
        """The paths, from this subfolder, of the inputs in it at any depth."""
        top = posixpath.normpath(posixpath.join(self.path, name)).rstrip("/") + "/"
        return [path.removeprefix(top) for path in self.inputs if top == "./" or path.startswith(top)]

    @property
    def models(self) -> list[Weights]:
        """The checkpoints that `config.json` describes: one for each variant."""
        if named := self.table(CONFIG).get("transformers_weights"):
            return [weights for weights in self.checkpoints if posixpath.basename(weights.source.name) == named]
        return [each for each in self.checkpoints if each.source.naming.stem in ("model", "diffusion_pytorch_model")]


@dataclass(eq=False)
class Weights:
    """A safetensors checkpoint: one file, or an index and its shards."""

    source: Source
    folder: ModelFolder
    tensors: Mapping[str, TensorType]
    damage: Sequence[rb.Finding]
    zeros: set[str] = field(default_factory=set)
    """The tensors that hold only zeros."""

    @property
    def file(self) -> rb.InputFile:
        return self.source.file

    @property
    def config(self) -> Config:
        """The `config.json` that describes it, or an empty one."""
        return self.folder.table(CONFIG) if self in self.folder.models else {}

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
        elif "modules.json" not in self.folder.files and (classes := as_list(config.get("architectures"))):
            loaded_as = str(classes[0])
        return [
            KnownModel(part, layout, self.tensors, self.stacks, loaded_as, is_quantised(config), within)
            for within, part in parts.items()
            if (layout := layout_of(part)) and not self.ungathered
        ]


@dataclass(frozen=True)
class ModelRelease:
    files: Sequence[rb.InputFile]
    folders: Sequence[ModelFolder]
    checkpoints: Sequence[Weights]
    """Those that are whole."""
    damaged: Sequence[Weights]
    unreadable: Sequence[rb.Finding]
    """Why some configs could not be parsed."""


class ModelRule(rb.Rule):
    """A rule that looks at one folder, checkpoint or known model at a time. The last two need not name the file."""

    gate = "model-check"

    def check(self, release: ModelRelease) -> Iterator[rb.Finding]:
        for folder in release.folders:
            yield from self.check_folder(folder)
        for weights in release.checkpoints:
            in_models = (self.check_model(model) for model in weights.known_models if model.prefixes)
            for finding in chain(self.check_weights(weights), *in_models):
                yield replace(finding, file=finding.file or weights.file)

    def check_folder(self, folder: ModelFolder) -> Iterable[rb.Finding]:
        return ()

    def check_weights(self, weights: Weights) -> Iterable[rb.Finding]:
        return ()

    def check_model(self, model: KnownModel) -> Iterable[rb.Finding]:
        """Only for a model that has its architecture's names."""
        return ()

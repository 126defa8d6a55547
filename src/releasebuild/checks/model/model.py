"""A checkpoint of a known architecture, read with its config and its layout."""

from __future__ import annotations

import functools
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from releasebuild.checks.model.folder import CONFIG, Folder, Weights, as_table
from releasebuild.checks.model.layouts import Layout, after_model_type, layout_of
from releasebuild.checks.model.siblings import Layers, stacks_in
from releasebuild.checks.model.tensors import PLAIN_FLOATS
from releasebuild.formats.weights.tensors.tensor import Storage, Tensor

_PAIRS = ("encoder-decoder", "speech-encoder-decoder", "vision-encoder-decoder")
"""Each of these holds two models of any type, under `encoder` and `decoder`."""


@dataclass(frozen=True)
class Model:
    """A config of a known architecture, and the tensors that it describes."""

    config: Mapping[str, Any]
    layout: Layout
    tensors: Mapping[str, Tensor]
    loaded_as: str = ""
    """The name of its class, if that is known."""
    is_quantised: bool = False
    within: str = ""
    """What stands before the names and the keys, in a model that is part of another."""

    @functools.cached_property
    def stacks(self) -> Mapping[str, Layers]:
        """Its lists of modules."""
        return stacks_in(self.tensors)

    @functools.cached_property
    def wrapper(self) -> str:
        """What all names start with and the layout does not expect, if they are the layout's names without it."""
        shared = posixpath.commonprefix(list(self.tensors))
        starts = ("", *(shared[: dot.end()] for dot in re.finditer(r"\.", shared)))
        return next(filter(self._prefixes_after, starts), "")

    @functools.cached_property
    def holder(self) -> str:
        """The module with the layout's names, where training put it beside others, such as a value head."""
        is_usual = self.needs_every_part and after_model_type(self.loaded_as, self.config)
        is_plain = "transformers_version" in self.config and "auto_map" not in self.config and not self.within
        if not is_plain or (self.loaded_as and not is_usual):
            return ""
        starts = dict.fromkeys(f"{name.partition('.')[0]}." for name in self.stacks)
        return next(filter(self._prefixes_after, starts), "")

    @functools.cached_property
    def prefixes(self) -> list[str]:
        """What stands before the layout's names here. Empty if none of them is found."""
        return self._prefixes_after(self.wrapper)

    def _prefixes_after(self, start: str) -> list[str]:
        # A head proves nothing, as it lies outside the prefix of its own model.
        modules = [module for _, module, *_ in self.layout.sizes if "head" not in module]
        return [
            prefix
            for prefix in (start + self.within + known for known in ("", *self.layout.prefixes))
            if any(f"{prefix}{module}.weight" in self.tensors for module in modules)
            or any(prefix + stack in self.stacks for _, stack in self.layout.layers)
        ]

    def stated(self, key: str) -> int | None:
        value: Any = self.config
        # Older configs have the language model's keys at the top.
        for part in (key if "text_config" in value else key.removeprefix("text_config.")).split("."):
            value = {str(at): each for at, each in enumerate(value)} if isinstance(value, list) else as_table(value)
            value = value.get(part)
        return value if type(value) is int else None

    def sized(self) -> Iterator[tuple[str, str, int, int]]:
        """The layout's sizes with their tensors' names, for the tensors that are here and are not packed."""
        for key, module, axis, added in self.layout.sizes:
            for prefix in dict.fromkeys((*self.prefixes, self.wrapper + self.within)):
                tensor = self.tensors.get(name := f"{prefix}{module}.weight")
                # bitsandbytes can store a packed matrix as one column of floats.
                if tensor and tensor.dtype in PLAIN_FLOATS and not (self.is_quantised and tensor.shape[1:] == (1,)):
                    yield key, name, axis, added

    @functools.cached_property
    def layers(self) -> Mapping[str, list[str]]:
        """For each key that states a number of layers, its lists of modules that are here."""
        held: dict[str, list[str]] = {key: [] for key, _ in self.layout.layers if self.stated(key)}
        for key, stack in self.layout.layers:
            if key in held:
                held[key] += (prefix + stack for prefix in self.prefixes if prefix + stack in self.stacks)
        return held

    @property
    def embeddings(self) -> Iterator[tuple[str, str, int]]:
        """The key, the module and the stated rows of each embedding of tokens."""
        for key, module, _, added in self.layout.sizes:
            is_for_tokens = key.endswith("vocab_size") and "type_" not in key and "head" not in module
            if is_for_tokens and (stated := self.stated(key)):
                yield key, module, stated + added

    @property
    def is_untied(self) -> bool:
        # Older configs have other words for it, and a multimodal one may say it of its language model.
        ties = [
            value
            for part in (self.config, as_table(self.config.get("text_config")))
            for key, value in part.items()
            if re.fullmatch(r"tie_\w*embed\w*", key)
        ]
        return not any(ties) and self.config.get("tie_word_embeddings", self.layout.is_tied) is False

    @property
    def needs_every_part(self) -> bool:
        name = self.loaded_as
        is_usual = re.search("For[A-Z]|LMHeadModel$", name) or after_model_type(name, self.config) == "model"
        return bool(is_usual) and not name.endswith(tuple(self.layout.partial))


def models_in(folder: Folder, weights: Weights) -> list[Model]:
    """The parts of a checkpoint whose architecture is known."""
    config = folder.table(CONFIG)
    parts, loaded_as = {"": config}, ""
    if config.get("model_type") in _PAIRS and "auto_map" not in config:
        parts = {f"{key}.": as_table(config.get(key)) for key in ("encoder", "decoder")}
    # sentence-transformers loads the bare encoder, whichever class the config names.
    elif "modules.json" not in folder.names and isinstance(classes := config.get("architectures"), list) and classes:
        loaded_as = str(classes[0])
    return [
        Model(part, layout, weights.tensors, loaded_as, folder.is_quantised, within)
        for within, part in parts.items()
        if (layout := layout_of(part))
    ]


def wrapper_of(names: Iterable[str], config: Mapping[str, Any]) -> str:
    """What stands before all these names, and must go for them to be those of a known architecture."""
    layout = layout_of(config)
    tensors = dict.fromkeys(names, Tensor("F32", (0,), 0, Storage(0, 0)))
    return Model(config, layout, tensors).wrapper if layout else ""

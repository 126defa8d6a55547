"""A checkpoint of a known architecture, read with its config and its layout."""

import functools
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from releasebuild.conventions.architectures.layers import (
    Layers,
    OddTensor,
    TensorType,
    layers_of,
    odd_tensors,
    stacks_in,
)
from releasebuild.conventions.architectures.layouts import ModelLayout, after_model_type, layout_of
from releasebuild.conventions.model_config import Config, as_table
from releasebuild.conventions.tensor_names import PLAIN_FLOATS


@dataclass(frozen=True)
class KnownModel:
    """A config of a known architecture, and the tensors that it describes."""

    config: Config
    layout: ModelLayout
    tensors: Mapping[str, TensorType]
    stacks: Mapping[str, Layers]
    loaded_as: str = ""
    """The name of its class, if that is known."""
    is_quantised: bool = False
    within: str = ""
    """What stands before the names and the keys, in a model that is part of another."""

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

    def statement(self, key: str) -> str:
        return f"config.json states that {self.within}{key} is {self.stated(key)}"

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

    def odd_tensors(self, config: Config) -> Iterator[OddTensor]:
        """In the layers that the config counts. The first of a stage may adapt what the stage before it gives."""
        for key, stacks in self.layers.items():
            for stack in stacks:
                counted = range(any(layers_of(f"{stack}.")), self.stated(key) or 0)
                layers = {number: layer for number, layer in self.stacks[stack].items() if number in counted}
                yield from odd_tensors(stack, layers, config, is_quantised=self.is_quantised)

    @functools.cached_property
    def broken_tensors(self) -> list[OddTensor]:
        """Those that are odd in a way that this architecture never is."""
        found = dict.fromkeys(self.odd_tensors(self.config))
        return [odd for odd in found if not (odd.is_rare or odd.module in self.layout.uneven)]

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


def wrapper_of(names: Iterable[str], config: Config) -> str:
    """What stands before all these names, and must go for them to be those of a known architecture."""
    layout = layout_of(config)
    tensors = dict.fromkeys(names, TensorType("F32", (0,)))
    return KnownModel(config, layout, tensors, stacks_in(tensors)).wrapper if layout else ""

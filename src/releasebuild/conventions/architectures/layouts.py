"""Which key of `config.json` decides which tensor, for each architecture of transformers and diffusers.

None of it is guessed: `tests/peers/learn_layouts` observes it in the libraries, and writes `layouts.json`.
The table is closed: `load-check` covers newer architectures with the real loader.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from releasebuild.conventions.model_config import Config, as_table

TABLE = Path(__file__).with_name("layouts.json")


class ModelLayout(NamedTuple):
    """Keys are paths into the config, with dots. A module has a name in the library and may have another in files."""

    prefixes: Sequence[str]
    """What may stand before each of the names."""
    sizes: Sequence[tuple[str, str, int, int]]
    """A key, a module, the axis of its weight whose length the key states, and what the architecture adds to that."""
    layers: Sequence[tuple[str, str]]
    """A key, and the list of modules whose length it states."""
    parts: Sequence[tuple[str, str, str]]
    """A key that holds another model's config, that model's type by default, and what stands before its names."""
    heads: Sequence[tuple[str, str]]
    """How the name of a class that generates text ends, and the module of its output matrix."""
    partial: Sequence[str]
    """How the names of the classes end that leave some of this out, as an encoder does its decoder."""
    is_tied: bool
    """Whether the output matrix is the embedding, where the config does not say."""
    norms: Sequence[str]
    """The norms outside the lists of modules that it has under any config."""
    uneven: Sequence[str]
    """The last words of the modules that some of its layers lack, or have in another shape."""

    def with_parts(self, config: Config, known: Mapping[str, ModelLayout]) -> ModelLayout:
        """With the sizes and layers of the models that this config puts into it."""
        sizes, layers, uneven = list(self.sizes), list(self.layers), list(self.uneven)
        for outer, default, start in self.parts:
            if part := known.get(str(as_table(config.get(outer)).get("model_type", default))):
                uneven += part.uneven
                for prefix in (start + prefix for prefix in ("", *part.prefixes)):
                    sizes += ((f"{outer}.{key}", prefix + name, axis, more) for key, name, axis, more in part.sizes)
                    layers += ((f"{outer}.{key}", prefix + stack) for key, stack in part.layers)
        return self._replace(sizes=sizes, layers=layers, parts=(), uneven=uneven)


@functools.cache
def _known() -> dict[str, ModelLayout]:
    """Many architectures share a size or a list of layers, so their rows give these by number."""
    table = json.loads(TABLE.read_bytes())
    return {
        model_type: ModelLayout(
            prefixes, [table["sizes"][n] for n in sizes], [table["layers"][n] for n in layers], *rest
        )
        for model_types, prefixes, sizes, layers, *rest in table["rows"]
        for model_type in model_types.split()
    }


def architecture_of(config: Config) -> str:
    """The model's type for transformers, or its class for diffusers."""
    return str(config.get("model_type") or config.get("_class_name") or "this model")


def layout_of(config: Config) -> ModelLayout | None:
    """None also for a model with code of its own, unless that is an earlier copy of the library's class."""
    own_classes = [
        str(target).rpartition(".")[2]
        for loader, target in as_table(config.get("auto_map")).items()
        if loader.startswith("AutoModel")
    ]
    layout = _known().get(architecture_of(config))
    if layout and all(re.match("for|model", after_model_type(name, config)) for name in own_classes):
        return layout.with_parts(config, _known())
    return None


def after_model_type(name: str, config: Config) -> str:
    """What a class's name adds to the model's type, in lower case: `model` for `Qwen2_5_VLModel`. Or else nothing."""
    name, model_type = (re.sub("[-_]", "", text.lower()) for text in (name, str(config.get("model_type"))))
    return name.removeprefix(model_type) if name.startswith(model_type) else ""
